import os
import threading

import jax
import numpy as np
import pytest
import xarray as xr

from jaxac import envs
from jaxac.sweeps.execution import costs, program, worker
from jaxac.sweeps.execution.batch import Batch
from tests.probes import Counter, Recorder
from tests.sweeps.helpers import AGENT, ENV, run_sweep


@pytest.mark.slow
def test_run_is_independent_of_grid_and_chunk_size(monkeypatch):
    env = envs.PuddleWorld()
    large = run_sweep(AGENT, env, {"actor_lr": [0.1, 0.005]}, seeds=150, episodes=20)
    monkeypatch.setattr(worker, "CHUNK_SECONDS", 1e-4)
    small = run_sweep(AGENT.replace(actor_lr=0.005), env, seeds=[149, 3], episodes=20)
    xr.testing.assert_equal(large.sel(actor_lr=0.005, seed=[149, 3], drop=True), small)
    assert len(np.unique(large["episode_return"].sum("episode"))) == 300


def test_total_steps_exceeds_32_bits(monkeypatch):
    """Each chunk reports 10⁹ steps more than it took."""
    make_program, chunk_count = program.make_program, 0

    def make_offset_program(*arguments):
        run_chunk, sharding = make_program(*arguments)

        def run_chunk_with_offset(states, inputs):
            nonlocal chunk_count
            states, output = run_chunk(states, inputs)
            chunk_count += bool(inputs.step_limit.any())
            offset = np.uint32(chunk_count * 10**9 % 2**32)
            return states, output._replace(step_count=np.asarray(output.step_count) + offset)

        return run_chunk_with_offset, sharding

    monkeypatch.setattr(program, "make_program", make_offset_program)
    monkeypatch.setattr(worker, "CHUNK_SECONDS", 0)
    monkeypatch.setattr(worker, "MIN_STEP_LIMIT", 256)
    with jax.default_device("cpu"):
        results = run_sweep(AGENT, ENV, seeds=1, steps=5 * 256)
    assert results["total_steps"].item() == 5 * 10**9 + 5 * 256


def test_one_worker_runs_per_core(monkeypatch):
    barrier, drain_queue = threading.Barrier(3, timeout=60), worker.Worker.drain_queue

    def wait_and_drain(self, *args):
        barrier.wait()
        drain_queue(self, *args)

    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1, 2}, raising=False)
    monkeypatch.setattr(worker.Worker, "drain_queue", wait_and_drain)
    with jax.default_device("cpu"):
        assert (run_sweep(AGENT, ENV, seeds=20, episodes=13)["total_steps"] > 13).all()


def test_agent_error_propagates_to_caller():
    class FailingAgent(Recorder):
        def learn(self, key, state, step):
            raise KeyError("raised in learn")

    with pytest.raises(KeyError, match="raised in learn"):
        run_sweep(FailingAgent(), Counter(), seeds=4, episodes=2)


def test_device_memory_is_independent_of_grid_size(monkeypatch):
    peak_bytes, advance_runs = {}, Batch.advance_runs

    def advance_and_measure(self, step_limit):
        size = sum(x.nbytes for x in jax.tree.leaves(self.runs))
        peak_bytes[seeds] = max(peak_bytes.get(seeds, 0), size)
        return advance_runs(self, step_limit)

    monkeypatch.setattr(Batch, "advance_runs", advance_and_measure)
    monkeypatch.setitem(costs.MAX_WIDTHS, "xla", 64)  # Applies only on an accelerator.
    for seeds in 128, 3200:
        run_sweep(AGENT, ENV, seeds=seeds, episodes=13, engine="xla")
    assert peak_bytes[128] == peak_bytes[3200]
