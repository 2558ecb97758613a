"""Combines a checkpoint's windows into the longer ones of another budget."""

import numpy as np

from jaxac.sweeps.storage.checkpoints import CURVE_PREFIX
from jaxac.sweeps.storage.table import Rows
from jaxac.training.budget import COUNT_PREFIX, Budget


def combine_windows(arrays: Rows, old_size: int, budget: Budget) -> Rows:
    """`budget.window_size` must be a multiple of `old_size`, and every window must have a row."""
    arrays, factor = dict(arrays), budget.window_size // old_size
    old_indices = arrays["window_index"].astype(np.int64)
    run_indices, new_count = np.arange(len(old_indices)), old_indices.max() // factor + 1

    def group_rows(name: str) -> np.ndarray:
        """Returns an array of shape (runs, new windows, factor), with NaN for the absent rows."""
        rows = np.full((len(old_indices), new_count * factor), np.nan)
        rows[:, : arrays[name].shape[1]] = arrays[name][:, : rows.shape[1]]
        return rows.reshape(-1, new_count, factor)

    count_prefix = CURVE_PREFIX + COUNT_PREFIX
    for name in [x.removeprefix(count_prefix) for x in arrays if x.startswith(count_prefix)]:
        means, counts = group_rows(CURVE_PREFIX + name), group_rows(count_prefix + name)
        terms = np.stack([np.where(counts > 0, means * counts, 0), np.nan_to_num(counts)], -1)
        # The latest window may lack a row, so its sums come from the run's state.
        window = arrays[f"window.{name}"]
        latest = window[:, 0].astype(float) - window[:, 1]
        terms[run_indices, old_indices // factor, old_indices % factor] = latest
        sums = terms.sum(2)
        # Without a sample, a window has the value at its end: an estimate, or NaN.
        totals, counts = np.moveaxis(sums, -1, 0)
        arrays[CURVE_PREFIX + name] = np.divide(totals, counts, means[..., -1], where=counts > 0)
        arrays[count_prefix + name] = counts
        latest = sums[run_indices, old_indices // factor]
        arrays[f"window.{name}"] = np.stack([latest, np.zeros_like(latest)], 1)
    return arrays | {"window_index": old_indices // factor}
