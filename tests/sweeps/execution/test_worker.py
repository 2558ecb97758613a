"""An accelerator's scheduling, on JAX's default device. A CPU is declared to be one."""

import errno
import functools
import subprocess
import sys
import threading

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr

import jaxac
from jaxac import Box, Env
from jaxac.backend import devices, memory
from jaxac.sweeps.execution import batch, costs, placement, program, widths
from jaxac.sweeps.execution.batch import Batch
from jaxac.sweeps.storage import journal
from jaxac.training.drivers import run_in_scans
from tests.probes import DiagnosticAgent
from tests.sweeps.helpers import run_sweep

OUT_OF_MEMORY = "RESOURCE_EXHAUSTED: Out of memory while trying to allocate 1073741824 bytes."


class RandomLengthEnv(Env):
    """An episode has up to `length_scale` steps."""

    length_scale: float = 1.0
    max_steps: int = 50
    observation_space = Box(0, 1)
    action_space = Box(-1, 1)

    def reset(self, key):
        return self.length_scale * jax.random.uniform(key), jnp.zeros(1)

    def step(self, key, remaining, action):
        return remaining - 1, jnp.zeros(1), remaining, remaining < 1


class UnfittedAgent(DiagnosticAgent):
    def fit_due(self, state):
        return None


# 16 runs, of which 4 are long. They have more rows than a slot's output holds.
run_uneven_sweep = functools.partial(
    run_sweep,
    UnfittedAgent(),
    RandomLengthEnv(),
    {"length_scale": [2, 30, 3, 4]},
    seeds=4,
    episodes=200,
    keep_states=True,
)


@pytest.fixture(scope="module")
def expected():
    with jax.default_device("cpu"):
        return run_uneven_sweep()


@pytest.fixture
def chunks(monkeypatch, expected):
    """Declares an accelerator, and lists each chunk's width, occupied slots and step limit."""
    records, advance_runs = [], Batch.advance_runs

    def record_and_advance(self, step_limit):
        records.append((self.width, np.flatnonzero(self.is_occupied).tolist(), step_limit))
        return advance_runs(self, step_limit)

    monkeypatch.setattr(Batch, "advance_runs", record_and_advance)
    monkeypatch.setattr(devices, "is_accelerator", lambda _: True)
    monkeypatch.setattr(costs, "DEVICE_CHUNK_SECONDS", 0)
    monkeypatch.setattr(placement, "resolve_engine", lambda *_: "xla")
    with jax.default_device(jax.devices()[0]):
        yield records


def list_widths(chunks):
    return list(dict.fromkeys(width for width, _, _ in chunks))


def assert_results_match(actual, expected):
    xr.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-4)


def fail_once(monkeypatch, owner, name, call_index, error):
    function, call_indices = getattr(owner, name), iter(range(10**6))

    def call_or_raise(*arguments):
        if next(call_indices) == call_index:
            raise error
        return function(*arguments)

    monkeypatch.setattr(owner, name, call_or_raise)


@pytest.mark.slow
def test_measuring_memory_and_running_share_one_compilation(chunks, expected, monkeypatch):
    names = []

    def record_name(event, duration, fun_name="", **_):
        if event.endswith("backend_compile_duration"):
            names.append(fun_name)

    monkeypatch.setattr(program, "make_program", functools.cache(program.make_program.__wrapped__))
    jax.monitoring.register_event_duration_secs_listener(record_name)
    try:
        assert_results_match(run_uneven_sweep(), expected)
        assert sum("run_chunk" in name for name in names) == 1
        names.clear()
        run_uneven_sweep(episodes=30, keep_states=False)
        assert not names
    finally:
        jax.monitoring.unregister_event_duration_listener(record_name)
    assert list_widths(chunks) == [16]
    assert {step_limit for _, _, step_limit in chunks} == {256}


@pytest.mark.slow
def test_width_is_limited_by_compiled_memory(chunks, expected, monkeypatch):
    monkeypatch.setattr(memory, "get_free_bytes", lambda _: 10**6)
    monkeypatch.setattr(widths, "measure_batch_bytes", lambda *x: x[2] * 10**5)
    results = run_uneven_sweep()
    assert_results_match(results, expected)
    assert list_widths(chunks) == [8] and results.attrs["width"] == 8


