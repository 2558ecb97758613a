"""Compares the Playground adapter with stepping Playground directly."""

import pickle
import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxac import envs
from jaxac.backend.batching import apply_masked
from jaxac.training.state import Keys
from tests.envs.adapters.helpers import KEY, assert_cli_rejects, record_transitions

pytestmark = pytest.mark.slow


def test_transitions_match_playground():
    env = envs.make("playground:PendulumSwingup", episode_length=6, action_repeat=2)
    transitions, _ = record_transitions(env, 4)
    state = jax.jit(env.inner.reset)(jax.random.fold_in(Keys.from_key(KEY).reset, 0))
    step = jax.jit(env.inner.step)
    for t in range(3):
        intermediate_state = step(state, transitions.action[t].clip(-1, 1))
        state = step(intermediate_state, transitions.action[t].clip(-1, 1))
        actual, expected = (
            (transitions.next_obs[t], transitions.reward[t]),
            (state.obs, intermediate_state.reward + state.reward),
        )
        np.testing.assert_allclose(np.hstack(actual), np.hstack(expected), atol=1e-5)
    assert (
        transitions.truncated.tolist() == [False, False, True, False]
        and not transitions.terminated.any()
    )


def test_cli_rejects_unknown_playground_task():
    assert_cli_rejects("playground:cheetah-run", "did you mean 'CheetahRun'")


def test_registered_task_is_found_and_pickles(monkeypatch):
    from mujoco_playground import dm_control_suite
    from mujoco_playground._src.dm_control_suite import pendulum

    for registry in "_envs", "_cfgs":
        monkeypatch.setattr(dm_control_suite, registry, dict(getattr(dm_control_suite, registry)))
    dm_control_suite.register_environment("Custom", pendulum.SwingUp, pendulum.default_config)
    env = envs.make("playground:Custom", episode_length=6)
    assert pickle.loads(pickle.dumps(env)) == env and env.max_steps == 6


def test_model_is_placed_on_a_device_of_this_process(monkeypatch):
    import mujoco
    from mujoco import mjx

    envs.make("playground:PendulumSwingup", episode_length=6, action_repeat=2)
    remote_device = types.SimpleNamespace(process_index=1, platform=jax.default_backend())
    monkeypatch.setattr(jax, "devices", lambda: [remote_device])
    model = mjx.put_model(mujoco.MjModel.from_xml_string("<mujoco/>"), impl="jax")
    assert model.body_mass.devices() == {jax.local_devices()[0]}


def test_warp_states_can_be_masked_in_a_batch():
    """Tracing suffices: MJX rejects a batch axis on its shared fields before it compiles."""
    env = envs.make("playground:PendulumSwingup", impl="warp")

    def step_masked(key):
        state, _ = env.reset(key)
        state = apply_masked(
            jax.random.bernoulli(key), lambda x: env.step(key, x, jnp.zeros(1))[0], state
        )
        return env.step(key, state, jnp.zeros(1))[1]

    assert jax.eval_shape(jax.vmap(step_masked), jax.random.split(KEY)).shape == (2, 3)
