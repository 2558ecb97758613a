"""Searches the grid of section 6.1 for each row, and compares its best setting with the paper's.

A setting's score is its total steps over 100 episodes. The paper does not state its criterion.
"""

from pathlib import Path
from typing import Any

import click
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

import jaxac
from experiments.zhang2016 import rows
from jaxac import analysis

LEARNING_RATES = [float(f"{digit}e-{power}") for power in range(5, 0, -1) for digit in (1, 5)]
OPTIONS: dict[str, Any] = {"episodes": 100, "record_every": 10, "metrics": "episode_length"}
HELD_OUT_SEED_COUNT = 50


def make_grid(algorithm: str) -> dict[str, list[float]]:
    """Returns a row's grid. The grids of the 16 rows have 12,320 settings in total."""
    grid = (
        {"actor_lr": LEARNING_RATES}
        if algorithm.startswith("RLS")
        else {"actor_lr": LEARNING_RATES, "critic_lr": LEARNING_RATES}
    )
    formulation = (
        {"discount": [0.97, 0.98, 0.99, 1]}
        if "-D-" in algorithm
        else {"average_reward_lr": LEARNING_RATES}
    )
    return grid | formulation | {"forgetting": [0.99, 1]}


def search_grid(
    task: str, algorithm: str, full: bool, output_directory: Path
) -> tuple[dict[str, Any], xr.Dataset]:
    """Returns one table row, and the first stage's results, which cover the whole grid."""
    agent, env, directory = (
        rows.make_agent(task, algorithm),
        rows.TASKS[task],
        output_directory / task / algorithm,
    )
    default_stages = (
        [(1, 12), (6, 3), (20, 1)] if algorithm.startswith("RLS") else [(2, 60), (10, 8), (60, 1)]
    )
    options = {"seeds": HELD_OUT_SEED_COUNT, **OPTIONS}
    stages = [(30, 1)] if full else default_stages
    selection = jaxac.select(
        agent,
        env,
        make_grid(algorithm),
        stages=stages,
        metric="total_steps",
        out=directory,
        **options,
    )
    published_results = jaxac.sweep(agent, env, out=directory / "paper", **options)

    row = {}
    for name, results, setting in (
        ("paper", published_results, vars(agent)),
        ("search", selection.results, selection.setting),
    ):
        total = analysis.summary(results, "total_steps").iloc[0]
        row[name, "setting"] = ", ".join(f"{setting[key]:g}" for key in make_grid(algorithm))
        row[name, "total"] = "{mean:,.0f} ({low:,.0f}-{high:,.0f})".format(**total)
        row[name, "episode 100"] = analysis.summary(results, "episode_length")["median"].item()
        row[name, "diverged"] = int(total["diverged"])
    return row, selection.stages[0]


def plot_sensitivity(task: str, grids: dict[str, xr.Dataset]) -> Figure:
    figure = Figure((17, 13), layout="constrained")
    for ax, (algorithm, results) in zip(figure.subplots(4, 4).flat, grids.items(), strict=True):
        x, y = list(make_grid(algorithm))[:2]
        analysis.heat_map(results, x, y, "total_steps", ax=ax)
        ax.images[0].set(clim=(5e3, 1e5), cmap="viridis_r")
        ax.tick_params("x", rotation=90)
        ax.set_title(algorithm, loc="left")
    figure.suptitle(f"{task}: total steps in 100 episodes, at the best of the other options")
    return figure


@click.command(help=__doc__)
@click.option("--full", is_flag=True, help="30 seeds for every setting: for an accelerator.")
@click.option("--out", type=Path, default="runs/zhang2016", show_default=True)
def main(full: bool, out: Path) -> None:
    for task in rows.TASKS:
        names, directory = rows.PUBLISHED.xs(task).index, out / ("full" if full else "staged")
        searches = {name: search_grid(task, name, full, directory) for name in names}
        table = pd.DataFrame([row for row, _ in searches.values()], names)
        print(f"\n{task}, {HELD_OUT_SEED_COUNT} fresh seeds\n{table.to_string()}", flush=True)
        figure = plot_sensitivity(task, {name: grid for name, (_, grid) in searches.items()})
        figure.savefig(f"figures/zhang2016-grid-{task}.png", dpi=80)


if __name__ == "__main__":
    main()
