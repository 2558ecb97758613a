import itertools

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from jaxac.policies import (
    BestOfGaussians,
    EpsilonGreedy,
    EpsilonGreedyGaussian,
    Gaussian,
    Noise,
    SmoothEpsilonGreedyGaussian,
    TruncatedGaussian,
)
from tests import zhang2016, zimmer2016

CASES = [
    (Gaussian(std=0.7), [1.0, -1.0]),
    (EpsilonGreedyGaussian(epsilon=0.3, std=0.7), [2.0, -0.5]),
    (EpsilonGreedyGaussian(epsilon=0.3, std=0.7), [0.0, 1.0]),
    (EpsilonGreedyGaussian(epsilon=0.3, std=0.7), [0.0, 0.0]),
    (EpsilonGreedyGaussian(epsilon=0, std=0.7), [-1.0, -1.0]),
    (EpsilonGreedyGaussian(epsilon=1, std=0.7), [1.0, 1.0]),
    (BestOfGaussians(candidates=5, epsilon=0.2, std=0.7), [2.0, -0.5]),
    (BestOfGaussians(std=0.7), [0.0, 0.0]),
]
MEAN = np.array([0.4, -1.0])


@pytest.mark.parametrize("policy, slope", CASES)
def test_density_integrates_to_one_and_matches_samples(float64, policy, slope):
    slope, spacing, sample_count = jnp.array(slope), 0.01, 400_000
    offsets = np.arange(-4.2 + spacing / 2, 4.2, spacing)
    points = MEAN + np.stack(np.meshgrid(offsets, offsets, indexing="ij"), -1).reshape(-1, 2)
    mass = np.exp(jax.vmap(lambda a: policy.log_prob(a, MEAN, slope))(points)) * spacing**2
    assert mass.sum() == pytest.approx(1, abs=1e-6)

    noise = policy.noise(jax.random.key(0), 2, (sample_count,))
    samples = jax.vmap(lambda n: policy.sample(n, MEAN, slope), -1)(noise)
    actual = np.histogram2d(*(samples - MEAN).T, bins=24, range=[(-4.2, 4.2)] * 2)[0]
    expected = sample_count * mass.reshape(24, 35, 24, 35).sum((1, 3))
    assert not actual[expected == 0].any()
    is_testable_bin = expected > 20
    chi_squared = ((actual - expected)[is_testable_bin] ** 2 / expected[is_testable_bin]).sum()
    assert stats.chi2.sf(chi_squared, is_testable_bin.sum()) > 1e-3


@given(st.integers(1, 7), st.integers(0, 2**31), st.floats(0, 1))
def test_closed_form_sample_matches_algorithm_1(n, seed, epsilon):
    rng = np.random.default_rng(seed)
    w, phi, (mean, rho) = rng.normal(size=(n, 3)), rng.random(3), rng.normal(size=(2, n))
    w *= rng.random((n, 1)) < 0.7  # Ties.
    uniform = rng.random()
    expected = zhang2016.run_algorithm_1(epsilon, w.ravel(), mean, 0.5, phi, rho, uniform)
    policy = EpsilonGreedyGaussian(epsilon=epsilon, std=0.5)
    np.testing.assert_allclose(policy.sample(Noise(rho, uniform), mean, w @ phi), expected, 0, 1e-6)


@pytest.mark.parametrize("policy, slope", CASES[:4])
def test_score_equals_gradient_of_log_prob(policy, slope):
    action = jnp.array([0.9, -1.3])
    gradient = jax.grad(policy.log_prob, 1)(action, jnp.array(MEAN), jnp.array(slope))
    np.testing.assert_allclose(policy.score(action, MEAN), gradient, rtol=1e-5)


@pytest.mark.parametrize("epsilon", [0, 0.5, 1])
def test_log_prob_does_not_overflow_in_500_dimensions(epsilon):
    ones = jnp.ones(500)
    actual = EpsilonGreedyGaussian(epsilon=epsilon).log_prob(ones, 0 * ones, ones)
    factor = np.log(2.0**500 * (1 - epsilon) + epsilon)
    assert actual == pytest.approx(500 * stats.norm.logpdf(1) + factor, rel=1e-5)


