"""Sweeps on Gymnasium: worker processes, failures, batches, and simulators that must stay local."""

import os
import sys
import threading
import types

import jax
import numpy as np
import pytest
import xarray as xr

import jaxac
from jaxac import agents, analysis, envs, features
from jaxac.backend import devices, processes
from jaxac.sweeps.execution import placement
from tests.envs.adapters import simulators
from tests.envs.adapters.helpers import LinearAgent
from tests.envs.adapters.simulators import BasicEnv, DriftEnv
from tests.marks import mark_slow
from tests.sweeps.helpers import run_sweep

AGENT = LinearAgent(gain=-0.5)
OPTIONS = {"seeds": 4, "steps": 60}


@pytest.fixture(autouse=True)
def two_cores(monkeypatch):
    monkeypatch.setattr(devices, "count_cores", lambda: 2)


@pytest.fixture(scope="module")
def env():
    return envs.make(DriftEnv, max_steps=10)


@pytest.fixture(scope="module")
def expected(env):
    """`train`'s curves, which involve neither a worker process nor a checkpoint."""
    keys = jax.vmap(jax.random.key)(np.arange(4))
    return np.array(
        jax.vmap(lambda x: jaxac.train(x, AGENT, env, steps=60))(keys)[1]["episode_return"]
    )


class ProcessIdEnv(BasicEnv):
    def step(self, action):
        return np.float32([0.5]), os.getpid(), True, False, {}


def test_worker_process_results_equal_train(env, expected):
    results = run_sweep(AGENT, env, workers=1, **OPTIONS)
    np.testing.assert_array_equal(results["episode_return"], expected)
    assert results["failed"].dtype == bool and not results["failed"].any()


@pytest.mark.parametrize(
    "failure, message, width",
    [
        ("exception", r"after step 24.*ZeroDivisionError(?s:.*)simulators.py", 1),
        mark_slow("system_exit", "SystemExit: 4", 1),
        mark_slow("segfault", r"signal 11 \(Segmentation fault\)(?s:.*)simulators.py", 1),
        mark_slow("abort", "signal 6", 1),
        mark_slow("exit", "exit code 3", 1),
        mark_slow("exception", "ZeroDivisionError", 2),
        mark_slow("exit", "exit code 3", 2),
    ],
)
def test_simulator_failure_flags_only_its_run(env, expected, monkeypatch, failure, message, width):
    monkeypatch.setenv("DRIFT_FAILURE", failure)
    with pytest.warns(RuntimeWarning, match=rf"run with seed=\d failed.*{message}") as caught:
        results = run_sweep(AGENT, env, width=width, workers=width, **OPTIONS)
    failed, returns = results["failed"].values, results["episode_return"].values
    assert 0 < failed.sum() == len(caught) < 4 and "finished" not in results
    np.testing.assert_array_equal(results["diverged"], failed)
    np.testing.assert_allclose(returns[~failed], expected[~failed], rtol=1e-5)
    np.testing.assert_allclose(returns[failed, :2], expected[failed, :2], rtol=1e-5)
    assert np.isnan(returns[failed, 2:]).all()


@pytest.mark.slow
def test_second_call_retries_failed_runs_from_their_checkpoints(
    env, expected, tmp_path, monkeypatch, step_counter
):
    options = {"out": tmp_path, "checkpoint_seconds": 1e-9, "keep_states": True, **OPTIONS}
    with monkeypatch.context() as patch, pytest.warns(RuntimeWarning):
        patch.setenv("DRIFT_FAILURE", "exception")
        failed_count = run_sweep(AGENT, env, **options)["failed"].sum()
    assert jaxac.load(tmp_path)["failed"].sum() == failed_count
    step_counter.count = 0
    results = run_sweep(AGENT, env, **options)
    assert step_counter.count == failed_count * (60 - 24) and not results["diverged"].any()
    np.testing.assert_array_equal(results["episode_return"], expected)
    xr.testing.assert_equal(jaxac.load(tmp_path), results)


@pytest.mark.slow
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "failure, step, seeds, error_type, note",
    [
        ("exception", 1, 1000, ZeroDivisionError, "first 8 runs"),
        ("exception", 25, 3, ZeroDivisionError, "every run"),
        ("exit", 1, 1, RuntimeError, "exit code 3"),
    ],
)
def test_error_of_every_run_is_raised(failure, step, seeds, error_type, note):
    env = envs.make(DriftEnv, max_steps=10, failure=failure, failure_step=step, always_fails=True)
    with pytest.raises(error_type, match=note):
        run_sweep(AGENT, env, seeds=seeds, steps=60, workers=1)


