import functools
import math
import os
import subprocess
import time
from pathlib import Path

import pytest
from click.testing import CliRunner

from experiments.benchmarks import accelerator, gpu_timings, gpu_workloads, launch_counts
from experiments.benchmarks.processes import WorkloadError, run_workloads
from experiments.benchmarks.sections import Row, Section, Target
from experiments.zhang2016 import rows

BENCHMARKS_DIRECTORY = Path(accelerator.__file__).parent


def test_rows_show_outcomes_and_failure_hides_no_later_row(capsys):
    targets = [Target("rate", ">=", 2, "peer"), Target("rate", "<=", 25)]
    section_rows = [Row("peer", None), Row("broken", None), Row("ours", None, targets)]
    section_rows.append(Row("other", None, [Target("rate", ">=", 1, "broken")]))
    results = iter([{"rate": 10.0}, WorkloadError("no memory"), {"rate": 30.0}, {"rate": 1.0}, {}])
    assert Section("Title", ["rate"], section_rows).print_rows(results) == ["broken"]
    assert list(results) == [{}]  # That result belongs to the next section.
    output = capsys.readouterr().out
    assert "FAILED: no memory" in output
    assert "rate relative to peer: 3, target >= 2, met" in output
    assert "rate: 30, target <= 25, MISSED" in output
    assert "rate relative to broken: not known" in output


@pytest.mark.slow
def test_workers_report_errors_crashes_and_timeouts_separately():
    workloads = [
        functools.partial(math.sqrt, -1),
        functools.partial(os._exit, 3),
        functools.partial(functools.partial, time.sleep, 600),
        functools.partial(functools.partial, dict, rate=5),
    ]
    error, crash, timeout, figures = run_workloads(workloads, process_count=3, timeout=5)
    assert "ValueError" in str(error) and "status 3 during compilation" in str(crash)
    assert "the measurement exceeded the timeout" in str(timeout)
    assert figures["rate"] == 5 and figures["compile s"] >= 0


def test_whole_grid_has_the_published_size_and_sample_has_both_critics():
    samples = gpu_workloads.sample_grid(row_count=8, fraction=1)
    assert len(samples) == 32 and sum(map(len, samples.values())) == 2 * 12_320
    strata = {(task, name[:3] == "RLS") for task, name in gpu_workloads.sample_grid(1, 0.25)}
    assert len(strata) == 4


def test_without_gpu_nothing_is_timed(monkeypatch):
    monkeypatch.setattr(accelerator.jax, "default_backend", lambda: "cpu")
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    result = CliRunner().invoke(accelerator.main, ["tests", "segac"], catch_exceptions=False)
    assert result.exit_code == 0 and "nothing was timed" in result.output
    assert "steps/s" not in result.output


def test_selected_test_files_exist():
    paths = [accelerator.TESTS_DIRECTORY / x.partition("::")[0] for x in accelerator.TEST_PATHS]
    assert [path for path in paths if not path.exists()] == []


@pytest.mark.slow
def test_cuda_peer_matches_c_loop(tmp_path):
    """With one random stream and low rates, rounding changes no action's sign."""
    agent = rows.make_agent("puddle-world", "SEGAC-D-R").replace(critic_lr=0.01)
    source, program = BENCHMARKS_DIRECTORY / "loop.c", tmp_path / "loop"
    subprocess.run(["cc", "-O2", "-DPUDDLE=1", "-DRLS=0", source, "-o", program, "-lm"], check=True)
    command = [program, "1", "10", *map(str, (agent.actor_lr, agent.critic_lr, agent.forgetting))]
    _, steps, score = map(float, subprocess.check_output(command, input=b"0").split())
    figures = gpu_workloads.prepare_cuda_peer(agent, 1, 10, is_emulated=True)()
    assert figures["steps"] == steps < 10_000
    assert figures["return"] == pytest.approx(score, rel=1e-4)


@pytest.mark.slow
def test_failed_row_sets_exit_status_after_other_sections_print(monkeypatch):
    broken = Section("Broken", ["rate"], [Row("square root", functools.partial(math.sqrt, -1))])
    monkeypatch.setitem(gpu_timings.SECTIONS, "segac", lambda sizes: broken)
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    result = CliRunner().invoke(accelerator.main, ["--small", "segac", "rlsegac"])
    assert result.exit_code == 1 and "failed: square root\n" in result.output
    (row,) = (line.split() for line in result.output.splitlines() if line.startswith("sweep"))
    sizes = gpu_timings.SMALL_SIZES
    assert float(row[2]) == sizes.rls_runs * sizes.rls_steps
    assert "steps/s relative to the bandwidth bound" in result.output


@pytest.mark.slow
def test_grid_and_vmapped_train_count_the_steps_of_their_runs():
    task, algorithm = "puddle-world", "SEGAC-D-R"
    samples = {(task, algorithm): [{"actor_lr": 0.005}]}
    grid_figures = gpu_workloads.prepare_grid(samples, seeds=2, episodes=1)()
    arguments = rows.make_agent(task, algorithm), rows.TASKS[task]
    train_figures = gpu_workloads.prepare_vmapped_train(*arguments, run_count=2, episodes=1)()
    assert 2 * 29 <= grid_figures["steps"] == train_figures["steps"] <= 2000


@pytest.mark.slow
def test_step_loop_is_found_in_the_sweep_program():
    figures = launch_counts.count_jaxac("RLSEGAC", "cpu")()
    assert figures["scan steps"] % 32 == 0 and figures["reads of P in a step"] >= 1
