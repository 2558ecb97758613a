"""Times CLI commands end to end, and the statistics and plots on large results."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

import jaxac
from experiments.benchmarks.timing import time_call, time_repeated_calls
from experiments.script import print_table
from jaxac import agents, analysis, envs

COMMANDS = [
    "--help",
    "list segac",
    "sweep segac puddle-world discount=1 actor_lr=0.001,0.005 epsilon=0.01,1"
    " --seeds 30 --episodes 100",
    "sweep td3 pendulum --seeds 2 --steps 2000",
]


def time_commands() -> pd.DataFrame:
    def time_command(arguments: str) -> dict[str, float]:
        command = [sys.executable, "-m", "jaxac", *arguments.split()]
        with tempfile.TemporaryDirectory() as cache_directory:
            env = os.environ | {"XDG_CACHE_HOME": cache_directory}
            warm_seconds, cold_overhead = time_repeated_calls(
                lambda: subprocess.run(command, env=env, check=True, capture_output=True)
            )
        return {"first time": warm_seconds + cold_overhead, "later": warm_seconds}

    return pd.DataFrame(
        {f"jaxac {arguments[:24]}": time_command(arguments) for arguments in COMMANDS}
    ).T


def time_analysis(axis_length: int, seed_count: int) -> dict[str, float]:
    """Times each analysis function on a square grid of settings, with 100 episodes per run."""
    grid = dict.fromkeys(["actor_lr", "critic_lr"], np.geomspace(1e-4, 0.1, axis_length))
    env = envs.PuddleWorld(max_steps=3)
    results = jaxac.sweep(
        agents.SEGAC.make_undiscounted(), env, grid, seeds=seed_count, episodes=100, progress=False
    )

    def make_renderer(plot: Callable, *axes: str) -> Callable[[xr.Dataset], Any]:
        return lambda x: plot(x, *axes, ax=Figure().subplots()).figure.savefig(os.devnull)

    calls = {
        "summary": analysis.summary,
        "best": analysis.best,
        "interquartile_means": analysis.interquartile_means,
        "probability_of_improvement": lambda x: analysis.probability_of_improvement(x, x),
        "learning_curves": make_renderer(analysis.learning_curves),
        "heat_map": make_renderer(analysis.heat_map, *grid),
    }
    return {name: time_call(lambda call=call: call(results)) for name, call in calls.items()}


def main() -> None:
    print_table("The command line, seconds", time_commands())
    sizes = {f"{n * n:,} settings of {k:,} seeds": (n, k) for n, k in ((100, 30), (2, 30_000))}
    print_table(
        "Statistics, seconds", pd.DataFrame({k: time_analysis(*v) for k, v in sizes.items()})
    )


if __name__ == "__main__":
    main()
