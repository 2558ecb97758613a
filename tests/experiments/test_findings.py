import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxac
from experiments.findings import optimum
from experiments.findings.steady import SteadyDENFAC
from jaxac import Transition, envs, presets
from jaxac.cli import registry
from tests.probes import Constant

KEY = jax.random.key(0)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name, env, optimal_return, max_regret",
    [
        ("mountain-car", envs.MountainCar(), -1, 1700),
        ("Puddle_World", envs.PuddleWorld(), -42.8, 4000),
    ],
)
def test_linear_presets_have_lower_regret_than_published_rows(
    name, env, optimal_return, max_regret
):
    results = jaxac.sweep(registry.create_agent(f"preset:{name}"), env, seeds=15, episodes=100)
    returns = results["episode_return"]
    assert (
        returns.max() <= optimal_return
        and (optimal_return - returns).sum("episode").median() < max_regret
    )


@pytest.mark.slow
def test_pendulum_preset_solves_task_in_800_steps():
    options = {"seeds": 3, "steps": 800, "eval_every": 100, "eval_episodes": 50}
    scores = jaxac.sweep(presets.PENDULUM, envs.Pendulum(), **options)["eval_return"]
    assert scores.max("step").median() > -200


@pytest.mark.slow
def test_cart_pole_preset_solves_task_in_80_episodes():
    env = envs.CartPole(random_start=True, failure_reward=-100)
    results = jaxac.sweep(presets.CART_POLE, env, seeds=2, episodes=80, eval_every=80)
    assert results["eval_return"].max() > -100


def test_puddle_world_optimum_converges_with_lattice_resolution():
    coarse, fine = optimum.solve_puddle_world(5), optimum.solve_puddle_world(10)
    assert coarse <= fine < coarse + 0.5 and fine < -29  # The goal is 29 steps away.


@pytest.mark.slow
def test_density_based_eviction_retains_rare_transitions():
    agent = SteadyDENFAC(evict_crowded=True, buffer_size=128, warmup_steps=10**6)
    observations = jnp.zeros((1000, 3)).at[:10, 0].set(jnp.arange(1.0, 11))

    def store_transition(state, x):
        return agent.learn(x[0], state, Transition(x[1], jnp.zeros(1), 0.0, x[1], False, False))

    inputs = jax.random.split(KEY, 1000), observations
    state, _ = jax.lax.scan(store_transition, agent.init(KEY, envs.Pendulum()), inputs)
    np.testing.assert_array_equal(np.unique(state.buffer.latest(128)[0].obs), np.arange(11))


@pytest.mark.slow
def test_max_move_limits_action_change_and_keeps_diagnostics():
    """The observation is constant and the actor is linear, so the change equals the limit."""
    options = {"hidden": (4,), "actor_hidden": (), "action_bounds": "none", "standardize": False}
    agent = SteadyDENFAC(max_move=1e-3, warmup_steps=0, iterations=2, buffer_size=9, **options)
    state, obs = agent.init(KEY, Constant()), jnp.array([0.5])
    transition = Transition(obs, jnp.ones(1), 1.0, obs, True, False)
    updated, diagnostics = agent.update(KEY, state, transition)
    change = agent.mean_action(updated, obs) - agent.mean_action(state, obs)
    assert abs(change.item()) == pytest.approx(1e-3, rel=1e-3)
    assert diagnostics["critic_loss"] > 0
