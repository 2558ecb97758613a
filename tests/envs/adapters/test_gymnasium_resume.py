"""A run on Gymnasium resumes by replaying its current episode."""

import gymnasium
import numpy as np
import pytest
import xarray as xr

import jaxac
from jaxac import envs
from jaxac.sweeps.storage.directory import read_sweep, write_sweep
from jaxac.sweeps.storage.locking import lock_directory
from tests.envs.adapters.helpers import LinearAgent
from tests.envs.adapters.simulators import DriftEnv
from tests.marks import mark_slow
from tests.sweeps.conftest import step_counter  # noqa: F401
from tests.sweeps.helpers import run_sweep

AGENT = LinearAgent(gain=-0.5)


class SubtractMean(gymnasium.RewardWrapper):
    mean = 0.0

    def reward(self, reward):
        self.mean += 0.1 * (reward - self.mean)
        return reward - self.mean


def make_normalized_env():
    wrappers = gymnasium.wrappers
    return SubtractMean(wrappers.NormalizeReward(wrappers.NormalizeObservation(DriftEnv())))


def interrupt_and_resume(env, counter, limit, **options):
    counter.limit = limit
    with pytest.raises(KeyboardInterrupt):
        run_sweep(AGENT, env, checkpoint_seconds=1e-9, **options)
    counter.limit = np.inf
    return run_sweep(AGENT, env, **options)


@pytest.mark.parametrize(
    "limit, placement",
    [
        (24, {"workers": 0}),
        (29, {"workers": 0}),  # Between two episodes.
        mark_slow(24, {"workers": 1}),
        mark_slow(48, {"width": 2}),
    ],
)
def test_resumed_run_equals_uninterrupted_run(tmp_path, step_counter, limit, placement):  # noqa: F811
    env, options = envs.make(make_normalized_env, max_steps=10), {"seeds": 2, "steps": 50}
    results = interrupt_and_resume(env, step_counter, limit, out=tmp_path, **options, **placement)
    assert step_counter.count == 2 * 50
    xr.testing.assert_equal(results, run_sweep(AGENT, env, **options, **placement))


@pytest.mark.slow
def test_episode_restarts_if_its_replay_differs(tmp_path, step_counter):  # noqa: F811
    class UnseededEnv(DriftEnv):
        def reset(self, *, seed=None, options=None):
            return super().reset()

    env = envs.make(UnseededEnv, max_steps=10)
    results = interrupt_and_resume(env, step_counter, 24, out=tmp_path, seeds=1, episodes=4)
    assert results["total_steps"].item() == 45 and (results["episode_length"] == 10).all()


@pytest.mark.slow
@pytest.mark.parametrize("placement", [{"workers": 0}, {"workers": 1}, {"width": 2}])
def test_larger_budget_continues_within_an_episode(tmp_path, step_counter, placement):  # noqa: F811
    env = envs.make(make_normalized_env, max_steps=10)
    options = {"seeds": 2, "eval_every": 12, "eval_episodes": 1, "keep_states": True, **placement}
    run_sweep(AGENT, env, steps=24, out=tmp_path, **options)
    results = run_sweep(AGENT, env, steps=48, out=tmp_path, **options)
    assert step_counter.count == 2 * 48
    xr.testing.assert_equal(results, run_sweep(AGENT, env, steps=48, **options))


def test_saved_sweep_without_failed_variable_gains_runs(tmp_path):
    env, options = envs.make(make_normalized_env, max_steps=10), {"steps": 50, "workers": 0}
    run_sweep(AGENT, env, seeds=1, out=tmp_path, **options)
    saved = read_sweep(tmp_path)
    saved.table.drop_variables(["failed"])
    with lock_directory(tmp_path) as directory:
        write_sweep(directory, saved)
    assert "failed" not in jaxac.load(tmp_path)
    results = run_sweep(AGENT, env, seeds=2, out=tmp_path, **options)
    xr.testing.assert_equal(results, run_sweep(AGENT, env, seeds=2, **options))
