"""Several devices, and several processes on loopback."""

import os
import socket
import subprocess
import sys
import time

import jax
import numpy as np
import pytest
import xarray as xr

import jaxac
from experiments.benchmarks import survival
from jaxac import agents, envs

SWEEP = """jaxac.sweep(
    {"greedy": agents.SEGAC(), "gaussian": agents.STAC()}, envs.PuddleWorld(),
    {"epsilon": [0, 0.5]}, seeds=67, steps=60_000,
    progress=False, **{"checkpoint_seconds": 0.1} | options
)"""
SCRIPT = f"""
import sys, jax, jaxac
from jaxac import agents, envs
results_path, device_count, port, process_count, index, options = sys.argv[1:]
jax.config.update("jax_num_cpu_devices", int(device_count))
if int(process_count) > 1:
    address = f"127.0.0.1:{{port}}"
    jax.distributed.initialize(
        address, int(process_count), int(index), coordinator_bind_address=address
    )
from jaxac.backend import devices
devices.count_cores = lambda: 1  # The sweep must last until it is killed, on any machine.
from jaxac.sweeps.execution.batch import Batch
advance_runs = Batch.advance_runs
def mark_and_advance(*args):
    open(results_path + ".started", "w").close()
    return advance_runs(*args)
Batch.advance_runs = mark_and_advance
options = eval(options)
{SWEEP}.to_netcdf(results_path, engine="h5netcdf")
"""
pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def expected():
    with jax.default_device("cpu"):
        return eval(SWEEP, {"jaxac": jaxac, "agents": agents, "envs": envs, "options": {}})


@pytest.fixture
def launch_processes(tmp_path):
    processes = []

    def start_processes(process_count, device_count=1, **options):
        with socket.create_server(("127.0.0.1", 0)) as server:
            port = server.getsockname()[1]
        for i in range(process_count):
            arguments = map(
                str, (tmp_path / f"{i}.nc", device_count, port, process_count, i, options)
            )
            command = [sys.executable, "-c", SCRIPT, *arguments]
            env = os.environ | {"JAX_PLATFORMS": "cpu"}
            processes.append(subprocess.Popen(command, env=env, stderr=subprocess.PIPE, text=True))
        return processes[-process_count:]

    yield start_processes
    for process in processes:
        process.kill()


def assert_results_match(actual, expected, device_count):
    """Sharding compiles another program, whose rounding may change a few runs' trajectories."""
    if device_count == 1:
        xr.testing.assert_equal(actual, expected)
    else:
        xr.testing.assert_allclose(actual.isel(step=0), expected.isel(step=0), rtol=1e-4)
        assert (actual["episode_return"] == expected["episode_return"]).all("step").mean() > 0.9


def assert_processes_succeed(processes, results_directory, expected, device_count):
    for i, process in enumerate(processes):
        stderr = process.communicate(timeout=240)[1]
        assert process.returncode == 0, stderr
        assert_results_match(jaxac.load(results_directory / f"{i}.nc"), expected, device_count)


def test_three_devices_match_one_device(tmp_path, launch_processes, expected):
    assert_processes_succeed(launch_processes(1, device_count=3), tmp_path, expected, 3)


@pytest.mark.parametrize("process_count, device_count", [(1, 2), (2, 1)])
def test_two_processes_resume_after_one_is_killed(
    tmp_path, launch_processes, expected, process_count, device_count
):
    output_directory = tmp_path / "out"
    first, second = launch_processes(2, out=str(output_directory))
    while not any(path.stat().st_size for path in output_directory.glob("journal/*.log")):
        assert first.poll() is None, first.stderr.read()
        time.sleep(0.02)
    second.kill()
    time.sleep(0.5)
    first.kill()  # As a job scheduler would, after one process has exited.
    first.wait()
    assert 0 < survival.load_partial_results(output_directory)["finished"].sum() < 3 * 67

    assert_processes_succeed(
        launch_processes(process_count, device_count, out=str(output_directory)),
        tmp_path,
        expected,
        device_count,
    )
    assert_results_match(jaxac.load(output_directory), expected, device_count)


def test_every_process_raises_for_incompatible_directory(tmp_path, launch_processes):
    jaxac.sweep(agents.SEGAC(), envs.PuddleWorld(), seeds=1, episodes=5, out=tmp_path / "out")
    for process in launch_processes(2, out=str(tmp_path / "out")):
        assert "holds a different sweep" in process.communicate(timeout=240)[1]


@pytest.mark.parametrize("process_count", [1, 2])
def test_sigterm_to_one_process_saves_and_stops_all(tmp_path, launch_processes, process_count):
    output_directory = tmp_path / "out"
    processes = launch_processes(process_count, out=str(output_directory), checkpoint_seconds=999)
    while len(list(tmp_path.glob("*.started"))) < process_count:
        assert processes[0].poll() is None, processes[0].stderr.read()
        time.sleep(0.02)
    processes[-1].terminate()
    assert [process.wait(timeout=240) for process in processes] == [143] * process_count
    step_counts = [np.load(x)["total_steps"] for x in output_directory.glob("journal/*.state")]
    assert len(step_counts) == process_count and all(x.max() > 0 for x in step_counts)
