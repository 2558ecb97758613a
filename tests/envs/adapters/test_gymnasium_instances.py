"""How simulators are constructed, called and closed, and what their errors become."""

import os
import signal
import threading
import time

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxac
from jaxac import envs
from tests.envs.adapters.helpers import KEY, LinearAgent, evaluate_once
from tests.envs.adapters.simulators import BasicEnv, ProbeEnv
from tests.marks import mark_slow

AGENT, OBS = LinearAgent(), np.float32([0.5])


@pytest.fixture
def env(monkeypatch):
    for name in "open_instances", "threads", "seeds", "actions":
        monkeypatch.setattr(ProbeEnv, name, type(getattr(ProbeEnv, name))())
    return envs.make(ProbeEnv, max_steps=4)


def run_train(env, steps=10):
    """Evaluates within the second episode and at the end, which is within the third."""
    return jaxac.train(KEY, AGENT, env, steps=steps, eval_every=6, eval_episodes=2)[1]


def run_sweep(env):
    return jaxac.sweep(AGENT, env, seeds=3, steps=200, progress=False, workers=0)


def run_rollout(env):
    return jaxac.rollout(KEY, lambda key, obs: obs, env, steps=3)


CALLS = [run_train, evaluate_once, mark_slow(run_sweep), mark_slow(run_rollout)]


@pytest.mark.parametrize("call", [*CALLS, mark_slow(jax.jit(run_train), id="jit")])
def test_one_thread_constructs_steps_and_closes_each_instance(env, call):
    jax.block_until_ready(call(env))
    assert ProbeEnv.actions and not ProbeEnv.open_instances and len(ProbeEnv.threads) == 1
    assert all(type(seed) is int and 0 <= seed < 2**31 for seed in ProbeEnv.seeds)


def test_each_run_and_evaluation_has_a_new_instance(env):
    for metrics in run_train(env), run_train(env):
        assert metrics["episode_return"].tolist() == [4, 8]
        assert metrics["eval_return"].tolist() == [6, 6]


@pytest.mark.slow
def test_sweep_closes_each_run_before_the_next(env, monkeypatch):
    monkeypatch.setattr(ProbeEnv, "max_instance_count", 1)
    returns = run_sweep(env)["episode_return"]
    np.testing.assert_array_equal(returns, np.tile(4 * np.arange(1, 51), (3, 1)))


@pytest.mark.slow
def test_single_instance_simulator_is_evaluated_between_episodes(env, monkeypatch):
    monkeypatch.setattr(ProbeEnv, "max_instance_count", 1)
    env.reset(KEY)  # An abandoned episode.
    _, metrics = jaxac.train(KEY, AGENT, env, episodes=4, eval_every=2, eval_episodes=2)
    assert metrics["eval_return"][1::2].tolist() == [6, 6] and not ProbeEnv.open_instances


def test_single_instance_simulator_refuses_evaluation_within_an_episode(env, monkeypatch):
    monkeypatch.setattr(ProbeEnv, "max_instance_count", 1)
    with pytest.raises(ValueError, match=r"second instance \(OSError\('the port is in use"):
        run_train(env)
    assert not ProbeEnv.open_instances


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("error", [ZeroDivisionError("solver failed"), KeyboardInterrupt()])
def test_simulator_error_is_raised_as_itself_and_closes_instances(env, monkeypatch, call, error):
    def fail_after_two_steps(self):
        if len(self.actions) > (7 if call is run_train else 2):  # In `run_train`'s evaluation.
            raise error
        return OBS

    monkeypatch.setattr(ProbeEnv, "compute_observation", fail_after_two_steps)
    with pytest.raises(type(error)) as raised:
        call(env)
    assert raised.value is error and not ProbeEnv.open_instances


@pytest.mark.slow
@pytest.mark.parametrize("call", [run_train, run_sweep])
def test_sigint_stops_the_run_and_closes_instances(env, monkeypatch, call):
    def send_sigint(self):
        if len(self.actions) == 2:
            os.kill(os.getpid(), signal.SIGINT)
            time.sleep(0.2)
        return OBS

    assert threading.current_thread() is threading.main_thread()
    monkeypatch.setattr(ProbeEnv, "compute_observation", send_sigint)
    with pytest.raises(KeyboardInterrupt):
        call(env)
    assert len(ProbeEnv.actions) < (3 if call is run_train else 200) and not ProbeEnv.open_instances
    assert evaluate_once(env) == 4