@pytest.mark.slow
@pytest.mark.parametrize(
    "owner, name, call_index, error_type",
    [
        (widths, "measure_batch_bytes", 0, jax.errors.JaxRuntimeError),
        (program, "make_empty_slots", 0, ValueError),
        (Batch, "advance_runs", 4, jax.errors.JaxRuntimeError),
        (batch, "store_rows", 1, jax.errors.JaxRuntimeError),  # It fails on another thread.
    ],
)
def test_allocation_failure_halves_width_and_loses_no_run(
    chunks, expected, monkeypatch, owner, name, call_index, error_type
):
    fail_once(monkeypatch, owner, name, call_index, error_type(OUT_OF_MEMORY))
    with pytest.warns(UserWarning, match="width=16 ran out of memory; continuing with width=8"):
        results = run_uneven_sweep()
    assert_results_match(results, expected)
    assert chunks[-1][0] == results.attrs["width"] == 8


def test_allocation_failure_resumes_from_checkpoint(
    chunks, expected, step_counter, monkeypatch, tmp_path
):
    fail_once(monkeypatch, Batch, "advance_runs", 2, ValueError(OUT_OF_MEMORY))
    with pytest.warns(UserWarning, match="ran out of memory"):
        results = run_uneven_sweep(out=tmp_path, checkpoint_seconds=1e-9)
    assert_results_match(results, expected)
    assert step_counter.count == expected["total_steps"].sum()
    assert jaxac.load(tmp_path).attrs["width"] == 8


def test_allocation_failure_at_width_one_raises_memory_error(chunks, monkeypatch):
    def allocate_too_much(*_):
        with jax.default_device("cpu"):
            jnp.zeros(2**48, jnp.uint8).block_until_ready()

    monkeypatch.setattr(program, "make_empty_slots", allocate_too_much)
    with pytest.warns(UserWarning) as caught, pytest.raises(MemoryError, match="lower batch_size"):
        run_uneven_sweep(width=4)
    assert len(caught) == 2


def test_other_runtime_error_is_not_retried(chunks, monkeypatch):
    error = jax.errors.JaxRuntimeError("INTERNAL: CUDA_ERROR_ILLEGAL_ADDRESS")
    fail_once(monkeypatch, Batch, "advance_runs", 0, error)
    with pytest.raises(jax.errors.JaxRuntimeError, match="ILLEGAL_ADDRESS"):
        run_uneven_sweep()


@pytest.mark.slow
@pytest.mark.parametrize("width, expected_widths", [(None, [16, 8, 4]), (16, [16])])
def test_last_runs_move_to_narrower_batch_unless_width_is_explicit(
    chunks, expected, monkeypatch, width, expected_widths
):
    monkeypatch.setattr(costs, "COMPILE_SECONDS", 0)
    monkeypatch.setattr(widths, "round_up_width", lambda x: x + -x % 4)  # Fewer compilations.
    assert_results_match(run_uneven_sweep(width=width), expected)
    assert set(list_widths(chunks)) <= set(expected_widths) and chunks[-1][0] == expected_widths[-1]


@pytest.mark.slow
def test_kernel_engine_repacks_last_runs_at_same_width(chunks, expected, monkeypatch):
    monkeypatch.setattr(placement, "resolve_engine", lambda *_: "kernel")
    monkeypatch.setattr(program, "get_batch_driver", lambda *_: run_in_scans)
    monkeypatch.setattr(program, "make_program", functools.cache(program.make_program.__wrapped__))
    monkeypatch.setattr(costs, "REPACK_SECONDS", 0)
    monkeypatch.setattr(costs, "KERNEL_GROUP_SIZE", 6)
    assert_results_match(run_uneven_sweep(), expected)
    slot_lists = [slots for _, slots, _ in chunks]
    assert list_widths(chunks) == [16] and [0, 1, 2, 3] in slot_lists


