import functools
import itertools

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxac.backend import arithmetic
from tests.marks import mark_slow

RNG = np.random.default_rng(0)


def test_exp_decay_matches_numpy_down_to_underflow():
    x = np.linspace(0, 200, 100_001, dtype="f4")
    actual, expected = arithmetic.compute_exp_decay(jnp.array(x), 0.5), np.exp(-x.astype("f8") / 2)
    # Rounding the exponent to float32 gives a relative error proportional to the exponent.
    assert np.all(abs(actual - expected) <= expected * 1.2e-7 * (3 + x / 2) + 2e-38)
    edges = arithmetic.compute_exp_decay(jnp.array([0, np.inf, np.nan]), 1)
    np.testing.assert_array_equal(edges, [1, 0, np.nan])


def test_cos_turns_matches_numpy():
    turns = np.linspace(-300, 300, 100_003, dtype="f4")
    expected = np.cos(2 * np.pi * turns.astype("f8"))
    np.testing.assert_allclose(
        arithmetic.compute_cos_turns(jnp.array(turns)), expected, rtol=0, atol=3e-7
    )
    assert np.isnan(arithmetic.compute_cos_turns(jnp.array([np.inf, np.nan]))).all()


@pytest.mark.parametrize(
    "function, expected",
    [
        (lambda x: arithmetic.compute_exp_decay(x, x), lambda x: jnp.exp(-x * x)),
        (arithmetic.compute_cos_turns, lambda x: jnp.cos(2 * jnp.pi * x)),
    ],
)
def test_first_two_derivatives_match_jax(function, expected):
    x = jnp.linspace(0, 2, 17)  # It includes the points at which the argument is folded.
    for _ in range(2):
        function, expected = jax.grad(function), jax.grad(expected)
        np.testing.assert_allclose(jax.vmap(function)(x), jax.vmap(expected)(x), atol=5e-5)


@settings(max_examples=15)
@given(st.sampled_from([(), (1,), (3,)]), st.integers(1, 1500))
def test_dot_is_exact_for_integers_of_any_length(rows, size):
    weights, vector = RNG.integers(-9, 9, (*rows, size)), RNG.integers(-9, 9, size)
    actual = jax.jit(arithmetic.dot)(weights.astype("f4"), vector.astype("f4"))
    np.testing.assert_array_equal(actual, weights @ vector)


@pytest.mark.parametrize("size", [16, 48, mark_slow(512), 528])
def test_multiply_both_sides_values_and_gradients(size):
    arrays = [RNG.integers(-9, 9, shape).astype("f4") for shape in ((size, size), size, size)]
    matrix, right, left = arrays
    actual = jax.jit(arithmetic.multiply_both_sides)(*arrays)
    np.testing.assert_array_equal(actual, (matrix @ right, left @ matrix))
    gradient = jax.jit(
        jax.grad(lambda m: sum(arithmetic.multiply_both_sides(m, right, left)).sum())
    )(matrix)
    np.testing.assert_array_equal(gradient, left[:, None] + right)


@pytest.mark.slow
@given(st.integers(1, 600), st.integers(1, 3))
def test_dot_matches_numpy_for_floats(size, row_count):
    vector, *weights = np.random.default_rng(size).normal(size=(1 + row_count, size)).astype("f")
    np.testing.assert_allclose(
        arithmetic.dot(np.array(weights), vector), weights @ vector, atol=1e-4
    )


@pytest.mark.parametrize("size", [32, 528])
@pytest.mark.parametrize("is_differentiated", [False, True])  # The rule uses the non-CPU form.
def test_multiply_factored_ignores_later_factors(size, is_differentiated):
    shapes = (size, size), (5, 2, size), (2, size)
    columns, factors, vectors = (RNG.integers(-2, 3, shape).astype("f4") for shape in shapes)

    @jax.jit
    def multiply(factors, count):
        function = functools.partial(arithmetic.multiply_factored, columns, factors, count)
        if is_differentiated:  # The function is linear.
            return jax.jvp(function, [*vectors], [*vectors])[1]
        return function(*vectors)

    for count in 5, 3, 0:
        matrix = np.eye(size) - factors[:count, 0].T @ factors[:count, 1]
        factors[count:] = np.nan
        expected = matrix @ (vectors[0] @ columns), vectors[1] @ matrix
        np.testing.assert_array_equal(multiply(factors, np.uint32(count)), expected)


@pytest.mark.parametrize("dimension_count, count", [(3, 11), (4, 6), (2, 5)])
def test_grid_gaussians_and_gradient_match_numpy(dimension_count, count):
    position = RNG.uniform(0, count - 1, dimension_count).astype("f4")
    offsets = position - np.array([*itertools.product(range(count), repeat=dimension_count)])
    expected = np.exp(-0.7 * (offsets**2).sum(1))

    def compute_gaussians(x):
        return (arithmetic.compute_grid_gaussians(x, 0.7, count),) * 2

    jacobian, actual = jax.jit(jax.jacfwd(compute_gaussians, has_aux=True))(position)
    np.testing.assert_allclose(actual, expected, atol=1e-6)
    np.testing.assert_allclose(jacobian, -1.4 * offsets * expected[:, None], atol=1e-5)


def test_dot_is_exact_for_every_remainder():
    vectors = [RNG.integers(-9, 9, size).astype("f4") for size in range(16, 32)]
    actual = jax.jit(lambda vectors: [arithmetic.dot(x, x) for x in vectors])(vectors)
    np.testing.assert_array_equal(actual, [x @ x for x in vectors])


def test_clip_matches_numpy_for_non_finite_values():
    values = np.array([-np.inf, -2, -1, 0.5, 3, 4, np.inf, np.nan])
    np.testing.assert_array_equal(arithmetic.clip(values, -1, 3), np.clip(values, -1, 3))


@pytest.mark.parametrize(
    "name, shapes, reference",
    [
        ("compute_cos_turns", [(50,)], lambda x: np.cos(2 * np.pi * x)),
        ("compute_exp_decay", [(50,), ()], lambda x, rate: np.exp(-rate * x)),
        ("matmul", [(3, 20), (20, 4)], np.matmul),
        ("dot", [(20,), (20,)], np.matmul),
        ("dot", [(3, 20), (20,)], np.matmul),
        ("combine_rows", [(3,), (3, 20)], np.matmul),
        ("multiply_both_sides", [(16, 16), (16,), (16,)], lambda m, x, y: (m @ x, y @ m)),
        ("pad_to_matrix", [(2, 3), (16, 16)], lambda x, _: np.append(x, np.zeros(10))),
        ("_apply_dense_to_batch", [(5, 3), (3, 4), (4,)], lambda x, m, bias: x @ m + bias),
        ("_repeat_bias", [(4,), (5, 1)], lambda bias, column: np.tile(bias, (5, 1))),
    ],
)
def test_non_cpu_form_matches_numpy(name, shapes, reference, monkeypatch):
    rng = np.random.default_rng(1)
    arrays = [rng.uniform(0, 3, shape).astype("f4") for shape in shapes]
    selected_forms = []

    def call_default(*args, cpu, default):
        selected_forms.append(default)
        return default(*args)

    monkeypatch.setattr(arithmetic.lax, "platform_dependent", call_default)
    with jax.disable_jit():  # Bypasses the cached traces, and adds none.
        actual = getattr(arithmetic, name)(*map(jnp.asarray, arrays))
    assert selected_forms
    expected = reference(*(x.astype("f8") for x in arrays))
    chex.assert_trees_all_equal_shapes(actual, expected)
    chex.assert_trees_all_close(actual, expected, rtol=2e-6, atol=1e-6)
