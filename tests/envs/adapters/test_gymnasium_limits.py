"""Time limits of Gymnasium environments, and their absence."""

import gymnasium
import jax
import numpy as np
import pytest

import jaxac
from jaxac import agents, envs
from jaxac.core.env import NO_STEP_LIMIT
from jaxac.envs.adapters.from_gymnasium import instances
from tests.envs.adapters.helpers import KEY, LinearAgent, evaluate_once
from tests.envs.adapters.simulators import BasicEnv
from tests.marks import mark_slow


class CountdownEnv(BasicEnv):
    def __init__(self, max_steps=1500):
        super().__init__()
        self.max_steps = max_steps

    def reset(self, *, seed=None, options=None):
        self.step_count = 0
        return super().reset()

    def step(self, action):
        self.step_count += 1
        return super().step(action)[0], 1.0, self.step_count == self.max_steps, False, {}


def create_countdown(**options):
    return CountdownEnv(**options)


def create_pendulum(**options):
    return gymnasium.make("Pendulum-v1", **options)


gymnasium.register("LimitedCountdown-v0", CountdownEnv, max_episode_steps=7)


@pytest.mark.parametrize(
    "name, options, expected_length",
    [
        (CountdownEnv, {}, 1500),
        (CountdownEnv, {"max_steps": 1600}, 1600),
        mark_slow(create_countdown, {"max_steps": 1600}, 1600),
        mark_slow(BasicEnv, {"max_steps": 3}, 3),
        mark_slow("gymnasium:LimitedCountdown-v0", {}, 7),
        mark_slow("gymnasium:LimitedCountdown-v0", {"max_episode_steps": 9}, 9),
        mark_slow("gymnasium:LimitedCountdown-v0", {"max_episode_steps": -1}, 1500),
    ],
)
def test_episode_length_follows_the_options(name, options, expected_length):
    assert evaluate_once(envs.make(name, **options)) == expected_length


@pytest.mark.slow
def test_replaced_max_steps_reaches_the_time_limit_and_the_constructor():
    assert evaluate_once(envs.make("gymnasium:LimitedCountdown-v0").replace(max_steps=1600)) == 1600


def test_factory_time_limit_is_the_default_and_the_maximum():
    assert envs.make(create_pendulum).max_steps == 200
    assert envs.make(create_pendulum, max_steps=50).max_steps == 50
    with pytest.raises(ValueError, match="max_steps=300 exceeds the TimeLimit of 200"):
        envs.make(create_pendulum, max_steps=300)


def test_wrapper_in_the_spec_finds_the_time_limit():
    wrappers = gymnasium.wrappers.TimeAwareObservation(create_pendulum()).spec.additional_wrappers
    gymnasium.register("Timed-v0", BasicEnv, max_episode_steps=50, additional_wrappers=wrappers)
    env = envs.make("gymnasium:Timed-v0")
    assert env.observation_space.high.tolist() == [1, 50]
    assert env.replace(max_steps=60).observation_space.high.tolist() == [1, 60]


def test_unlimited_episode_that_never_ends_is_an_error(monkeypatch):
    monkeypatch.setattr(instances, "MAX_AWAITED_STEPS", 100)
    with pytest.raises(ValueError, match="not ended after 100 steps; pass max_steps"):
        evaluate_once(envs.make(CountdownEnv))


@pytest.mark.slow
def test_only_a_budget_in_steps_trains_on_an_endless_episode(monkeypatch):
    monkeypatch.setattr(instances, "MAX_AWAITED_STEPS", 100)
    env = envs.make(BasicEnv)
    _, metrics = jaxac.train(KEY, LinearAgent(), env, steps=3000)
    assert metrics["total_steps"] == 3000 and metrics["episode_return"].shape == (3,)
    with pytest.raises(ValueError, match="not ended after 100 steps"):
        jaxac.train(KEY, LinearAgent(), env, episodes=1)


@pytest.mark.slow
def test_rollout_grows_with_an_unlimited_episode():
    env = envs.make(CountdownEnv)
    episode = jaxac.rollout(KEY, lambda key, obs: obs, env)
    np.testing.assert_array_equal(episode.valid, np.arange(2000) < 1500)
    assert episode.terminated[1499] and env.max_steps == NO_STEP_LIMIT
    with pytest.raises(ValueError, match="traced rollout requires steps"):
        jax.eval_shape(lambda key: jaxac.rollout(key, lambda key, obs: obs, env), KEY)


def test_agent_that_stores_whole_episodes_requires_a_limit():
    with pytest.raises(ValueError, match="NFAC stores a whole episode"):
        jaxac.train(KEY, agents.NFAC(), envs.make(CountdownEnv), episodes=1)
