import jax
import numpy as np
import pytest

from jaxac.critics import RLS


@pytest.mark.parametrize("size", [3, 16, 21])
def test_rls_solves_regularized_least_squares(float64, size):
    rng, critic = np.random.default_rng(0), RLS(p0=0.5)
    traces, rewards = rng.normal(size=(50, size)), rng.normal(size=50)
    differences = traces + 0.3 * rng.normal(size=(50, size))
    xi, p = np.zeros(size), critic.init(size)
    compute_gain = jax.jit(critic.gain)
    for trace, difference, reward in zip(traces, differences, rewards, strict=True):
        gain, p = compute_gain(p, trace, difference)
        xi += (reward - xi @ difference) * gain
    expected = np.linalg.solve(np.eye(size) / 0.5 + traces.T @ differences, traces.T @ rewards)
    np.testing.assert_allclose(xi, expected, rtol=1e-8)  # Eq. 29


@pytest.mark.parametrize(
    "memory_size, difference_size, message", [(3, 4, "assert_equal_size"), (17, 3, "assert_shape")]
)
def test_rls_rejects_mismatched_shapes(memory_size, difference_size, message):
    with pytest.raises(AssertionError, match=message):
        RLS().gain(RLS().init(memory_size), np.ones(3), np.ones(difference_size))
