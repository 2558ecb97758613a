"""The `engine` keyword, with XLA's driver substituted for the kernel's."""

import functools
import shutil

import jax
import pytest
import xarray as xr
from click.testing import CliRunner

import jaxac
from jaxac import cli
from jaxac.sweeps.execution import placement, program
from jaxac.training.drivers import run_in_scans
from tests.probes import Counter, DiagnosticAgent, Recorder
from tests.sweeps.helpers import run_sweep
from tests.sweeps.storage.test_format_1 import DATA_DIRECTORY, run_stored_sweep

make_program = functools.cache(program.make_program.__wrapped__)
run_probe_sweep = functools.partial(run_sweep, DiagnosticAgent(), Counter(), seeds=3, episodes=4)


@pytest.fixture(autouse=True)
def driver_requests(monkeypatch):
    """The kernel accepts `DiagnosticAgent` alone, and "auto" is "xla"."""
    requests = []

    def resolve_engine(requested, device, setup, budget):
        if requested == "kernel" and not isinstance(setup.agent, DiagnosticAgent):
            raise ValueError(f"engine='kernel' cannot run {type(setup.agent).__name__}")
        return "kernel" if requested == "kernel" else "xla"

    def get_batch_driver(engine, platform):
        requests.append((engine, platform))
        return run_in_scans

    monkeypatch.setattr(placement, "resolve_engine", resolve_engine)
    monkeypatch.setattr(program, "get_batch_driver", get_batch_driver)
    # A cache of its own keeps the substitute's programs from other tests, and theirs from these.
    monkeypatch.setattr(program, "make_program", make_program)
    with jax.default_device("cpu"):
        yield requests


@pytest.mark.slow
def test_kernel_is_vectorized_with_one_worker_on_cpu(driver_requests, capsys):
    make_program.cache_clear()
    results, expected = run_probe_sweep(engine="kernel"), run_probe_sweep()
    assert driver_requests == [("kernel", "cpu")]
    assert (results.attrs["engine"], results.attrs["width"]) == ("kernel", 3)
    assert (expected.attrs["engine"], expected.attrs["width"]) == ("xla", 1)
    xr.testing.assert_allclose(results, expected)
    run_probe_sweep(engine="kernel", dry_run=True)
    output = capsys.readouterr().out
    assert "workers: 1; width: 3" in output and "engine         kernel" in output


@pytest.mark.slow
def test_resumed_sweep_keeps_its_engine_and_lists_each_once(tmp_path):
    requests = ["kernel", "auto", "xla", "auto", "kernel"]
    recorded = [
        run_probe_sweep(seeds=3 + i, engine=engine, out=tmp_path).attrs["engine"]
        for i, engine in enumerate(requests)
    ]
    assert recorded == ["kernel", "kernel", "kernel; xla", "kernel; xla", "xla; kernel"]
    assert jaxac.load(tmp_path).attrs["engine"] == "xla; kernel"


@pytest.mark.slow
def test_added_agent_uses_xla_if_saved_kernel_rejects_it(tmp_path):
    options = {"seeds": 3, "episodes": 4, "out": tmp_path}
    named_agents = {"first": DiagnosticAgent()}
    run_sweep(named_agents, Counter(), engine="kernel", **options)
    results = run_sweep(named_agents | {"second": Recorder()}, Counter(), **options)
    assert results.attrs["engine"] == "xla; kernel"


def test_directory_without_engine_attribute_records_xla_when_resumed(tmp_path):
    output_directory = shutil.copytree(DATA_DIRECTORY / "paused-steps", tmp_path / "copy")
    assert run_stored_sweep("steps", output_directory, ["linear"]).attrs["engine"] == "xla"


def test_invalid_engine_is_rejected_before_any_write(tmp_path):
    with pytest.raises(ValueError, match="engine must be 'auto' or 'xla' or 'kernel', not 'gpu'"):
        run_probe_sweep(engine="gpu", out=tmp_path / "out")
    with pytest.raises(ValueError, match="cannot run Recorder"):
        run_sweep(Recorder(), Counter(), seeds=1, steps=3, engine="kernel", out=tmp_path / "out")
    assert not any(tmp_path.iterdir())


def test_command_line_passes_engine():
    arguments = "sweep segac puddle-world --episodes 1 --engine kernel"
    result = CliRunner().invoke(cli.main, arguments)
    assert result.exit_code == 2 and "cannot run SEGAC" in result.output