@pytest.mark.parametrize("call", CALLS)
def test_nan_action_never_reaches_the_simulator(env, monkeypatch, call):
    monkeypatch.setattr(ProbeEnv, "compute_observation", lambda self: np.float32([np.nan]))
    result = call(env)
    assert ProbeEnv.actions and np.isfinite(ProbeEnv.actions).all()
    assert not ProbeEnv.open_instances
    if call is evaluate_once:
        assert np.isnan(result)
    elif call is run_rollout:
        assert result.valid.sum() == 2 and np.isnan(result.reward[1])
    else:
        assert np.all(result["diverged"]) and np.all(result["total_steps"] == 2)


def test_simulator_may_use_jax(env, monkeypatch):
    monkeypatch.setattr(ProbeEnv, "compute_observation", lambda self: jnp.ones(1) / 2)
    assert run_train(env)["eval_return"].tolist() == [6, 6]


@pytest.mark.parametrize(
    "method, result, message",
    [
        ("reset", OBS, r"must return \(observation, info\).*got one ndarray"),
        ("reset", (0.5, 0.5), r"got \(float, float\)"),
        ("reset", (None, {}), "got None"),
        ("step", (OBS, 1.0, False, {}), "terminated, truncated, info.*got 4"),
        ("step", None, "terminated, truncated, info"),
        ("step", (np.zeros(2), 1.0, False, False, {}), r"shape \(1,\), got shape \(2,\)"),
        ("step", (OBS, None, False, False, {}), "one number as reward; got None"),
        ("step", (OBS, np.ones(2), False, False, {}), "one number as reward"),
        ("step", (OBS, False, 0.3, False, {}), "True or False as terminated; got 0.3"),
        ("step", (OBS, 1.0, False, {"agent": True}, {}), "as truncated"),
    ],
)
def test_protocol_violation_is_refused_in_one_line(env, monkeypatch, method, result, message):
    monkeypatch.setattr(ProbeEnv, method, lambda *args, **options: result)
    with pytest.raises((TypeError, ValueError), match=message) as raised:
        evaluate_once(env)
    assert "\n" not in str(raised.value) and not ProbeEnv.open_instances


@pytest.mark.parametrize(
    "result, expected",
    [
        (([0.5], np.float32([2]), np.array([False]), 0, {}), 8),
        ((0.5, 3, None, np.True_, None), 3),
        ((np.full((1, 1), 0.5), True, 1.0, False, {}), 1),
    ],
)
def test_loosely_typed_results_are_accepted(env, monkeypatch, result, expected):
    monkeypatch.setattr(ProbeEnv, "step", lambda self, action: result)
    assert evaluate_once(env) == expected


def test_shared_instance_is_refused():
    instance = BasicEnv()
    with pytest.raises(TypeError, match="each run constructs its own; got an instance of BasicEnv"):
        envs.make(instance)
    envs.make(lambda: instance)
    with pytest.raises(ValueError, match="same BasicEnv instance twice"):
        envs.make(lambda: instance)


class RampEnv(BasicEnv):
    """Observes 500 at a reset, and then 510, 520 and so on. It pays its action."""

    observation_space = gymnasium.spaces.Box(0, 1000, (1,))

    def reset(self, *, seed=None, options=None):
        self.obs = np.float32([500])
        return self.obs, {}

    def step(self, action):
        self.obs = self.obs + 10
        return self.obs, action.item(), False, False, {}


class SubtractMaximum(gymnasium.ObservationWrapper):
    maximum = 0.0

    def observation(self, obs):
        self.maximum = max(self.maximum, obs.item())
        return obs - self.maximum


@pytest.mark.parametrize(
    "wrapper, expected_observation",
    # Training observes 500, 510 and 520 equally often, and a new wrapper maps 500 to 0.
    [
        (gymnasium.wrappers.NormalizeObservation, -5 / np.std([500, 510, 520])),
        mark_slow(SubtractMaximum, -15),
    ],
)
def test_evaluation_uses_training_statistics(wrapper, expected_observation):
    env, agent = envs.make(lambda: wrapper(RampEnv()), max_steps=2), LinearAgent(gain=0.01)
    _, metrics = jaxac.train(KEY, agent, env, steps=4000, eval_every=4000, eval_episodes=1)
    assert metrics["eval_return"][0] == pytest.approx(2 * 0.01 * expected_observation, rel=0.01)


@pytest.mark.parametrize("wrapper", ["NormalizeObservation", "NormalizeReward"])
@pytest.mark.parametrize("call", [evaluate_once, run_rollout])
def test_evaluation_without_training_statistics_is_refused(wrapper, call):
    env = envs.make(lambda: getattr(gymnasium.wrappers, wrapper)(RampEnv()), max_steps=4)
    with pytest.raises(ValueError, match=f"{wrapper}.*agents standardise observations"):
        call(env)
