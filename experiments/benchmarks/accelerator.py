"""Prints the GPU compiler's counts. On a GPU, also runs the device's tests and times the targets.

SECTIONS selects some of these, in place of all. A row that fails makes the exit status 1, and a
missed target does not.
"""

import importlib.util
import logging
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import click
import jax

from experiments.benchmarks import gpu_timings, launch_counts
from experiments.benchmarks.processes import run_workloads
from jaxac.backend.devices import count_cores

SECTION_NAMES = "tests", "counts", *gpu_timings.SECTIONS
TEST_PATHS = [
    "training/test_engines.py",
    "training/test_drivers.py",
    "training/test_periodic_fits.py",
    "sweeps/test_sweep.py::test_each_cell_equals_train",
    "training/test_scans.py",
    "agents/linear/test_deferral.py",
    *(
        f"sweeps/execution/test_{name}.py"
        for name in ("program", "worker", "gathering", "placement")
    ),
    "backend",
    "test_critics.py",
    "test_features.py",
    "test_fitting.py",
    "test_replay.py",
]
TESTS_DIRECTORY = Path(__file__).parents[2] / "tests"
WHOLE_GRID_TIMEOUT = 24 * 3600


def run_tests(process_count: int, timeout: float) -> bool:
    """Runs the tests in `TEST_PATHS` on the default device. Returns whether all passed."""
    # The tests' tolerances are for float32 products, which a GPU by default rounds to TF32.
    environment = os.environ | {"JAX_DEFAULT_MATMUL_PRECISION": "highest"}
    command = [sys.executable, "-m", "pytest", "--quiet", "--tb=short", "--durations=5"]
    command += [f"--numprocesses={process_count}", "--dist=worksteal"]
    command += [f"--ignore={TESTS_DIRECTORY / 'backend/cpu'}"]
    paths = [TESTS_DIRECTORY / path for path in TEST_PATHS]
    # timeout(1) interrupts pytest, which then reports the tests that did finish.
    command = ["timeout", "--signal=INT", "--kill-after=20", str(timeout), *command, *paths]
    return subprocess.run(command, env=environment).returncode == 0


def choose_compiler_target(has_gpu: bool) -> tuple[str, str]:
    """Returns the platform that the counts are for, and its description."""
    if has_gpu:
        return "gpu", jax.devices()[0].device_kind
    if not importlib.util.find_spec("jax_cuda13_plugin"):
        raise click.UsageError('the counts require jax[cuda13], which "make accelerator" installs')
    return "h100", "an H100, without autotuning"


@click.command(help=__doc__)
@click.argument("sections", nargs=-1, type=click.Choice(SECTION_NAMES))
@click.option("--small", is_flag=True, help="Check the script at tiny sizes, on a CPU too.")
@click.option("--whole-grid", is_flag=True, help="Time the paper's whole grid, with no timeout.")
@click.option(
    "--rejax-path",
    type=click.Path(exists=True, file_okay=False, resolve_path=True),
    help="A directory with rejax and its dependencies, if they are not installed.",
)
@click.option(
    "--jobs",
    type=click.IntRange(1),
    help="How many rows compile at once.  [default: 3 for each core]",
)
@click.option(
    "--timeout",
    type=click.FloatRange(0, min_open=True),
    help="Seconds for the tests, for compiling and for each row.  [default: 400 on a GPU, or 1800]",
)
def main(
    sections: tuple[str, ...],
    small: bool,
    whole_grid: bool,
    rejax_path: str | None,
    jobs: int | None,
    timeout: float | None,
) -> None:
    start_time, names = time.perf_counter(), sections or SECTION_NAMES
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # Many processes share the GPU.
    if rejax_path:
        sys.path.append(rejax_path)  # The workers inherit it.
    if not shutil.which("nvidia-smi"):  # Without a driver, the CUDA plugin logs a traceback.
        logging.getLogger("jax._src.xla_bridge").setLevel(logging.CRITICAL)
    has_gpu = jax.default_backend() == "gpu"
    timeout = timeout or (400 if has_gpu else 1800)
    print(f"JAX {jax.__version__} on {jax.devices()[0].device_kind}, with {count_cores()} cores")
    if small:
        print("--small checks the script. Its figures and outcomes say nothing about the targets.")

    selected = []
    if "counts" in names:
        selected.append(launch_counts.make_section(*choose_compiler_target(has_gpu)))
    failures = []
    if has_gpu or small:
        sizes = gpu_timings.SMALL_SIZES if small else gpu_timings.Sizes()
        sizes = sizes._replace(emulates_cuda=not has_gpu)
        if whole_grid:
            sizes = sizes._replace(grid_rows=8, grid_fraction=1)
        selected += [make(sizes) for name, make in gpu_timings.SECTIONS.items() if name in names]
        sys.stdout.flush()
        if "tests" in names and not run_tests(min(jobs or count_cores(), count_cores()), timeout):
            failures.append("tests")

    workloads = [row.workload for section in selected for row in section.rows]
    print(f"Compiling {len(workloads)} rows.", flush=True)
    timeout = WHOLE_GRID_TIMEOUT if whole_grid else timeout
    results = run_workloads(workloads, jobs or 3 * count_cores(), timeout)
    for section in selected:
        failures += section.print_rows(results)
    if not (has_gpu or small):
        print("\nJAX found no GPU, so nothing was timed and the device's tests did not run.")
    print(f"\nFinished in {time.perf_counter() - start_time:.0f} s.")
    if failures:
        raise click.ClickException(f"failed: {'; '.join(failures)}")


if __name__ == "__main__":
    main()
