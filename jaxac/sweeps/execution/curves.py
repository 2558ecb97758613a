"""Copies a chunk's rows into the runs' curves."""

from collections.abc import Iterable

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from jaxac.sweeps.execution.gathering import Block


def store_rows(
    curves: dict[int, np.ndarray],
    blocks: Iterable[Block],
    run_indices: np.ndarray,
    first_rows: np.ndarray,
    row_counts: np.ndarray,
) -> None:
    """Writes each run's `row_counts` rows from `first_rows` on. Later rows may be set to NaN.

    `curves` has a matrix, with a row per run index, for each column of the blocks to keep.
    """
    for block in blocks:
        rows, is_pending = np.asarray(block.arrays), row_counts[block.request_indices] > 0
        positions, pending = block.positions[is_pending], block.request_indices[is_pending]
        while len(pending):  # Slices of one length copy far faster than single elements.
            length = row_counts[pending].max()
            fits = first_rows[pending] + length <= next(iter(curves.values())).shape[1]
            values, indices = rows[positions[fits], :length], pending[fits]
            if (row_counts[indices] < length).any():
                values[np.arange(length) >= row_counts[indices, None]] = np.nan
            for column, matrix in curves.items():
                slices = sliding_window_view(matrix, length, axis=1, writeable=True)
                slices[run_indices[indices], first_rows[indices]] = values[..., column]
            positions, pending = positions[~fits], pending[~fits]
