"""The neural agents' independence of the units of observations and rewards."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxac
from jaxac import Box, agents, envs
from jaxac.agents.neural import scaling
from jaxac.agents.neural.records import Record
from jaxac.agents.neural.scaling import RewardStatistics, RunningMoments
from tests.marks import mark_slow, mark_slow_except
from tests.probes import Constant

KEY = jax.random.key(0)
MEANS, STDS = np.array([300, 0, 1e5, -7]), np.array([1, 1e-4, 100, 0])


@jax.jit
def add_samples(statistics, samples, previous_count=0):
    def add_sample(statistics, indexed_sample):
        count, sample = indexed_sample
        return statistics.add_sample(sample, count), None

    counts = previous_count + 1 + jnp.arange(len(samples))
    return jax.lax.scan(add_sample, statistics, (counts, samples))[0]


@pytest.mark.parametrize("count", [2, 1000])
def test_running_moments_match_sample_moments(count):
    samples = np.float32(np.random.default_rng(0).normal(MEANS, STDS, (count, 4)))
    moments, exact = add_samples(RunningMoments.make_empty(4), samples), np.float64(samples)
    np.testing.assert_allclose(moments.mean, exact.mean(0), rtol=1e-5)
    np.testing.assert_allclose(moments.variance**0.5, exact.std(0), rtol=1e-5)


def test_statistics_follow_new_samples_after_1e8_steps():
    """Each increment is below float32's resolution, and together they are far above it."""
    old_count, new_count = 10**8, 10**6
    fraction = new_count / (old_count + new_count)
    moments = RunningMoments.make_empty(1)._replace(mean=jnp.full(1, 300.0), variance=jnp.ones(1))
    moments = add_samples(moments, np.full((new_count, 1), 302, np.float32), old_count)
    assert moments.mean[0] - 300 == pytest.approx(2 * fraction, rel=0.01)
    assert moments.variance[0] - 1 == pytest.approx(4 * fraction * (1 - fraction) - fraction, 0.01)

    rewards = RewardStatistics.make_empty()._replace(mean_square=jnp.ones(()))
    rewards = add_samples(rewards, np.zeros(new_count, np.float32), old_count)
    assert 1 - rewards.mean_square == pytest.approx(fraction, rel=0.01)


def test_standardize_zeroes_constant_dimensions_and_clips_outliers():
    mean, variance = jnp.array([300, 0, 5, 1, 0.0]), jnp.array([1, 1e-8, 0, 1e-15, 1])
    moments = RunningMoments.make_empty(5)._replace(mean=mean, variance=variance)
    obs = jnp.array([302, -1e-4, 6, 1 + 1e-7, 50])
    np.testing.assert_allclose(scaling.standardize(moments, obs), [2, -1, 0, 0, 10], rtol=1e-6)
    gradients = jax.grad(lambda moments: scaling.standardize(moments, obs).sum())(moments)
    assert np.isfinite(gradients).all()


@pytest.mark.parametrize(
    "rewards, expected",
    [([0] * 1000, 0), ([-3] * 1000, 3), ([1, -7] * 500, 5), ([0] * 999 + [50], 5)],
    ids=["zero", "constant", "dense", "sparse"],
)
def test_reward_magnitude(rewards, expected):
    statistics = add_samples(RewardStatistics.make_empty(), np.float32(rewards))
    assert statistics.compute_magnitude() == pytest.approx(expected)


@pytest.mark.parametrize("family", [agents.CACLA, mark_slow(agents.TD3)])
def test_change_of_reward_magnitude_preserves_values(family):
    agent, env, obs = family(hidden=(3,), actor_hidden=()), Constant(), jnp.zeros(1)

    def count_reward(state, reward):
        record = Record.make_zeros(env)._replace(reward=reward)
        return agent.update_reward_scale(agent.count_record(state, record))

    def compute_values(state):
        values = [agent.value(state, obs)]
        if family is agents.TD3:
            target_q = agent.q(state, obs, obs, state.target_critic)
            values += list(target_q / agent.get_reward_scale(state))
        return values, agent.get_reward_scale(state)

    @jax.jit
    def compare_states():
        initial_state = agent.init(KEY, env)
        statistics = count_reward(initial_state, 1.0).reward_statistics
        state = initial_state._replace(steps=1, reward_statistics=statistics)
        return compute_values(state), compute_values(count_reward(state, 7.0))

    (old_values, old_scale), (new_values, new_scale) = compare_states()
    assert (old_scale, new_scale) == pytest.approx((1, 1 / 5))
    assert np.all(old_values)
    np.testing.assert_allclose(new_values, old_values, rtol=1e-5)


def test_measured_reward_scale_rejects_mismatched_state():
    state = jax.eval_shape(agents.CACLA(reward_scale=0.1).init, KEY, Constant())
    with pytest.raises(ValueError, match="created with a fixed reward_scale"):
        agents.CACLA().get_reward_scale(state)


def test_step_count_does_not_overflow_into_warmup():
    agent, env = agents.CACLA(hidden=(), actor_hidden=()), Constant()

    @jax.jit
    def increment_steps(steps):
        state = agent.init(KEY, env)._replace(steps=steps)
        return agent.count_record(state, Record.make_zeros(env)).steps

    steps = 2**31 - 3
    for _ in range(4):
        steps = int(increment_steps(steps))
        assert steps >= 2e9


class RescaledPendulum(envs.Pendulum):
    """It has a fourth, constant observation, and its reward is 0 before step `first_reward`."""

    max_steps: int = 20
    obs_scale: float = 1.0
    obs_offset: float = 0.0
    reward_unit: float = 1.0
    first_reward: float = 0.0
    observation_space = Box(-np.inf, [np.inf] * 4)

    def convert_obs(self, obs):
        return jnp.append(obs, 0.1) * self.obs_scale + self.obs_offset

    def reset(self, key):
        state, obs = super().reset(key)
        return (state, jnp.zeros(())), self.convert_obs(obs)

    def step(self, key, state, action):
        inner_state, obs, reward, terminated = super().step(key, state[0], action)
        reward *= self.reward_unit * (state[1] >= self.first_reward)
        return (inner_state, state[1] + 1), self.convert_obs(obs), reward, terminated


UNITS = [
    {"obs_offset": 300},
    {"obs_scale": 100, "reward_unit": 1e6},
    {"obs_scale": 1e-3, "reward_unit": 1e-6},
]


@pytest.mark.parametrize(
    "family",
    mark_slow_except(
        [agents.CACLA, agents.NFACPlus, agents.TD3, agents.SAC, agents.FAC], agents.CACLA
    ),
)
def test_units_do_not_change_the_run(float64, family):
    """Every agent takes its first steps by its policy, and updates after only zero rewards."""
    options = {"hidden": (4,), "actor_hidden": (4,), "warmup_steps": 0}
    options |= {"batch_size": 4, "buffer_size": 99, "iterations": 2, "fit_every": 5}
    agent = family(**{name: x for name, x in options.items() if name in family.field_specs})

    def train_in_units(env):
        state, metrics = jaxac.train(KEY, agent, env, episodes=3)
        assert not metrics["diverged"]
        obs = env.convert_obs(jnp.array([0.6, 0.8, -1]))
        values = np.append(metrics["episode_return"], agent.value(state, obs)) / env.reward_unit
        return np.append(values, agent.mean_action(state, obs))

    for first_reward in 0, 19:
        env = RescaledPendulum(first_reward=first_reward)
        for units in UNITS:
            actual = train_in_units(env.replace(**units))
            np.testing.assert_allclose(actual, train_in_units(env), rtol=1e-6, err_msg=str(units))
