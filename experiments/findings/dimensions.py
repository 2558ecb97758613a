"""Compares exploration policies as the number of action dimensions grows."""

from pathlib import Path

import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

import jaxac
from experiments import script
from experiments.findings import search
from jaxac import agents, analysis, envs, features, policies

ACTION_SIZES = 1, 4, 16, 64
POLICIES = {
    "Gaussian": policies.Gaussian(),
    "ε-greedy": policies.EpsilonGreedyGaussian(),
    "best of 2": policies.BestOfGaussians(candidates=2),
    "best of 8": policies.BestOfGaussians(candidates=8),
}
AXES = {
    "std": [0.15, 0.3, 0.6],
    "critic_lr": (0.01, 0.5),
    "actor_lr": (1e-4, 0.3),
    "gradient": ["regular", "natural"],
    "forgetting": [0.9, 0.99, 0.999, 1],
    "discount": [0, 0.5, 0.8],
    "trace_decay": [0, 0.5],
}
BUDGET = {"steps": 40_000, "eval_every": 4000, "metrics": "eval_return", "eval_episodes": 20}


def tune_policy(action_size: int, name: str, output_directory: Path) -> xr.Dataset:
    """Tunes one policy on the area under its curve. Returns are normalised by the optimum."""
    env, grid = envs.LinearQuadratic(actuators=action_size), search.sample_settings(120, AXES)
    for setting in grid:  # The critic's step is stable only below 1 / |ψ|².
        setting["critic_lr"] = float(
            f"{setting['critic_lr'] / (1 + action_size / setting['std'] ** 2):.2g}"
        )
    agent = agents.SEGAC.make_undiscounted(
        policy=POLICIES[name], features=features.RBF(per_dimension=4)
    )
    options = {"stages": [(1, 15), (6, 1)], "metric": "eval_return", "at": slice(None)}
    selection = jaxac.select(
        agent,
        env,
        grid,
        seeds=50,
        out=output_directory / f"{action_size}/{name}",
        **options,
        **BUDGET,
    )
    print(action_size, name, selection.setting, flush=True)
    results = selection.results
    return results.assign(eval_return=results["eval_return"] / float(env.optimum()[0]))


@script.make_command("dimensions")
def main(output_directory: Path) -> Figure:
    """SEGAC with four policies on the linear-quadratic task, from 1 to 64 dimensions."""
    figure, axes = script.create_subplots(2, 2, sharex=True, sharey=True)
    tables = {}
    for action_size, ax in zip(ACTION_SIZES, axes.flat, strict=True):
        results = script.stack_results(
            {name: tune_policy(action_size, name, output_directory) for name in POLICIES}
        )
        analysis.learning_curves(results, "eval_return", ax=ax)
        ax.set(title=f"n = {action_size}", ylabel="share of the optimal return", ylim=(0, 1.02))
        # All policies use the same evaluation starts, so paired differences have less variance.
        normalized_returns = results["eval_return"]
        results["gain"] = normalized_returns - normalized_returns.sel(agent="Gaussian", drop=True)
        columns = {"final": analysis.summary(results, "eval_return")[["mean"]]}
        for name in "eval_return", "gain":
            columns[name] = analysis.summary(results, name, at=slice(None))[["mean", "low", "high"]]
        tables[action_size] = pd.concat(columns, axis=1)
    script.print_table(
        "Shares of the optimal return: final, and over all of training", pd.concat(tables)
    )
    return figure


if __name__ == "__main__":
    main()
