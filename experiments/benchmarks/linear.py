"""Benchmarks the linear agents against the same algorithm in C, and against MushroomRL."""

import subprocess
import tempfile
from pathlib import Path

import click
import pandas as pd

from experiments.benchmarks import peers
from experiments.benchmarks.runner import (
    Command,
    make_jaxac_command,
    make_pinned_command,
    make_script_command,
    run_benchmark,
)
from experiments.script import print_table
from experiments.zhang2016 import rows
from jaxac import agents

COMPILER_FLAGS = ["-O3", "-march=native", "-mprefer-vector-width=512", "-ffast-math"]
BUDGET = {"episodes": 100}


def build_c_command(
    task: str, hyperparameters: dict[str, float], run_count: int, build_directory: str
) -> Command:
    """Compiles loop.c and returns its command. Without a `critic_lr`, it uses the RLS critic."""
    defines = [
        f"-DPUDDLE={task == 'puddle-world':d}",
        f"-DRLS={'critic_lr' not in hyperparameters:d}",
    ]
    source, program = Path(__file__).with_name("loop.c"), f"{build_directory}/loop"
    subprocess.run(["cc", *COMPILER_FLAGS, *defines, source, "-o", program, "-lm"], check=True)
    values = (
        hyperparameters["actor_lr"],
        hyperparameters.get("critic_lr", 0),
        hyperparameters["forgetting"],
    )
    return make_pinned_command(1, program, run_count, BUDGET["episodes"], *values)


def benchmark_against_c(name: str, task: str, run_count: int, rounds: int) -> pd.DataFrame:
    published = vars(rows.make_agent(task, f"{name}-D-R"))
    hyperparameters = {"discount": 1} | {
        k: published[k] for k in ("actor_lr", "critic_lr", "forgetting") if k in published
    }
    workload = {"settings": hyperparameters, "budget": BUDGET, "runs": run_count}
    with tempfile.TemporaryDirectory() as build_directory:
        implementations = {
            "C": build_c_command(task, hyperparameters, run_count, build_directory),
            "sweep": make_jaxac_command(name, task, sweep=True, **workload),
            "sweep, two cores": make_jaxac_command(name, task, sweep=True, cores=2, **workload),
            "train": make_jaxac_command(name, task, **workload),
        }
        return run_benchmark(implementations, rounds)


def benchmark_against_mushroom(rounds: int) -> pd.DataFrame:
    hyperparameters = {
        k: getattr(agents.RAC.make_undiscounted(), k)
        for k in ("actor_lr", "critic_lr", "trace_decay")
    }
    settings = hyperparameters | {"discount": 1, "std": 1}
    implementations = {
        "MushroomRL": make_script_command(
            peers.install_mushroom(), "mushroom_peer", **hyperparameters, **BUDGET
        ),
        "train": make_jaxac_command("RAC", "mountain-car", settings=settings, budget=BUDGET),
    }
    return run_benchmark(implementations, rounds)


@click.command(help=__doc__)
@click.option("--rounds", default=7, show_default=True)
def main(rounds: int) -> None:
    for name, run_count in ("SEGAC", 400), ("RLSEGAC", 20):
        for task in rows.TASKS:
            print_table(
                f"{name}, {task}, {run_count} runs",
                benchmark_against_c(name, task, run_count, rounds),
            )
    print_table("RAC, mountain-car", benchmark_against_mushroom(min(rounds, 3)))


if __name__ == "__main__":
    main()
