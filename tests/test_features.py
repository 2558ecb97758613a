import itertools

import chex
import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxac import Box
from jaxac.features import RBF, Fourier, RandomFourier, TileCoding
from tests import zhang2016


@given(st.floats(-2, 1), st.floats(-0.1, 0.1))
def test_rbf_matches_reference(x, y):
    low, high = (-1.5, -0.07), (0.5, 0.07)
    expected = zhang2016.compute_rbf(np.array([x, y]), low, high)
    np.testing.assert_allclose(RBF()([x, y], Box(low, high)), expected, atol=1e-5)


def test_rbf_applies_width_in_three_dimensions():
    phi = RBF(per_dimension=3, width=2)([0, 0, 1], Box(0, [1, 1, 1])).reshape(3, 3, 3)
    np.testing.assert_allclose([phi[0, 0, 2], phi[2, 1, 2]], [1, np.exp(-5 / 4)], rtol=1e-6)


@pytest.mark.parametrize(
    "space, message", [(Box(0, np.inf), "finite observation bounds"), (Box(0, [1] * 17), "10\\^17")]
)
def test_rbf_rejects_unbounded_or_high_dimensional_space(space, message):
    with pytest.raises(ValueError, match=message):
        RBF()(space.low, space)


def test_fourier_matches_cosine_basis():
    x = np.array([0.2, 0.7, 0.4])
    coefficients = [c for c in itertools.product(range(4), repeat=3) if np.count_nonzero(c) <= 2]
    expected = np.sqrt(2 / len(coefficients)) * np.cos(np.pi * np.array(coefficients) @ x)
    actual = Fourier(order=3)(10 * x - 5, Box(-5, [5] * 3))
    np.testing.assert_allclose(np.sort(actual), np.sort(expected), atol=1e-6)


def test_random_fourier_approximates_gaussian_kernel_in_partly_bounded_space():
    features, space = RandomFourier(size=40_000, width=0.5), Box([0, -np.inf], [10, np.inf])
    actual = features([1.0, 3.0], space) @ features([4.0, 3.4], space)
    assert actual == pytest.approx(np.exp(-(0.3**2 + 0.4**2) / (2 * 0.5**2)), abs=0.015)


@pytest.mark.parametrize("size", [1, 2, 12])
def test_tile_overlap_decreases_with_distance(size):
    """Each grid separates two points with a probability of their distance in tile widths."""
    space, points = Box(0, [1] * size), np.random.default_rng(0).random((2000, size)) * 0.8
    encode = jax.jit(jax.vmap(lambda x: TileCoding()(x, space)))
    phi = encode(points)
    chex.assert_shape(phi, (2000, 8 * min(7**size, 512)))
    assert (np.count_nonzero(phi, axis=1) == 8).all()
    for distance_in_tiles, expected_overlap in (0, 1), (0.25, 0.75), (1.1, 0):
        shifted_phi = encode(points + np.eye(size)[-1] * distance_in_tiles / 6)
        assert (phi * shifted_phi).sum(1).mean() == pytest.approx(expected_overlap, abs=0.02)
    chex.assert_trees_all_equal(encode(np.full((1, size), 7.0)), encode(np.ones((1, size))))


@pytest.mark.parametrize(
    "features, space, message",
    [
        (RBF(), Box(0, [1] * 17), "Fourier, RandomFourier or TileCoding"),
        (Fourier(coupling=9), Box(0, [1] * 17), "lower order or coupling"),
        (Fourier(), Box(0, [1] * 200), "limit of 125,000 for 200 dimensions"),
        (Fourier(), Box(0, np.inf), "use RandomFourier"),
        (TileCoding(), Box(0, np.inf), "use RandomFourier"),
    ],
)
def test_unsupported_space_error_suggests_alternative(features, space, message):
    with pytest.raises(ValueError, match=message):
        features(space.low, space)


@pytest.mark.parametrize(
    "features",
    [RBF(), Fourier(), RandomFourier(), TileCoding()],
    ids=lambda features: type(features).__name__,
)
def test_features_reject_batched_inputs(features):
    space = Box(0, [1, 1])
    with pytest.raises(ValueError, match=r"obs must be .* shape \(2,\); got shape \(3, 2\)"):
        features(np.zeros((3, 2)), space)
    batched_space = jax.tree.map(lambda bound: np.stack([bound, bound]), space)
    with pytest.raises(AssertionError, match="space must be one unbatched Box"):
        features(np.zeros(2), batched_space)


def test_tile_hash_matches_integer_arithmetic_in_many_dimensions():
    """Saved agents depend on these indices."""
    obs, expected = np.random.default_rng(0).random(40), []
    for tiling in range(8):
        index = 0
        for dimension, x in enumerate(obs):
            cell = int(6 * x + (2 * dimension + 1) * tiling % 8 / 8)
            index = (index + cell + 1) * 0x9E3779B1 % 2**32
            index ^= index >> 15
        expected.append(512 * tiling + index % 512)

    def trace_features(size):
        return jax.jit(lambda x: TileCoding()(x, Box(0, [1] * size))).trace(obs[:size])

    traced = trace_features(40)
    assert len(traced.jaxpr.eqns) == len(trace_features(5).jaxpr.eqns)
    assert np.flatnonzero(traced.lower().compile()(obs)).tolist() == expected