@pytest.mark.slow
def test_protocol_violation_stops_the_sweep():
    class MalformedEnv(BasicEnv):
        def step(self, action):
            return np.float32([0.5]), None, False, False, {}

    with pytest.raises(TypeError, match="one number as reward"):
        run_sweep(AGENT, envs.make(MalformedEnv), **OPTIONS)


def test_worker_warning_is_repeated_in_the_parent(env, monkeypatch):
    monkeypatch.setenv("DRIFT_FAILURE", "warning")
    with pytest.warns(FutureWarning, match="the solver is slow"):
        run_sweep(AGENT, env, workers=1, **OPTIONS)


@pytest.mark.slow
def test_processes_are_reused_and_zero_workers_use_the_parent():
    def list_process_ids(**options):
        results = run_sweep(AGENT, envs.make(ProcessIdEnv), seeds=2, episodes=1, **options)
        return set(results["episode_return"].values.ravel().astype(int).tolist())

    batch_ids = list_process_ids(width=2)
    assert len(batch_ids) == 2 and os.getpid() not in batch_ids
    assert list_process_ids() <= batch_ids
    assert list_process_ids(workers=0) == {os.getpid()}


@pytest.mark.slow
@pytest.mark.parametrize("workers", [None, 0])
def test_batch_with_fits_and_evaluations_equals_sequential_runs(workers):
    class UnevenEnv(DriftEnv):
        def step(self, action):
            obs, reward, *_ = super().step(action)
            return obs, reward, bool(self.np_random.random() < 0.2), False, {}

    agent = agents.NFAC(hidden=(2,), actor_hidden=(2,), iterations=1, critic_steps=1, actor_steps=1)
    options = {"seeds": 3, "episodes": 6, "eval_every": 3, "eval_episodes": 2}
    env = envs.make(UnevenEnv, max_steps=8)
    results = run_sweep(agent, env, width=2, workers=workers, **options)
    assert len(set(results["total_steps"].values.tolist())) > 1
    xr.testing.assert_allclose(results, run_sweep(agent, env, **options), rtol=1e-3, atol=1e-5)


@pytest.mark.slow
def test_configuration_and_kept_states_match_the_parent():
    env = envs.make("gymnasium:Pendulum-v1", max_steps=20)
    agent = agents.RLSEGAC(features=features.RBF(per_dimension=2), discount=0.9)
    with jax.enable_x64(), jax.default_prng_impl("rbg"):
        actual, expected = (
            run_sweep(agent, env, keep_states=True, workers=x, **OPTIONS) for x in (2, 0)
        )
    assert actual["episode_return"].dtype == np.float64
    xr.testing.assert_identical(actual, expected)


@pytest.mark.slow
def test_mixed_sweep_places_each_task_separately(env, expected, monkeypatch):
    tasks, placements = {"host": env, "jax": envs.MountainCar(max_steps=10)}, []
    original = placement.Placement.get_part
    monkeypatch.setattr(
        placement.Placement, "get_part", lambda *x: placements.append(x[0]) or original(*x)
    )
    results = run_sweep(
        agents.SEGAC(features=features.RandomFourier()), tasks, workers=1, **OPTIONS
    )
    assert (placements[0].worker_count, placements[0].host_part.worker_count) == (2, 1)
    assert np.isfinite(results["episode_return"]).all() and not results["failed"].any()
    assert len(analysis.summary(results)) == 2


@pytest.mark.slow
@pytest.mark.parametrize("width", [1, 2])
def test_simulator_may_use_jax_in_its_worker(width):
    class JaxEnv(BasicEnv):
        def step(self, action):
            return jax.numpy.ones(1) / 2, jax.numpy.sqrt(4.0), False, False, {}

    results = run_sweep(AGENT, envs.make(JaxEnv, max_steps=10), width=width, **OPTIONS)
    assert (results["episode_return"] == 20).all()


class LoggingEnv(BasicEnv):
    def __init__(self, log):
        super().__init__()
        self.log = log

    def step(self, action):
        self.log(action)
        return super().step(action)


def make_env_with_class_level_list(actions):
    class AppendingEnv(BasicEnv):
        log = actions

        def step(self, action):
            self.log.append(action)
            return super().step(action)

    return envs.make(AppendingEnv)


