import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxac.sweeps.execution import gathering
from jaxac.sweeps.execution.curves import store_rows

ROWS = np.random.default_rng(0).random((20, 4, 3), np.float32)


@given(st.dictionaries(st.integers(0, 19), st.tuples(st.integers(0, 8), st.integers(0, 4))))
def test_gathered_rows_are_stored_as_by_a_plain_loop(requests):
    """Each request is a slot, with its first row and its row count, in curves of 9 rows."""
    slots = np.array(sorted(requests), int)
    first_rows, row_counts = np.array([requests[x] for x in slots], int).reshape(-1, 2).T
    row_counts, run_indices = np.minimum(row_counts, 9 - first_rows), 19 - slots
    actual = np.full((2, 20, 9), np.nan, np.float32)
    for run_index, first_row in zip(run_indices, first_rows, strict=True):
        actual[:, run_index, :first_row] = -1
    expected = actual.copy()
    for slot, first, count in zip(slots, first_rows, row_counts, strict=True):
        expected[:, 19 - slot, first : first + count] = ROWS[slot, :count, ::2].T

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(gathering, "MIN_BLOCK_BYTES", ROWS.nbytes // 3)
        blocks = gathering.gather_slots(ROWS, slots, (jax.devices()[0],))
    assert [len(block.arrays) for block in blocks] == [7] * -(-len(slots) // 7)
    store_rows({0: actual[0], 2: actual[1]}, blocks, run_indices, first_rows, row_counts)
    np.testing.assert_array_equal(actual, expected)
