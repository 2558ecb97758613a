import errno
import functools
import os
import signal
import time

import jax
import numpy as np
import pytest
import xarray as xr

import jaxac
from experiments.benchmarks import survival
from jaxac import agents
from jaxac.sweeps.execution.batch import Batch
from jaxac.sweeps.storage import journal
from tests.marks import mark_slow
from tests.probes import Recorder
from tests.sweeps.helpers import ENV

TD3 = agents.TD3(hidden=(4,), batch_size=4, buffer_size=200, warmup_steps=50)
run_sweep = functools.partial(jaxac.sweep, env=ENV, seeds=3, steps=700, progress=False)


class KeyStateAgent(Recorder):
    """Its state is a random key."""

    def init(self, key, env):
        return key

    def explore(self, noise, key, obs):
        return jax.random.normal(key, (2,))

    def learn(self, _, key, step):
        return jax.random.fold_in(key, 1), {}


@pytest.mark.parametrize(
    "agent, width", [mark_slow(TD3, None), mark_slow(agents.SEGAC(), 2), (KeyStateAgent(), None)]
)
def test_interrupted_run_resumes_from_checkpoint(tmp_path, step_counter, agent, width):
    expected = run_sweep(agent, width=width, keep_states=True)
    step_counter.count = 0
    for step_counter.limit in 500, 1600:
        with pytest.raises(KeyboardInterrupt):
            run_sweep(agent, width=width, keep_states=True, out=tmp_path, checkpoint_seconds=1e-9)
    step_counter.limit = np.inf
    xr.testing.assert_identical(run_sweep(agent, keep_states=True, out=tmp_path), expected)
    assert step_counter.count == 3 * 700
    assert {path.name for path in tmp_path.iterdir()} <= {"results.nc", "states", ".lock"}


@pytest.mark.slow
def test_full_disk_at_any_write_loses_no_results(tmp_path, step_counter, monkeypatch):
    """Iteration i truncates write i, and raises ENOSPC in it."""
    run_short_sweep, fsync = functools.partial(run_sweep, agents.SEGAC(), steps=70), os.fsync
    expected = run_short_sweep()
    for failure_index in range(99):
        output_directory, write_indices = tmp_path / str(failure_index), iter(range(999))
        run_short_sweep(seeds=1, out=output_directory)

        def fsync_or_fail(descriptor, write_indices=write_indices, failure_index=failure_index):
            if next(write_indices) >= failure_index:
                os.ftruncate(descriptor, max(0, os.fstat(descriptor).st_size - 9))
                raise OSError(errno.ENOSPC, "No space left on device")

        monkeypatch.setattr(os, "fsync", fsync_or_fail)
        try:
            run_short_sweep(out=output_directory, checkpoint_seconds=1e-9)
            break
        except OSError as error:
            assert error.errno == errno.ENOSPC
        finally:
            monkeypatch.setattr(os, "fsync", fsync)
        xr.testing.assert_equal(
            survival.load_partial_results(output_directory)[[*expected]].sel(seed=0),
            expected.sel(seed=0),
        )
        xr.testing.assert_identical(run_short_sweep(out=output_directory), expected)
    assert 5 < failure_index < 98


@pytest.mark.parametrize(
    "corrupt_bytes", [lambda x: x[:-40], lambda x: bytes(len(x)), lambda x: x[::-1]]
)
def test_runs_in_corrupted_journal_files_are_recomputed(tmp_path, step_counter, corrupt_bytes):
    expected = run_sweep(agents.SEGAC(), width=2)
    step_counter.count, step_counter.limit = 0, 1600
    with pytest.raises(KeyboardInterrupt):
        run_sweep(agents.SEGAC(), width=2, out=tmp_path, checkpoint_seconds=1e-9)
    assert survival.load_partial_results(tmp_path)["finished"].sum() == 2
    for path in tmp_path.glob("journal/*"):
        path.write_bytes(corrupt_bytes(path.read_bytes()))
    step_counter.limit = np.inf
    xr.testing.assert_identical(run_sweep(agents.SEGAC(), out=tmp_path), expected)


@pytest.mark.slow
def test_killed_processes_lose_no_results(tmp_path):
    assert survival.run_kill_test(tmp_path, kills=4)["SIGTERM"] == 1


@pytest.mark.parametrize("has_handler, width", [(False, None), (True, None), (False, 2)])
def test_sigterm_saves_and_exits(tmp_path, step_counter, monkeypatch, has_handler, width):
    expected, advance_runs = run_sweep(agents.SEGAC(), width=width), Batch.advance_runs
    step_counter.count, calls = 0, []

    def advance_and_terminate(self, step_limit):
        if step_counter.count > 1000:
            os.kill(os.getpid(), signal.SIGTERM)
            time.sleep(0.1 if width is None else 0.5)  # Longer than a poll: few chunks remain.
        return advance_runs(self, step_limit)

    def record_call(*_):
        calls.append(journal.has_checkpoints(tmp_path))

    handler = record_call if has_handler else signal.SIG_DFL
    previous = signal.signal(signal.SIGTERM, handler)
    with (
        monkeypatch.context() as patch,
        pytest.raises(SystemExit, match="143"),
    ):
        patch.setattr(Batch, "advance_runs", advance_and_terminate)
        run_sweep(agents.SEGAC(), out=tmp_path, width=width)
    assert signal.signal(signal.SIGTERM, previous) == handler
    assert calls == [True] * has_handler
    assert step_counter.count < 3 * 700
    xr.testing.assert_identical(run_sweep(agents.SEGAC(), out=tmp_path), expected)
    assert step_counter.count == 3 * 700
