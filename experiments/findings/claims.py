"""Tests the claims of Zhang et al. with many seeds."""

from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure
from scipy import stats

import jaxac
from experiments import script
from experiments.zhang2016 import rows
from jaxac import agents, analysis, policies
from jaxac.sweeps.selection import Selection

EPSILONS = [0, 0.01, 0.03, 0.1, 0.2, 0.4, 0.6, 0.8, 1]
LEARNING_RATES = [1e-5, 5e-5, 1e-4, 5e-4, 1e-3, 5e-3, 0.01, 0.05, 0.1, 0.5]
RETURN_FORMULATIONS = [
    {"discount": 1},
    {"discount": 0.99},
    {"average_reward_lr": 1e-4},
    {"average_reward_lr": 1e-3},
]
BASELINES = {
    "RAC": agents.RAC.make_undiscounted(),
    "INAC": agents.INAC.make_undiscounted(),
    "INAC, ε-greedy": agents.INAC.make_undiscounted(policy=policies.EpsilonGreedyGaussian()),
    "STAC": agents.STAC.make_undiscounted(),
    "SEGAC": agents.SEGAC.make_undiscounted(),
    "SEGAC, best of 2": agents.SEGAC.make_undiscounted(
        policy=policies.BestOfGaussians(candidates=2)
    ),
    "SEGAC, best of 8": agents.SEGAC.make_undiscounted(
        policy=policies.BestOfGaussians(candidates=8)
    ),
}


def run_published_rows(task: str, output_directory: Path) -> dict[str, xr.Dataset]:
    """Runs each of the paper's rows with 1,000 seeds, or 300 for the least-squares agents."""
    results_by_row = {}
    for prefix, seeds in ("RLS", 300), ("S", 1000):
        names = [name for name in rows.PUBLISHED.xs(task).index if name.startswith(prefix)]
        results = rows.run_rows(
            task, names, seeds=seeds, out=output_directory / task / f"rows-{prefix}"
        )
        results_by_row |= {name: results.sel(agent=name, drop=True) for name in names}
    return results_by_row


def get_step_counts(results: xr.Dataset) -> dict[str, np.ndarray]:
    assert not results["diverged"].any()
    step_counts = {f"episode {n}": results["episode_length"].sel(episode=n) for n in rows.EPISODES}
    return {
        k: x.values.ravel() for k, x in (step_counts | {"total": results["total_steps"]}).items()
    }


def compare_pairs(runs: dict[str, xr.Dataset]) -> pd.DataFrame:
    """Returns ε-greedy's mean steps minus the Gaussian's, with Welch's 95% interval."""
    differences = {}
    for name in (name for name in runs if "SEGAC" in name):
        greedy_steps, gaussian_steps = (
            get_step_counts(runs[name]),
            get_step_counts(runs[name.replace("SEGAC", "STAC")]),
        )
        for measure in greedy_steps:
            x, y = greedy_steps[measure].astype(float), gaussian_steps[measure].astype(float)
            low, high = stats.ttest_ind(x, y, equal_var=False).confidence_interval()
            differences[name, measure] = {"difference": x.mean() - y.mean(), "±": (high - low) / 2}
    return pd.DataFrame(differences).T.unstack().swaplevel(axis=1)[list(greedy_steps)]


def tune_baseline(task: str, name: str, output_directory: Path) -> Selection:
    """Tunes an agent over 200 random settings from the paper's step sizes, on total steps."""
    rng, agent = np.random.default_rng(0), BASELINES[name]
    axes = {
        "actor_lr": LEARNING_RATES[:8],
        "critic_lr": LEARNING_RATES[5:],
        "advantage_lr": LEARNING_RATES[2:],
    }
    axes |= {"forgetting": [0.9, 0.99, 0.999, 1], "gradient": ["regular", "natural"]}
    grid = [
        rng.choice(RETURN_FORMULATIONS)
        | {k: rng.choice(v).item() for k, v in axes.items() if k in agent.field_specs}
        for _ in range(200)
    ]
    options = {"stages": [(2, 20), (30, 1)], "seeds": 1000, "metric": "total_steps"}
    return jaxac.select(
        agent, rows.TASKS[task], grid, episodes=100, out=output_directory / task / name, **options
    )


@script.make_command("claims")
def main(output_directory: Path) -> Figure:
    """Compares the 16 pairs, varies ε, and adds RAC and INAC."""
    figure, axes = script.create_subplots(1, 2)
    for ax, (task, env) in zip(axes, rows.TASKS.items(), strict=True):
        script.print_table(
            f"{task}: ε-greedy less Gaussian, in steps",
            compare_pairs(run_published_rows(task, output_directory)).round(1),
        )

        named_agents = {
            f"SEGAC-{x}": rows.make_agent(task, f"SEGAC-{x}") for x in ("D-R", "D-N", "A-R", "A-N")
        }
        options = {
            "seeds": 200,
            "episodes": 100,
            "metrics": [],
            "out": output_directory / task / "epsilon",
        }
        epsilon_results = jaxac.sweep(named_agents, env, {"epsilon": EPSILONS}, **options)
        table = analysis.summary(epsilon_results, "total_steps")
        script.print_table(f"{task}: total steps over ε", table["mean"].unstack(0))
        for name, marker in zip(named_agents, "os^v", strict=True):
            script.plot_intervals(ax, table.loc[name], label=name, marker=marker)
        ax.set(xlabel="ε", ylabel="steps in 100 episodes", title=task, yscale="log")
        ax.legend(fontsize="small")

        selections = {name: tune_baseline(task, name, output_directory) for name in BASELINES}
        tables = {k: analysis.summary(x.results, "total_steps") for k, x in selections.items()}
        table = pd.concat(tables).assign(setting=[x.setting for x in selections.values()])
        final_lengths = [
            analysis.scores(x.results, "episode_length").mean().item() for x in selections.values()
        ]
        script.print_table(f"{task}: total steps, tuned alike", table.assign(last=final_lengths))
    return figure


if __name__ == "__main__":
    main()
