"""The critics' heads against the published algorithm and optax's loss."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax

from jaxac import heads
from jaxac.backend.layers import accelerator_forms
from tests import xqc

HEAD, ATOMS = heads.Categorical(atom_count=7, max_value=3), np.linspace(-3, 3, 7)
compute_targets = jax.jit(heads.Categorical.compute_targets)


@pytest.mark.parametrize("is_accelerator", [False, True])
@given(
    seed=st.integers(0, 2**32),
    reward=st.integers(-8, 8) | st.floats(-8, 8),
    discount=st.sampled_from([0, 1]) | st.floats(0, 1),
    cost=st.just(0) | st.floats(-2, 2),
)
def test_target_projects_the_distribution_with_the_lowest_mean(
    is_accelerator, seed, reward, discount, cost
):
    logits = np.random.default_rng(seed).normal(0, 2, (4, 3, 7))
    scalars = (jnp.full(4, x, float) for x in (reward, discount, cost))
    with accelerator_forms(is_accelerator):
        targets = compute_targets(HEAD, logits.reshape(4, -1), *scalars)
    for target, candidates in zip(targets, softmax(logits, -1), strict=True):
        lowest = candidates[np.argmin(candidates @ ATOMS)]
        expected = xqc.project_distribution(lowest, reward + discount * (ATOMS - cost), ATOMS)
        np.testing.assert_allclose(target, expected, atol=1e-5)


@pytest.mark.parametrize("scale", [1, 1000])
def test_losses_are_cross_entropies_and_values_are_means(scale):
    rng = np.random.default_rng(0)
    logits, targets = rng.normal(0, scale, (5, 2, 7)), rng.dirichlet(np.ones(7), 5)
    losses, values = jax.jit(lambda x: (HEAD.compute_losses(x, targets), HEAD.compute_values(x)))(
        logits.reshape(5, -1)
    )
    expected = jax.jit(optax.softmax_cross_entropy)(logits, targets[:, None])
    np.testing.assert_allclose(losses, expected, rtol=1e-5)
    np.testing.assert_allclose(values, softmax(logits, -1) @ ATOMS, atol=1e-5)


def test_nan_reward_gives_a_nan_target():
    targets = compute_targets(HEAD, jnp.zeros((2, 7)), jnp.array([np.nan, 0]), jnp.ones(2))
    assert np.isnan(targets).any(1).tolist() == [True, False]


def test_scalar_target_uses_the_lowest_critic():
    arguments = jnp.array([[4.0, 3.0]]), jnp.array([1.0]), jnp.array([0.5]), jnp.array([2.0])
    assert heads.Scalar().compute_targets(*arguments).tolist() == [1.5]
