"""Measures the regret of the best rows of Zhang et al. after tuning their fixed options."""

from pathlib import Path
from typing import Any

import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

import jaxac
from experiments import script
from experiments.findings import claims, optimum, search
from experiments.zhang2016 import rows
from jaxac import agents, analysis, features, policies
from jaxac.sweeps.selection import Selection

SOLVERS = {"mountain-car": optimum.solve_mountain_car, "puddle-world": optimum.solve_puddle_world}
AXES = {
    "features": [features.RBF(per_dimension=n) for n in (4, 6, 8)],
    "width": (0.6, 2),
    "trace_decay": [0, 0.3, 0.5, 0.7, 0.8, 0.9, 0.95],
    "std": (0.3, 5),
    "actor_lr": (1e-4, 1),
    "forgetting": [0.9, 0.97, 0.99, 0.999, 1],
    "discount": [0.97, 0.99, 0.997, 1],
    "gradient": ["regular", "natural"],
}
EPSILON_AXIS = {"epsilon": [0, 0.01, 0.1, 0.3]}
TD_AXIS, RLS_AXIS = {"critic_lr": (0.01, 0.5)}, {"p0": (0.01, 100)}
FAMILIES = {
    "SEGAC": (1500, TD_AXIS | EPSILON_AXIS),
    "STAC": (1500, TD_AXIS | {"epsilon": [1]}),
    "RLSEGAC": (400, RLS_AXIS | EPSILON_AXIS),
    "RLSTAC": (400, RLS_AXIS | {"epsilon": [1]}),
}
EXTENDED_AXES = {
    "features": [features.RBF(per_dimension=n) for n in (3, 5, 7)],
    "discount": [0.999, 1],
}
ROUNDS = [({}, 60), ({}, 60), (EXTENDED_AXES, 200)]
"""Each round's axis overrides and last-stage seed count. Many seeds detect rare failed runs."""


def tune_agent(task: str, name: str, output_directory: Path) -> Selection:
    """Runs a random search, then rounds of local search around the best setting so far."""
    (setting_count, agent_axes), env = FAMILIES[name], rows.TASKS[task]
    agent = getattr(agents, name).make_undiscounted(policy=policies.EpsilonGreedyGaussian())

    def select_setting(
        grid: list[search.Setting], directory: Path, seeds: int, *stages: Any
    ) -> Selection:
        options = {"stages": stages, "seeds": seeds, "at": slice(None), "episodes": 100}
        return jaxac.select(agent, env, grid, out=directory, **options)

    grid, directory = (
        search.sample_settings(setting_count, AXES | agent_axes),
        output_directory / task / name,
    )
    selection = select_setting(grid, directory, 1, (1, setting_count // 10), (6, 10), (50, 1))
    for round_number, (axis_overrides, last_stage_seeds) in enumerate(ROUNDS, start=1):
        grid = search.perturb_settings([selection.setting], 150, AXES | agent_axes | axis_overrides)
        seeds = 300 if round_number == len(ROUNDS) else 1
        selection = select_setting(
            grid, directory / str(round_number), seeds, (2, 30), (8, 6), (last_stage_seeds, 1)
        )
    return selection


def compute_regret(results: xr.Dataset, optimal_return: float) -> xr.Dataset:
    """Returns the cumulative difference between `optimal_return` and the episode returns."""
    regret = (optimal_return - results["episode_return"]).cumsum("episode")
    return results[["diverged"]].assign(regret=regret)


@script.make_command("regret")
def main(output_directory: Path) -> Figure:
    """Searches λ, P₀, σ, ε, the features and the step sizes, and scores on held-out seeds."""
    figure, axes = script.create_subplots(1, 2)
    for ax, task in zip(axes, rows.TASKS, strict=True):
        optimal_return, selections = (
            SOLVERS[task](),
            {name: tune_agent(task, name, output_directory) for name in FAMILIES},
        )
        published_results = {
            k: compute_regret(x, optimal_return)
            for k, x in claims.run_published_rows(
                task, output_directory.with_name("claims")
            ).items()
        }
        row = min(
            published_results, key=lambda name: published_results[name]["regret"][:, -1].mean()
        )
        results_by_agent = {f"the paper's {row}": published_results[row].sel(seed=range(300))}
        results_by_agent |= {
            f"tuned {name}": compute_regret(x.results, optimal_return)
            for name, x in selections.items()
        }
        results = script.stack_results(results_by_agent)
        script.print_table(
            f"{task}: regret, from a best return of {optimal_return:.4g}",
            analysis.summary(results, "regret"),
        )
        script.print_table(
            "Settings", pd.DataFrame({name: x.setting for name, x in selections.items()})
        )
        analysis.learning_curves(results, "regret", ax=ax).set_title(task)
        ax.set_ylim(0, 1.4 * ax.get_ylim()[1])  # Room for the legend.
    return figure


if __name__ == "__main__":
    main()
