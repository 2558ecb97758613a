"""The choice of devices and widths, with a mock GPU."""

import dataclasses
from collections import namedtuple

import jax
import numpy as np
import pytest

import jaxac
from jaxac import agents, envs
from jaxac.backend import devices
from jaxac.sweeps.execution import placement
from jaxac.sweeps.execution.placement import SavedPlacement, choose_placement
from jaxac.sweeps.planning.groups import Group
from jaxac.training.budget import make_budget
from jaxac.training.state import Setup
from tests.sweeps.helpers import AGENT, ENV

SETUP = Setup(agent=AGENT, env=ENV)


class MockGPU(namedtuple("MockGPU", "platform device_kind", defaults=["gpu", "H100"])):
    def memory_stats(self):
        return {"bytes_limit": 6 * 10**10, "bytes_in_use": 0}


@pytest.fixture(autouse=True)
def mock_gpu(monkeypatch):
    monkeypatch.setattr(devices, "get_devices", lambda: (MockGPU(),))
    monkeypatch.setattr(devices, "count_cores", lambda: 16)
    monkeypatch.setattr(placement, "resolve_engine", lambda x, *_: x.replace("auto", "xla"))


def place_runs(*run_counts, setup=SETUP, width=None, engine="auto", saved=None):
    budget = make_budget(60, episodes=13)
    groups = [Group({0: setup}, np.arange(count), budget) for count in run_counts]
    return choose_placement(groups, sum(run_counts), width, engine, saved)


def get_device_kind(*run_counts, **options):
    return place_runs(*run_counts, **options).attrs["device"]


def test_device_depends_on_run_count_core_count_and_step_cost(monkeypatch):
    assert [get_device_kind(count) for count in (30, 100_000)] == ["cpu", "H100"]
    setup = Setup(agent=agents.TD3(hidden=(64, 64), buffer_size=1000), env=envs.Pendulum())
    assert get_device_kind(64, setup=setup) == "H100"
    assert get_device_kind(500) == "cpu"
    monkeypatch.setattr(devices, "count_cores", lambda: 1)
    assert get_device_kind(500) == "H100"


def test_explicit_request_keeps_small_sweep_on_accelerator():
    assert get_device_kind(30, width=30) == "H100"
    assert get_device_kind(30, engine="xla") == get_device_kind(30, engine="kernel") == "H100"
    with jax.default_device(jax.devices()[0]):
        assert get_device_kind(30) == "H100"


def test_small_sweep_stays_on_accelerator_without_cpu_backend(monkeypatch):
    def list_no_devices(backend):
        raise RuntimeError(f"Unknown backend {backend}. Available backends are ['cuda']")

    monkeypatch.setattr(jax, "local_devices", list_no_devices)
    assert get_device_kind(30) == "H100"


def test_small_sweep_stays_on_accelerator_with_several_processes(monkeypatch):
    monkeypatch.setattr(jax, "process_count", lambda: 2)
    assert place_runs(30).attrs == {"device": "H100", "width": 15, "engine": "xla"}


def test_step_that_calls_foreign_function_stays_on_accelerator():
    class ForeignEnv(envs.PuddleWorld):
        def step(self, key, state, action):
            action = jax.ffi.ffi_call("gpu_function", jax.typeof(action))(action)
            return super().step(key, state, action)

    assert get_device_kind(3, setup=dataclasses.replace(SETUP, env=ForeignEnv())) == "H100"


def test_resumed_sweep_stays_where_it_ran():
    assert place_runs(30, saved=SavedPlacement("H100", "kernel", 7, 30)).attrs == {
        "device": "H100",
        "width": 7,
        "engine": "kernel",
    }
    resumed = place_runs(100_000, saved=SavedPlacement("cpu", "xla", 2, 100_000))
    assert (resumed.attrs["device"], resumed.width) == (
        "cpu",
        2,
    ) and "saved there" in resumed.notice
    assert get_device_kind(100_000, saved=SavedPlacement("cpu", "xla", 1, 30)) == "H100"


def test_each_group_has_its_own_width_also_when_resumed():
    for saved in None, SavedPlacement("H100", "xla", 26_624, 0):
        assert list(place_runs(100_000, 1000, saved=saved).widths.values()) == [26_624, 1024]
    assert place_runs(100_000, engine="kernel").width == 106_496


def test_sweep_on_host_says_so(capsys, tmp_path):
    options = {"seeds": 3, "episodes": 13}
    jaxac.sweep(AGENT, ENV, **options, dry_run=True)
    assert "runs on the CPU, since it is too small" in capsys.readouterr().out
    results = jaxac.sweep(AGENT, ENV, **options, out=tmp_path)
    assert capsys.readouterr().err.count("To use the H100, pass width or engine.\n") == 1
    assert (results.attrs["device"], results.attrs["width"]) == ("cpu", 1)
    assert SavedPlacement.from_header(jaxac.load(tmp_path)) == ("cpu", "xla", 1, 3)
    jaxac.sweep(AGENT, ENV, **options, progress=False)
    assert not capsys.readouterr().err


def test_gymnasium_runs_take_a_process_for_each_core_or_slot():
    env = envs.make("gymnasium:Pendulum-v1")
    small, large = (
        place_runs(40, setup=Setup(agent=agent, env=env))
        for agent in (AGENT, agents.TD3(hidden=(1024, 1024), buffer_size=1000))
    )
    assert (small.attrs["device"], small.width, small.is_vectorized) == ("cpu", 1, False)
    assert (large.attrs["device"], large.worker_count, large.is_vectorized) == ("H100", 1, True)
    assert small.worker_count == large.width > 1
