import chex
import jax
import jax.numpy as jnp
import numpy as np

from jaxac.backend import low_rank
from jaxac.backend.batching import apply_masked, select_tree
from jaxac.backend.low_rank import CAPACITY, DeferredMatrix, apply_deferred_updates

SIZE = 16


@jax.jit
def update_matrix(matrix, column, left, is_active=True):
    """Returns P @ `column`, and P - outer(`column`, `left` @ P) if `is_active`."""
    product, row = low_rank.multiply(matrix, column, left)
    return product, apply_masked(
        is_active, lambda x: low_rank.subtract_outer(x, column, row), matrix
    )


flush_if_full = jax.jit(DeferredMatrix.flush_if_full)


def make_matrix(update_count):
    rng = np.random.default_rng(update_count)
    matrix = DeferredMatrix.from_array(jnp.array(rng.normal(size=(SIZE, SIZE))))
    for column, left in 0.2 * rng.normal(size=(update_count, 2, SIZE)):
        matrix = update_matrix(matrix, column, left)[1]
    return matrix


def test_updates_match_numpy_across_flushes(float64):
    rng = np.random.default_rng(0)
    expected = rng.normal(size=(SIZE, SIZE))
    matrix = DeferredMatrix.from_array(jnp.array(expected))
    for index, (column, left) in enumerate(0.2 * rng.normal(size=(2 * CAPACITY + 5, 2, SIZE))):
        assert matrix.pending_count == index % CAPACITY
        product, matrix = update_matrix(matrix, column, left)
        np.testing.assert_allclose(product, expected @ column, atol=1e-12)
        expected = expected - np.outer(column, left @ expected)
        matrix = flush_if_full(matrix)
        np.testing.assert_allclose(apply_deferred_updates(matrix), expected, atol=1e-12)


def test_masked_nan_update_has_no_effect(float64):
    nan, ones = np.full(SIZE, np.nan), np.ones(SIZE)
    for matrix in make_matrix(3), make_matrix(CAPACITY):
        masked = update_matrix(matrix, nan, nan, False)[1]
        results = [update_matrix(flush_if_full(x), ones, ones) for x in (matrix, masked)]
        chex.assert_trees_all_equal(*apply_deferred_updates(results))
        assert np.isfinite(apply_deferred_updates(masked)).all()


def test_masked_flush_preserves_matrix(float64):
    matrix = make_matrix(CAPACITY)
    masked = select_tree(False, flush_if_full(matrix), matrix)
    chex.assert_trees_all_close(*apply_deferred_updates([masked, matrix]), atol=1e-12)


def test_apply_deferred_updates_converts_batch(float64):
    matrices = [make_matrix(0), make_matrix(7)]
    batch = jax.tree.map(lambda *x: np.stack(x), *matrices)
    actual = apply_deferred_updates({"matrix": batch, "other": 1})
    expected = {"matrix": np.stack(apply_deferred_updates(matrices)), "other": 1}
    chex.assert_trees_all_close(actual, expected, atol=1e-12)
