"""Compares successive halving with the full grid: the cost, and the selected setting's score."""

import time
from typing import Any

import click
import pandas as pd
from scipy import stats

import jaxac
from jaxac import agents, analysis, envs

DISTRIBUTIONS = {
    "actor_lr": stats.loguniform(1e-4, 1),
    "critic_lr": stats.loguniform(1e-3, 1),
    "std": stats.loguniform(0.1, 5),
    "trace_decay": stats.uniform(0, 0.95),
    "discount": 0.997,
}
SETTING_COUNT, STEPS, BUDGETS = 81, 270_000, (30_000, 90_000)
AT = slice(200_000, STEPS)


def measure_selection(seed: int, budgets: tuple[int, ...]) -> dict[str, Any]:
    settings = jaxac.sample_settings(DISTRIBUTIONS, SETTING_COUNT, seed=seed)
    start_time = time.process_time()
    selection = jaxac.select(
        agents.SEGAC(),
        envs.PuddleWorld(),
        settings,
        stages=[(2, 3), (5, 1)],
        budgets=budgets,
        steps=STEPS,
        window_size=10_000,
        at=AT,
        seeds=20,
        progress=False,
    )
    cpu_seconds = time.process_time() - start_time
    # `total_steps` is cumulative, so a survivor counts only at its last budget.
    steps = selection.stages[0]["total_steps"].copy()
    for results in selection.stages[1 : len(budgets) + 1]:
        steps.loc[{"setting": results["setting"].values}] = results["total_steps"].values
    later_steps = sum(x["total_steps"].sum() for x in (selection.stages[-1], selection.results))
    summary = analysis.summary(selection.results, at=AT).iloc[0]
    return {
        "search": seed,
        "method": "halving" if budgets else "full grid",
        "first stage's steps": steps.sum().item(),
        "all steps": (steps.sum() + later_steps).item(),
        "CPU seconds": cpu_seconds,
        "setting": settings.index(selection.setting),
        "held-out return": summary["mean"],
        "interval": summary["high"] - summary["mean"],
    }


@click.command(help=__doc__)
@click.option("--first-seed", default=1, show_default=True)
@click.option("--searches", default=5, show_default=True)
def main(first_seed: int, searches: int) -> None:
    # This compiles the program, which all the searches share.
    jaxac.sweep(agents.SEGAC(), envs.PuddleWorld(), seeds=2, steps=1000, progress=False)
    seeds = range(first_seed, first_seed + searches)
    table = pd.DataFrame([measure_selection(seed, x) for seed in seeds for x in ((), BUDGETS)])
    means = table.drop(columns=["search", "setting", "interval"]).groupby("method").mean()
    for frame in table.set_index(["search", "method"]), means:
        print(frame.to_string(float_format="{:,.1f}".format))


if __name__ == "__main__":
    main()
