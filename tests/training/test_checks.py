"""Arguments that would give a wrong result or exhaust memory."""

import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxac
from jaxac import Box, agents, envs, features
from jaxac.training.observations import warn_about_uncovered_observations
from jaxac.training.state import Setup
from tests.marks import mark_slow
from tests.probes import Constant, Recorder
from tests.sweeps.helpers import run_sweep

KEY = jax.random.key(0)


class SizedEnv(Constant):
    observation_size: int = 1
    action_size: int = 1

    @property
    def observation_space(self):
        return Box(0, [1] * self.observation_size)

    @property
    def action_space(self):
        return Box(0, [1] * self.action_size)

    def reset(self, key):
        return (), jnp.zeros(self.observation_size)

    def step(self, key, state, action):
        return *self.reset(key), 0.0, False


@pytest.mark.parametrize("sizes", [(3, 4), (2, 1), (1, 1)], ids=["action", "obs", "broadcast"])
@pytest.mark.parametrize("agent", [agents.CACLA(standardize=True), mark_slow(agents.SEGAC())])
def test_state_for_other_spaces_is_rejected(agent, sizes, tmp_path):
    shapes = jax.eval_shape(lambda: agent.init(KEY, SizedEnv(observation_size=3)))
    state = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes)
    env = SizedEnv(observation_size=sizes[0], action_size=sizes[1])
    trained = jaxac.Trained(agent, state, env)
    message = "size 3 and action size 1, but SizedEnv has observation size {} and action size {}"
    for call in (
        lambda: jaxac.evaluate(KEY, agent, state, env),
        lambda: jaxac.rollout(KEY, trained, env),
        lambda: trained.act(np.zeros(sizes[0])),
    ):
        with pytest.raises(ValueError, match=message.format(*sizes)):
            call()
    with pytest.raises(ValueError, match="not that of this agent and env"):
        trained.save(tmp_path / "agent.npz")


class TrainingVariantEnv(Constant):
    test_task = Constant(max_steps=7)


def test_evaluate_uses_test_task_unless_eval_env_is_given():
    agent, env = Recorder(capacity=1), TrainingVariantEnv()
    state = agent.init(KEY, env)
    assert jaxac.evaluate(KEY, agent, state, env, episodes=1) == 7
    assert jaxac.evaluate(KEY, agent, state, env, episodes=1, eval_env=env) == 5


class MixedPrecisionEnv(Constant):
    def step(self, key, t, action):
        t, obs, *rest = super().step(key, t, action)
        return t, obs.astype(jnp.float16), *rest


@pytest.mark.slow
def test_observations_of_different_float_dtypes_are_cast():
    agent, env = Recorder(capacity=1), MixedPrecisionEnv()
    _, metrics = jaxac.train(KEY, agent, env, episodes=1, eval_every=1)
    assert metrics["episode_return"] == metrics["eval_return"] == 5
    assert jaxac.rollout(KEY, lambda key, obs: obs, env).obs.tolist() == [[0.5]] * 5


class DriftingEnv(Constant):
    """Its observation is `offset`, and then decreases by `drift` at each step."""

    offset: float = 300.0
    drift: float = 0.0

    def reset(self, key):
        return (jnp.full(1, self.offset, float),) * 2

    def step(self, key, obs, action):
        return obs - self.drift, obs - self.drift, 0.0, False


@pytest.mark.filterwarnings("error")
def test_observations_outside_bounds_are_reported_by_train_and_sweep():
    agent, env = agents.SEGAC(features=features.RBF()), DriftingEnv()
    message = r"DriftingEnv .* observation 0 ranged from 300 to 300, with bounds \[0, 1\]"
    with pytest.raises(UserWarning, match=message):
        jaxac.train(KEY, agent, env, episodes=1)
    with pytest.raises(UserWarning, match=message):
        jax.jit(lambda key: jaxac.train(key, agent, env, episodes=1))(KEY)
    with pytest.raises(UserWarning, match=message):
        run_sweep(agent, env, {"offset": [0.5, 300]}, seeds=1, episodes=1)


@pytest.mark.parametrize(
    "agent, env",
    [
        (agents.SEGAC(), DriftingEnv(offset=3.5, drift=1)),
        (agents.SEGAC(), DriftingEnv(offset=1)),
        (agents.SEGAC(features=features.RandomFourier()), DriftingEnv()),
        (agents.TD3(), DriftingEnv()),
    ],
)
def test_observations_that_features_can_cover_are_not_reported(agent, env):
    with warnings.catch_warnings(action="error"):
        warn_about_uncovered_observations([Setup(agent=agent, env=env)])


@pytest.mark.parametrize(
    "agent, episodes, message",
    [
        (Recorder(capacity=10**7), 1, "one run needs 720MB.* has 105MB"),
        (Recorder(capacity=1), 10**7, "curves of 10,000,000 points need 360MB.* has 105MB"),
    ],
)
def test_train_refuses_what_memory_cannot_hold(monkeypatch, compilations, agent, episodes, message):
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "100")
    with jax.default_device("cpu"), pytest.raises(MemoryError, match=message):
        jaxac.train(KEY, agent, Constant(), episodes=episodes)
    assert not compilations


def test_agent_methods_take_lists():
    agent, obs = agents.DENFAC(hidden=(2,), actor_hidden=(2,), buffer_size=2), [1.0, 0, 0]
    state = jax.eval_shape(lambda: agent.init(KEY, envs.Pendulum()))

    def call_methods(state):
        step = jaxac.Transition(obs, [0.5], 1.0, (0, 1, 0), False, False)
        outputs = agent.value(state, obs), agent.q(state, obs=obs, action=[1])
        others = agent.log_prob(state, obs, [0.5]), agent.value(state, [obs, obs])
        return (
            *outputs,
            *others,
            agent.act(KEY, state, obs),
            agent.update(KEY, state, step)[0].steps,
        )

    shapes = [x.shape for x in jax.eval_shape(call_methods, state)]
    assert shapes == [(), (1,), (), (2,), (1,), ()]
