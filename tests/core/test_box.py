"""Tests of `Box`."""

import jax
import numpy as np
import pytest

from jaxac import Box, features

LOW, HIGH = np.array([1e-3, 0.01, -0.025, 0.1, -1e30]), np.array([1e5, 1, 0.025, 0.3, 1e-9])


@pytest.mark.parametrize("uses_x64", [False, True])
@pytest.mark.parametrize("low", [LOW, -HIGH], ids=["asymmetric", "symmetric"])
def test_from_unit_stays_within_the_exact_bounds(low, uses_x64):
    points = np.array([-np.inf, -3, -1, -1 + 1e-7, 1 - 1e-7, 1, 3, np.inf])[:, None]
    with jax.enable_x64(uses_x64):
        actions = np.asarray(jax.jit(Box(low, HIGH).from_unit)(points), np.float64)
    assert (actions >= low).all() and (actions <= HIGH).all()
    assert (abs(actions[[1, -2]] - [low, HIGH]) <= 2e-7 * (HIGH - low)).all()


def test_from_unit_has_the_affine_gradient_within_the_bounds():
    points = np.float32([-0.999, 0, 0.999, 1.5])
    gradient = jax.jit(jax.grad(lambda x: Box(0.01, [1] * 4).from_unit(x).sum()))(points)
    np.testing.assert_allclose(gradient, [0.495, 0.495, 0.495, 0], rtol=1e-6)


@pytest.mark.parametrize("name", ["RBF", "Fourier", "RandomFourier", "TileCoding"])
def test_features_treat_equal_bounds_as_a_unit_range(name):
    compute_features, obs = jax.jit(getattr(features, name)()), np.float32([0.3, 2])
    actual = compute_features(obs, Box([-1, 2], [1, 2]))
    np.testing.assert_array_equal(actual, compute_features(obs, Box([-1, 2], [1, 3])))
    assert np.isfinite(actual).all()
