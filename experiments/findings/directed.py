"""Compares ε-greedy Gaussian exploration with Gaussian exploration in the neural agents."""

from pathlib import Path
from typing import Any

import xarray as xr
from matplotlib.figure import Figure

import jaxac
from experiments import pinned, script
from experiments.adapters import learning
from jaxac import analysis, envs, policies

POLICIES = {
    "Gaussian": policies.Gaussian(),
    "ε-greedy": policies.EpsilonGreedyGaussian(epsilon=0.1),
}
AGENTS = {"DDPG": pinned.DDPG, "TD3": pinned.TD3, "DENFAC": learning.DENFAC}
AGENTS["DENFAC, no weight"] = learning.DENFAC.replace(importance_weight="none")
ACTION_SIZES = 1, 8, 64


def compare_policies(
    env: jaxac.Env, changes: dict, output_directory: Path, **options: Any
) -> xr.Dataset:
    """Selects σ for each agent and policy, and runs the selected setting on held-out seeds."""
    results_by_agent = {}
    for name, agent in AGENTS.items():
        results_by_policy = {}
        for policy_name, policy in POLICIES.items():
            setup = agent.replace(policy=policy, **changes), env, {"std": [0.1, 0.3]}
            scoring = {"metric": "eval_return", "at": slice(None)}
            selection = jaxac.select(
                *setup, out=output_directory / name / policy_name, **scoring, **options
            )
            print(name, policy_name, selection.setting, flush=True)
            results_by_policy[policy_name] = selection.results
        results_by_agent[name] = script.stack_results(results_by_policy, "policy")
    return script.stack_results(results_by_agent)


def run_linear_quadratic(size: int, output_directory: Path) -> xr.Dataset:
    env, changes = envs.LinearQuadratic(actuators=size), {"discount": 0.8, "warmup_steps": 500}
    options = {
        "stages": [(1, 1)],
        "seeds": 8,
        "steps": 5000,
        "eval_every": 500,
        "eval_episodes": 50,
    }
    results = compare_policies(env, changes, output_directory / str(size), **options)
    return results.assign(eval_return=results["eval_return"] / float(env.optimum()[0]))


def run_cheetah(output_directory: Path) -> xr.Dataset:
    options = {"stages": [(1, 1)], "seeds": 5, **learning.BUDGET}
    return compare_policies(
        envs.make(learning.CHEETAH), {"warmup_steps": 5000}, output_directory / "cheetah", **options
    )


@script.make_command("directed")
def main(output_directory: Path) -> Figure:
    """DDPG, TD3 and DENFAC, on the linear-quadratic task and on HalfCheetah."""
    results_by_task = {
        f"linear-quadratic, n = {size}": run_linear_quadratic(size, output_directory)
        for size in ACTION_SIZES
    }
    results_by_task["HalfCheetah-v5"] = run_cheetah(output_directory)
    figure, axes = script.create_subplots(
        len(AGENTS), len(results_by_task), sharex="col", sharey="col"
    )
    figure.set_size_inches(14, 10)
    for column, (task, results) in zip(axes.T, results_by_task.items(), strict=True):
        for ax, name in zip(column, AGENTS, strict=True):
            analysis.learning_curves(results.sel(agent=name), "eval_return", ax=ax)
            is_normalized = "HalfCheetah" not in task
            ax.set(
                title=f"{name}\n{task}",
                ylabel="share of the optimum" if is_normalized else "return",
            )
        returns = results["eval_return"]
        results["gain"] = returns - returns.sel(policy="Gaussian", drop=True)  # Paired by seed.
        baseline = analysis.summary(results.sel(policy="Gaussian"), "eval_return", at=slice(None))
        gain = analysis.summary(results.sel(policy="ε-greedy"), "gain", at=slice(None))
        table = gain[["mean", "low", "high", "diverged"]].assign(Gaussian=baseline["mean"])
        script.print_table(f"{task}: ε-greedy's gain in return, averaged over training", table)
    return figure


if __name__ == "__main__":
    main()