@pytest.mark.slow
@pytest.mark.parametrize(
    "make_env",
    [
        lambda log: envs.make(LoggingEnv, log=log.append),
        lambda log: envs.make(lambda: LoggingEnv(log.append)),
        make_env_with_class_level_list,
    ],
)
def test_simulator_that_shares_a_list_runs_in_the_parent(make_env):
    env = make_env(log := [])
    with pytest.warns(UserWarning, match="calling process.*shares log") as caught:
        run_sweep(AGENT, env, **OPTIONS)
    assert len(log) == 4 * 60 and len(caught) == 1
    run_sweep(AGENT, env, workers=1, **OPTIONS)
    assert len(log) == 4 * 60


@pytest.mark.slow
def test_unpicklable_simulator_runs_in_the_parent():
    class LockedEnv(ProcessIdEnv):
        lock = threading.Lock()

    with pytest.warns(UserWarning, match="cannot be pickled"):
        results = run_sweep(AGENT, envs.make(LockedEnv), seeds=2, episodes=1)
    assert (results["episode_return"] == os.getpid()).all()


@pytest.mark.slow
def test_agent_with_host_function_runs_in_the_parent(env):
    class LoggingAgent(LinearAgent):
        def learn(self, key, state, step):
            jax.debug.callback(rewards.append, step.reward)
            return state, {}

    rewards = []
    with pytest.warns(UserWarning, match="agent has a callback"):
        run_sweep(LoggingAgent(), env, seeds=1, steps=5)
    assert len(rewards) == 5


@pytest.mark.slow
@pytest.mark.filterwarnings("error")
def test_worker_sees_a_patched_module_and_a_module_without_import_path(monkeypatch, tmp_path):
    monkeypatch.setattr(simulators.BasicEnv.__init__, "__defaults__", (7.0,))
    results = run_sweep(AGENT, envs.make(BasicEnv, max_steps=1), seeds=1, episodes=1)
    assert results["episode_return"].item() == 7

    module = types.ModuleType("generated")
    vars(module).update(__file__=str(tmp_path / "generated.py"), Base=ProcessIdEnv)
    monkeypatch.setitem(sys.modules, "generated", module)
    exec("class Generated(Base): pass", vars(module))
    results = run_sweep(AGENT, envs.make(module.Generated), seeds=1, episodes=1)
    assert results["episode_return"].item() != os.getpid()


class ExclusiveEnv(DriftEnv):
    """Only one instance on the machine can exist at a time."""

    def __init__(self, path):
        super().__init__()
        self.path = path
        path.touch(exist_ok=False)

    def close(self):
        self.path.unlink()


@pytest.mark.slow
@pytest.mark.parametrize("width", [1, 2])
def test_exclusive_simulator_runs_sequentially(expected, tmp_path, width):
    env = envs.make(ExclusiveEnv, path=tmp_path / "lock", max_steps=10)
    results = run_sweep(AGENT, env, width=width, **OPTIONS)
    np.testing.assert_allclose(results["episode_return"], expected, rtol=1e-5)
    assert not results["failed"].any() and not (tmp_path / "lock").exists()


@pytest.mark.parametrize(
    "options, message",
    [
        ({"workers": -1}, "workers must be a whole number"),
        ({"workers": 2, "width": 3}, "width=3 takes a process for each run; got workers=2"),
    ],
)
def test_invalid_worker_count_is_rejected(env, options, message):
    with pytest.raises(ValueError, match=message):
        run_sweep(AGENT, env, **options, **OPTIONS)


@pytest.mark.slow
def test_idle_process_exits_after_its_timeout(monkeypatch):
    monkeypatch.setattr(processes, "IDLE_TIMEOUT_SECONDS", 0.2)
    process = processes.WorkerProcess("os")
    process.send_call(os.getpid)
    assert process.receive_result(threading.Event()) != os.getpid()
    processes.release_process(process)
    processes._idle_timers[process].join()
    assert not process.is_alive


@pytest.mark.slow
def test_batch_works_through_the_host_calls_of_an_accelerator(expected, monkeypatch):
    monkeypatch.setattr(jax.lax, "platform_dependent", lambda *args, cpu, default: default(*args))
    env = envs.make(DriftEnv, scale=2.0, max_steps=10)
    results = run_sweep(AGENT, env, width=2, **OPTIONS)
    np.testing.assert_allclose(results["episode_return"], 2 * expected, rtol=1e-5)