def test_noise_is_standard_normal_and_independent():
    normal, uniform = Gaussian().noise(jax.random.key(0), 3, (100_000,))
    draws = np.vstack([normal, uniform])
    np.testing.assert_allclose(np.corrcoef(draws), np.eye(4), atol=0.015)
    assert abs(np.corrcoef(normal[0, 1:], normal[0, :-1])[0, 1]) < 0.015
    assert stats.kstest(np.ravel(normal), "norm").pvalue > 0.01
    assert stats.kstest(uniform, "uniform").pvalue > 0.01


@pytest.mark.slow
@pytest.mark.parametrize("mean, std", [(0.2, 0.5), (-1, 0.05), (1.1, 0.05), (50, 0.3), (-50, 4)])
def test_truncated_gaussian_matches_scipy(mean, std):
    policy, centre = TruncatedGaussian(std=std), np.clip(mean, -1 - 3 * std, 1 + 3 * std)
    noise, means = policy.noise(jax.random.key(0), 2, (20_000,)), jnp.full(2, float(mean))
    samples = jax.vmap(policy.sample, (-1, None))(noise, means)
    reference = stats.truncnorm((-1 - centre) / std, (1 - centre) / std, centre, std)
    assert stats.kstest(np.ravel(samples), reference.cdf).pvalue > 0.01
    expected = zimmer2016.compute_density(samples[0], means, std)
    assert float(jnp.exp(policy.log_prob(samples[0], means))) == pytest.approx(expected, rel=1e-3)
    assert policy.log_prob(jnp.array([0, 1.01]), means) == -np.inf
    extreme = Noise(jnp.array([-6.0, 6.0]), None)
    chex.assert_tree_all_finite(jax.jacobian(policy.sample, 1)(extreme, means))
    chex.assert_tree_all_finite(policy.score(samples[0], means))


def test_epsilon_greedy_choice_follows_equation_22():
    policy, values = EpsilonGreedy(epsilon=0.2), jnp.array([1.0, 5.0, 5.0, -2.0])
    expected = [0.05, 0.45, 0.45, 0.05]
    np.testing.assert_allclose(policy.probabilities(values), expected, rtol=1e-6)
    indices = jax.vmap(policy.choose, (0, None))(
        jax.random.split(jax.random.key(0), 20_000), values
    )
    assert stats.chisquare(np.bincount(indices), 20_000 * np.array(expected)).pvalue > 0.01


@given(st.integers(1, 4), st.integers(0, 2**31), st.floats(0, 1))
def test_theorem_5_1_holds_for_arbitrary_q(n, seed, epsilon):
    """Given Q, choosing among Eq. 23's candidates has at least the Gaussian's expected value."""
    rng = np.random.default_rng(seed)
    signs = np.array(list(itertools.product([1, -1], repeat=n)))
    candidates = rng.normal(size=n) + signs * rng.normal(size=(50, 1, n))
    q = np.sin(candidates @ rng.normal(size=(n, 8)) + rng.normal(size=8)).sum(-1)
    gain = (EpsilonGreedy(epsilon=epsilon).probabilities(q) * q).sum(1) - q.mean(1)
    np.testing.assert_allclose(gain, (1 - epsilon) * (q.max(1) - q.mean(1)), atol=1e-5)
    assert gain.min() > -1e-5


@pytest.mark.parametrize("epsilon", [0, 0.3, 1])
def test_theorem_5_1_holds_for_sampled_actions(epsilon):
    """For Q = -|a - c|², signs from the true slope gain (1 - ε) σ √(2/π) Σ|slope|."""
    centre, policy = np.array([1.0, -1.5]), EpsilonGreedyGaussian(epsilon=epsilon, std=0.7)
    slope, noise = -2 * (MEAN - centre), policy.noise(jax.random.key(0), 2, (400_000,))
    actions = jax.vmap(lambda n: policy.sample(n, MEAN, slope), -1)(noise)
    gaussian = -((MEAN - centre) ** 2 + 0.7**2).sum()
    gain = (1 - epsilon) * 0.7 * np.sqrt(2 / np.pi) * abs(slope).sum()
    assert -((actions - centre) ** 2).sum(1).mean() == pytest.approx(gaussian + gain, abs=0.01)


