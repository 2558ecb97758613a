"""Compares the gymnax adapter with stepping gymnax directly."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxac
from jaxac import envs
from jaxac.training.state import Keys
from tests.envs.adapters.helpers import (
    KEY,
    assert_cli_rejects,
    assert_cli_sweep_succeeds,
    record_transitions,
)

pytestmark = pytest.mark.gymnax


def test_transitions_match_gymnax():
    import gymnax

    transitions, _ = record_transitions(envs.make("gymnax:Pendulum-v1", max_steps=5, g=3), 6)
    reference_env, params = gymnax.make("Pendulum-v1")
    params = params.replace(max_steps_in_episode=5, g=3)
    _, state = reference_env.reset(jax.random.fold_in(Keys.from_key(KEY).reset, 0), params)
    for t in range(5):
        _, state, *expected, info = reference_env.step(
            KEY, state, 2 * transitions.action[t].clip(-1, 1), params
        )
        actual = (
            transitions.reward[t],
            transitions.terminated[t],
            transitions.truncated[t],
            transitions.next_obs[t],
        )
        expected.append(info["final_observation"])
        np.testing.assert_allclose(np.hstack(actual), np.hstack(expected), atol=1e-5)
    assert transitions.truncated[4] and (transitions.obs[5] != transitions.next_obs[4]).all()


@pytest.mark.parametrize("task", ["MountainCarContinuous-v0", "PointRobot-misc", "Reacher-misc"])
@pytest.mark.filterwarnings("ignore:.*outside its bounds")
def test_gymnax_tasks_pass_check_env(task):
    jaxac.check_env(envs.make(f"gymnax:{task}", max_steps=20))


def test_gymnax_parameters_are_differentiable():
    def compute_final_speed(power):
        env = envs.make("gymnax:MountainCarContinuous-v0", power=power, gravity=0)
        return jaxac.rollout(KEY, lambda key, obs: jnp.ones(1), env, steps=3).next_obs[-1, 1]

    assert jax.grad(compute_final_speed)(0.001) == pytest.approx(3)


def test_cli_sweeps_gymnax_parameter():
    assert_cli_sweep_succeeds("rac gymnax:MountainCarContinuous-v0 power=0.001,0.002 max_steps=20")


@pytest.mark.parametrize(
    "name, message",
    [
        ("gymnax:CartPole-v1", "Discrete action space"),
        ("gymnax:pendulum", "did you mean 'Pendulum-v1'"),
    ],
)
def test_cli_rejects_unsupported_gymnax_task(name, message):
    assert_cli_rejects(name, message)


def test_gymnax_options_are_identified_by_content_and_pickle():
    import gymnax

    class OffsetPendulum(gymnax.environments.Pendulum):
        def __init__(self, offsets):
            super().__init__()
            self.offset = offsets.sum()

    gymnax.register("OffsetPendulum", OffsetPendulum)
    offsets = np.zeros(2000)
    first = envs.make("gymnax:OffsetPendulum", offsets=offsets, g=3)
    offsets[1000] = 2  # The array's `repr` omits this element.
    second = envs.make("gymnax:OffsetPendulum", offsets=offsets)
    assert (first.inner.offset, second.inner.offset) == (0, 2)
    assert pickle.loads(pickle.dumps(first)) == first


def test_gymnax_integer_actions_are_refused():
    import gymnax

    class IntegerPendulum(gymnax.environments.Pendulum):
        def action_space(self, params=None):
            return gymnax.environments.spaces.Box(0, 1, (1,), jnp.int32)

    gymnax.register("IntegerPendulum", IntegerPendulum)
    with pytest.raises(ValueError, match="dtype int32"):
        envs.make("gymnax:IntegerPendulum")
