"""Measures DENFAC's sample efficiency and stability, and the effect of `steady.py`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

import jaxac
from experiments import pinned, script
from experiments.findings import search
from experiments.findings.steady import SteadyDENFAC
from experiments.zimmer2016 import report
from experiments.zimmer2016.protocol import SOLVED_RETURNS
from jaxac import agents, analysis, envs

SEED_COUNT = 20


@dataclass(frozen=True)
class Task:
    env: jaxac.Env
    fixed_settings: dict[str, Any]
    axes: dict[str, Any]
    budget: dict[str, int]
    scoring_window: slice
    """Settings are selected on their mean return over this range of episodes or steps."""
    small_buffer_size: int
    max_moves: list[float]


TASKS = {
    "pendulum": Task(
        envs.Pendulum(),
        {"fit_every": 10, "warmup_steps": 20, "iterations": 20},
        {"actor_lr": (1.5e-3, 0.01), "critic_lr": (2e-3, 0.01), "saturation_cost": (0.02, 0.06)}
        | {"discount": [0.9, 0.95], "std": (0.3, 1), "reward_scale": [0.1, 1]},
        {"steps": 800, "eval_every": 100, "eval_episodes": 50},
        slice(400, None),
        256,
        [0.2, 0.5],
    ),
    "cart-pole": Task(
        envs.CartPole(random_start=True, failure_reward=-100),
        {"iterations": 25, "discount": 0.99, "reward_scale": 0.1},
        {"actor_lr": (4e-4, 2e-3), "critic_lr": (3e-3, 0.01), "saturation_cost": (0.01, 0.08)}
        | {"std": (0.3, 0.6)},
        {"episodes": 100, "eval_every": 5, "eval_episodes": 50},
        slice(70, None),
        8192,
        [0.03, 0.1],
    ),
    "acrobot": Task(
        envs.Acrobot(reward="height"),
        {"iterations": 25, "critic_steps": 4, "actor_steps": 2},
        {"actor_lr": (1e-4, 4e-4), "critic_lr": (1e-3, 3e-3), "saturation_cost": (2e-4, 5e-3)}
        | {"discount": [0.8, 0.85, 0.9], "std": (0.15, 0.4)},
        {"episodes": 300, "eval_every": 5, "eval_episodes": 1},  # Every start is the same.
        slice(200, None),
        4096,
        [0.003, 0.02],
    ),
}


def run_study(name: str, output_directory: Path) -> xr.Dataset:
    """Tunes DENFAC, and then applies each modification to the selected setting."""
    task = TASKS[name]
    agent = pinned.DENFAC.replace(importance_weight="none", **task.fixed_settings)
    options = {
        "metric": "eval_return",
        "at": task.scoring_window,
        "seeds": SEED_COUNT,
        **task.budget,
    }
    grid = search.sample_settings(8, task.axes)
    base_selection = jaxac.select(
        agent, task.env, grid, stages=[(2, 3), (4, 1)], out=output_directory / "base", **options
    )
    agent = SteadyDENFAC(**vars(agent))
    grid = [base_selection.setting | {"max_move": max_move} for max_move in task.max_moves]
    move_selection = jaxac.select(
        agent, task.env, grid, stages=[(3, 1)], out=output_directory / "move", **options
    )
    print(name, move_selection.setting, flush=True)

    results_by_variant = {"tuned": base_selection.results, "move limit": move_selection.results}
    for label, evict in ("small buffer, first out", False), ("small buffer, crowded out", True):
        grid = [
            base_selection.setting | {"buffer_size": task.small_buffer_size, "evict_crowded": evict}
        ]
        results = jaxac.sweep(
            agent, task.env, grid, seeds=SEED_COUNT, out=output_directory / label, **task.budget
        )
        results_by_variant[label] = results.isel(setting=0)
    return script.stack_results(results_by_variant)


def make_table(name: str, results: xr.Dataset, window: slice) -> pd.DataFrame:
    """Returns the standard report, plus the fraction of evaluations in `window` that are solved."""
    time_dimension = analysis.scoring.get_time_dimension(results["eval_return"])
    results = results.dropna(time_dimension, how="all", subset=["eval_return"])
    solved = results.assign(solved=results["eval_return"] >= SOLVED_RETURNS[name])
    solved_fractions = analysis.summary(solved, "solved", at=window)[["mean", "low", "high"]]
    return report.make_table(name, results).join(solved_fractions.add_prefix("late share, "))


@script.make_command("efficiency")
def main(output_directory: Path) -> Figure:
    """DENFAC with its defaults, tuned, with a limit on policy change, and with a small buffer."""
    budget = {"steps": 3000, "eval_every": 200, "eval_episodes": 50}
    default_results = jaxac.sweep(
        {"DENFAC()": agents.DENFAC()},
        envs.Pendulum(),
        seeds=100,
        out=output_directory / "defaults",
        **budget,
    )
    script.print_table(
        "Defaults on pendulum", make_table("pendulum", default_results, slice(2000, None))
    )
    figure, axes = script.create_subplots(1, 3)
    for ax, (name, task) in zip(axes, TASKS.items(), strict=True):
        results = run_study(name, output_directory / name)
        script.print_table(name, make_table(name, results, task.scoring_window))
        solved = (results["eval_return"] >= SOLVED_RETURNS[name]).where(
            np.isfinite(results["eval_return"])
        )
        analysis.learning_curves(results.assign(share_solved=solved), "share_solved", ax=ax)
        ax.set(title=name, ylim=(0, 1.02))
    return figure


if __name__ == "__main__":
    main()