@pytest.mark.slow
def test_compacted_sweep_resumes(chunks, expected, step_counter, monkeypatch, tmp_path):
    monkeypatch.setattr(costs, "COMPILE_SECONDS", 0)
    monkeypatch.setattr(widths, "round_up_width", lambda x: x + -x % 4)
    total = expected["total_steps"].sum().item()
    step_counter.limit = total - 5000
    with pytest.raises(KeyboardInterrupt):
        run_uneven_sweep(out=tmp_path, checkpoint_seconds=1e-9)
    assert chunks[-1][0] == 4
    step_counter.limit = np.inf
    assert_results_match(run_uneven_sweep(out=tmp_path), expected)
    assert step_counter.count == total


def test_only_finished_runs_are_transferred(chunks, monkeypatch):
    transferred, store_rows = [], batch.store_rows

    def record_and_store(curves, blocks, run_indices, *rows):
        transferred.extend(run_indices)
        store_rows(curves, blocks, run_indices, *rows)

    monkeypatch.setattr(batch, "store_rows", record_and_store)
    run_uneven_sweep(episodes=100)
    assert len(chunks) > 4 and sorted(transferred) == list(range(16))


@pytest.mark.parametrize("owner, name", [(batch, "store_rows"), (journal, "write_archive")])
def test_host_work_overlaps_next_chunk(chunks, expected, monkeypatch, tmp_path, owner, name):
    """The first call of the function returns only once a later chunk has started."""
    function, advance_runs = getattr(owner, name), Batch.advance_runs
    is_waiting, has_advanced = threading.Event(), threading.Event()

    def wait_and_call(*arguments):
        is_waiting.set()
        assert has_advanced.wait(timeout=20)
        function(*arguments)

    def signal_and_advance(self, step_limit):
        if chunks and is_waiting.wait(timeout=20):
            has_advanced.set()
        return advance_runs(self, step_limit)

    monkeypatch.setattr(owner, name, wait_and_call)
    monkeypatch.setattr(Batch, "advance_runs", signal_and_advance)
    assert_results_match(run_uneven_sweep(out=tmp_path, checkpoint_seconds=1e-9), expected)


@pytest.mark.slow
def test_failed_background_save_is_raised(chunks, expected, monkeypatch, tmp_path):
    fail_once(monkeypatch, journal, "write_archive", 0, OSError(errno.ENOSPC, "No space left"))
    with pytest.raises(OSError, match="No space left"):
        run_uneven_sweep(out=tmp_path, checkpoint_seconds=1e-9)
    assert_results_match(run_uneven_sweep(out=tmp_path), expected)


@pytest.mark.slow
def test_dry_run_reports_compiled_memory(chunks, monkeypatch, capsys):
    monkeypatch.setattr(memory, "count_program_bytes", lambda _: 7 * 10**6)
    run_uneven_sweep(dry_run=True)
    assert "device memory  7.00MB each" in capsys.readouterr().out


SHARDED_SCRIPT = """
import jax
jax.config.update("jax_num_cpu_devices", 3)
from tests.sweeps.execution.test_worker import *
from jaxac.sweeps.execution import gathering
with jax.default_device(jax.devices("cpu")[0]):
    expected = run_uneven_sweep()
devices.is_accelerator, devices.get_devices = lambda _: True, lambda: (*jax.devices("cpu"),)
devices.has_explicit_default = lambda: True
costs.COMPILE_SECONDS = costs.DEVICE_CHUNK_SECONDS = 0
costs.MAX_WIDTHS["xla"], gathering.MIN_BLOCK_BYTES = 4, 1
compact_slots = Batch.compact_slots
Batch.compact_slots = lambda self, width: (print("compacted"), compact_slots(self, width))
assert_results_match(run_uneven_sweep(out=sys.argv[1], checkpoint_seconds=1e-9), expected)
"""


@pytest.mark.slow
def test_three_devices_gather_and_compact_their_own_slots(tmp_path, pytestconfig, monkeypatch):
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    command = [sys.executable, "-c", SHARDED_SCRIPT, tmp_path]
    process = subprocess.run(command, cwd=pytestconfig.rootpath, capture_output=True, text=True)
    assert process.returncode == 0 and "compacted" in process.stdout, process.stderr
