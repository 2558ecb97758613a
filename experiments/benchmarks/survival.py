"""Kills a checkpointing sweep at random times, and checks that no result is lost or changed."""

import itertools
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
import warnings
from collections import Counter
from pathlib import Path

import click
import xarray as xr

import jaxac
from jaxac import agents, envs

CHILD_SCRIPT = """
import sys, jaxac.sweeps, experiments.benchmarks.survival as survival
print(flush=True)
survival.run_sweep(sys.argv[1])
"""


def run_sweep(out: str | None) -> xr.Dataset:
    """Runs a sweep of a few seconds, with short runs and runs that span many checkpoints."""
    named_agents = {"short": agents.SEGAC(), "long": agents.RLSEGAC()}
    options = {"steps": 150_000, "out": out, "checkpoint_seconds": 0.1, "progress": False}
    return jaxac.sweep(
        named_agents, envs.MountainCar(), {"critic_lr": [0.01, 0.05, 9]}, seeds=6, **options
    )


def load_partial_results(output_directory: Path) -> xr.Dataset:
    """Loads a possibly unfinished sweep, always with a `finished` variable."""
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        results = jaxac.load(output_directory)
    return results.assign(finished=results.get("finished", xr.ones_like(results["diverged"])))


def run_kill_test(root: Path, kills: int) -> Counter[str]:
    start_time, expected = time.monotonic(), run_sweep(None)
    duration, rng, counts = time.monotonic() - start_time, random.Random(0), Counter[str]()
    cache_variables = {
        "JAX_COMPILATION_CACHE_DIR": str(root),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    was_finished = xr.zeros_like(expected["diverged"])
    signals = itertools.cycle([signal.SIGKILL, signal.SIGTERM, signal.SIGKILL, signal.SIGINT])
    while counts["kills"] < kills:
        output_directory = root / str(counts["sweeps completed"])
        command, env = (
            [sys.executable, "-c", CHILD_SCRIPT, output_directory],
            os.environ | cache_variables,
        )
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        with subprocess.Popen(command, env=env, cwd=Path(__file__).parents[2], **pipes) as child:
            child.stdout.readline()  # Wait until the child has finished its imports.
            try:
                stderr = child.communicate(timeout=rng.uniform(0, 0.6 * duration))[1]
                assert child.returncode == 0, stderr.decode()
            except subprocess.TimeoutExpired:
                child.send_signal(sent_signal := next(signals))
                child.communicate()
                counts.update(["kills", sent_signal.name])
        if not (output_directory / "results.nc").exists():
            assert not was_finished.any()
            continue
        actual = load_partial_results(output_directory)
        assert (actual["finished"] >= was_finished).all(), "a finished run was lost"
        was_finished = actual["finished"]
        xr.testing.assert_equal(
            actual.drop_vars("finished").where(was_finished), expected.where(was_finished)
        )
        counts["paused states seen"] += any(output_directory.glob("journal/*.state"))
        if child.returncode == 0:
            assert was_finished.all()
            counts["sweeps completed"], was_finished = (
                counts["sweeps completed"] + 1,
                xr.zeros_like(was_finished),
            )
    xr.testing.assert_identical(run_sweep(str(root / str(counts["sweeps completed"]))), expected)
    return counts


@click.command(help=__doc__)
@click.option("--kills", default=100, show_default=True)
def main(kills: int) -> None:
    with tempfile.TemporaryDirectory() as root:
        print(f"Nothing was lost or changed: {dict(run_kill_test(Path(root), kills))}")


if __name__ == "__main__":
    main()
