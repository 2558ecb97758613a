"""`presets.GENERAL` through the interfaces that users call."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxac
from jaxac import envs, presets
from tests.agents.neural.test_scaling import RescaledPendulum

pytestmark = pytest.mark.slow
KEY, OBS = jax.random.key(0), jnp.array([0.6, 0.8, -1])
TINY_GENERAL = presets.GENERAL.replace(
    hidden=(6,), actor_hidden=(4,), batch_size=8, warmup_steps=10, buffer_size=99
).replace(random_steps=30, sparse_random_steps=50)
UNITS = [
    {"obs_scale": 1000, "reward_unit": 0.001},
    {"obs_scale": 0.001, "reward_unit": 1000},
    {"obs_offset": 1000},
]


def test_units_change_a_run_only_by_rounding(float64):
    def train_in_units(env):
        state, metrics = jaxac.train(KEY, TINY_GENERAL, env, episodes=4)
        value = TINY_GENERAL.value(state, env.convert_obs(OBS))
        return np.append(metrics["episode_return"], value) / env.reward_unit

    for first_reward in 0, 19:
        env = RescaledPendulum(first_reward=first_reward)
        expected = train_in_units(env)
        assert np.isfinite(expected).all()
        for units in UNITS:
            np.testing.assert_allclose(train_in_units(env.replace(**units)), expected, rtol=1e-4)


@pytest.mark.parametrize("units", UNITS, ids=str)
def test_learns_pendulum_in_other_units(units):
    env = RescaledPendulum(max_steps=200, **units)
    _, metrics = jaxac.train(
        KEY, presets.GENERAL, env, steps=4000, eval_every=4000, eval_episodes=50
    )
    assert metrics["eval_return"][-1] / env.reward_unit > -200


def test_sweep_run_saves_loads_and_continues(tmp_path):
    env = envs.Pendulum(max_steps=20)
    results = jaxac.sweep(TINY_GENERAL, env, seeds=1, steps=50, keep_states=True, out=tmp_path)
    trained = jaxac.Trained.from_sweep(results.sel(seed=0))
    trained.save(tmp_path / "agent.npz")
    loaded = jaxac.Trained.load(tmp_path / "agent.npz")
    assert loaded.agent == TINY_GENERAL
    chex.assert_trees_all_equal(loaded.state, trained.state)

    state, metrics = jaxac.train(KEY, loaded.agent, env, steps=50, state=loaded.state)
    assert not metrics["diverged"]
    # Updates resume once the buffer holds as many records as it lost.
    assert (state.steps, state.update_count) == (100, 41 + 1)


def test_lowers_for_accelerators_without_key_reuse():
    def train_agent(key):
        return jaxac.train(key, TINY_GENERAL, envs.Pendulum(), episodes=2)

    with jax.debug_key_reuse(True):
        export = jax.export.export(jax.jit(jax.vmap(train_agent)), platforms=["cuda", "tpu"])
        module = export(jax.random.split(jax.random.key(1), 3)).mlir_module()
    assert "callback" not in module
