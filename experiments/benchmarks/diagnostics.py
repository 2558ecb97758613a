"""Times `sweep` on one core with each agent's diagnostics, and with none at all."""

import os
import time
from collections.abc import Callable
from typing import Any
from unittest import mock

import click
import numpy as np
import pandas as pd

import jaxac
from experiments.script import print_table
from jaxac import agents, envs

WORKLOADS: dict[str, tuple[jaxac.Env, dict[str, int]]] = {
    "SEGAC": (envs.MountainCar(), {"seeds": 8, "steps": 200_000}),
    "SEGAC, by episode": (envs.PuddleWorld(), {"seeds": 100, "episodes": 300}),
    "RLSEGAC": (envs.MountainCar(), {"seeds": 1, "steps": 50_000}),
    "TD3": (envs.Pendulum(), {"seeds": 1, "steps": 2000}),
    "SAC": (envs.Pendulum(), {"seeds": 1, "steps": 1500}),
    "DENFAC": (envs.Pendulum(), {"seeds": 1, "steps": 1000}),
    "CACLA": (envs.Pendulum(), {"seeds": 1, "steps": 50_000}),
    "NFAC": (envs.Pendulum(), {"seeds": 1, "steps": 10_000}),
}


def compile_sweeps(name: str) -> list[Callable[[], Any]]:
    """Returns the sweep with diagnostics, and one from which the compiler has removed them all."""
    env, options = WORKLOADS[name]
    family = getattr(agents, name.partition(",")[0])
    # Another class gets another trace. The module keeps it on the built-in agents' code paths.
    twin = type(family.__name__, (family,), {"__module__": family.__module__})
    calls = [
        lambda cls=cls: jaxac.sweep(cls(), env, progress=False, **options) for cls in (family, twin)
    ]
    assert "critic_loss" in calls[0]()
    with mock.patch("jaxac.training.step.select_diagnostics", return_value={}):
        assert len(calls[1]()) == 4  # The two episode curves, `diverged` and `total_steps`.
    return calls


def measure_step_time(run_sweep: Callable[[], Any]) -> float:
    """Returns the CPU time of a step, in nanoseconds."""
    start_time = time.process_time_ns()
    results = run_sweep()
    return (time.process_time_ns() - start_time) / int(results["total_steps"].sum())


def measure_cost(name: str, round_count: int) -> dict[str, float]:
    calls = compile_sweeps(name)
    times = np.empty((round_count, 2))
    for index, row in enumerate(times):
        for column in (0, 1) if index % 2 else (1, 0):
            row[column] = measure_step_time(calls[column])
    low, median, high = 100 * np.quantile(times[:, 0] / times[:, 1] - 1, [0.25, 0.5, 0.75])
    figures = dict(zip(["with, ns", "without, ns"], np.median(times, 0), strict=True))
    return figures | {"cost, %": median, "first quartile": low, "third quartile": high}


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice(list(WORKLOADS)))
@click.option("--rounds", default=15, show_default=True)
def main(names: tuple[str, ...], rounds: int) -> None:
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    rows = {name: measure_cost(name, rounds) for name in names or list(WORKLOADS)[:6]}
    print_table("The cost of the default diagnostics", pd.DataFrame(rows).T)


if __name__ == "__main__":
    main()