@pytest.mark.parametrize("epsilon", [0, 0.3, 1])
def test_relaxation_converges_to_exact_policy(epsilon):
    exact, slope = EpsilonGreedyGaussian(epsilon=epsilon), jnp.array([-2.0, 0.0])
    noise = exact.noise(jax.random.key(0), 2, (2000,))

    def sample_actions(policy):
        return jax.vmap(lambda n: policy.sample(n, MEAN, slope), -1)(noise)

    smooth = (SmoothEpsilonGreedyGaussian(epsilon=epsilon, temperature=t) for t in (1, 0.1, 1e-5))
    errors = [abs(sample_actions(policy) - sample_actions(exact)).mean() for policy in smooth]
    assert errors[0] >= errors[1] >= errors[2] and errors[2] < 1e-5


def test_only_relaxation_has_nonzero_epsilon_gradient():
    """The expected action is (1 - ε) σ √(2/π) where the slope is positive."""
    noise = Gaussian().noise(jax.random.key(0), 1, (400_000,))

    def estimate_mean_action(epsilon, policy_class, **options):
        policy = policy_class(epsilon=epsilon, **options)
        return jax.vmap(lambda n: policy.sample(n, jnp.zeros(1), jnp.ones(1)), -1)(noise).mean()

    assert jax.grad(estimate_mean_action)(0.3, EpsilonGreedyGaussian) == 0
    actual = jax.grad(estimate_mean_action)(0.3, SmoothEpsilonGreedyGaussian, temperature=0.02)
    assert actual == pytest.approx(-np.sqrt(2 / np.pi), rel=0.03)


SLOPE_POLICIES = [EpsilonGreedyGaussian(), SmoothEpsilonGreedyGaussian(), BestOfGaussians()]
POLICIES = [Gaussian(), TruncatedGaussian(), *SLOPE_POLICIES]


def get_class_name(value):
    return type(value).__name__


@pytest.mark.parametrize("policy", POLICIES, ids=get_class_name)
@pytest.mark.parametrize("size, mean_shape", [(2, (2, 1)), (1, (2,))], ids=["column", "too long"])
def test_policy_rejects_mean_with_wrong_action_axis(policy, size, mean_shape):
    noise, vector, mean = (
        policy.noise(jax.random.key(0), size),
        jnp.ones(size),
        jnp.ones(mean_shape),
    )
    for call in (
        lambda: policy.sample(noise, mean, vector),
        lambda: policy.log_prob(vector, mean, vector),
        lambda: policy.score(vector, mean),
    ):
        with pytest.raises(AssertionError, match="mean must have one entry per action dimension"):
            call()


@pytest.mark.parametrize("policy", SLOPE_POLICIES, ids=get_class_name)
def test_policy_rejects_slope_with_wrong_shape(policy):
    noise, vector = policy.noise(jax.random.key(0), 2), jnp.ones(2)
    for call in (
        lambda: policy.sample(noise, vector, jnp.ones((2, 1))),
        lambda: policy.log_prob(vector, vector, jnp.ones(1)),
        lambda: policy.log_prob(vector, vector, jnp.ones((3, 2))),
    ):
        with pytest.raises(AssertionError, match="slope must have one entry per action dimension"):
            call()


@pytest.mark.parametrize("policy", POLICIES, ids=get_class_name)
def test_sample_accepts_scalar_and_batched_means(policy):
    noise, slope = policy.noise(jax.random.key(0), 2), jnp.ones(2)
    expected = policy.sample(noise, jnp.zeros(2), slope)
    chex.assert_trees_all_close(policy.sample(noise, 0.0, 1.0), expected, atol=1e-6)
    actions = policy.sample(noise, jnp.zeros((3, 2)), slope)
    chex.assert_trees_all_close(actions, jnp.tile(expected, (3, 1)), atol=1e-6)


def test_gaussian_accepts_list_mean_and_batched_noise():
    policy = Gaussian()
    np.testing.assert_array_equal(policy.sample(Noise(np.ones(2), 0.5), [1, 2], None), [2, 3])
    noise = policy.noise(jax.random.key(0), 2, (5,))
    chex.assert_shape(policy.sample(noise, jnp.zeros((2, 1))), (2, 5))
