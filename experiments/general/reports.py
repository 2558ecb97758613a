"""The tables and figures of the general agent's studies."""

from pathlib import Path

import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

from experiments import script
from experiments.zimmer2016.protocol import SOLVED_RETURNS
from jaxac import analysis

PUBLISHED = pd.read_csv(Path(__file__).with_name("published.csv"))
"""Mean returns over ten seeds. The column `source` names each one's repository and file."""
PUBLISHED_STYLES = {"XQC": "ks", "CrossQ": "C1^", "SAC": "C2v"}


def compare_with_xqc(results: xr.Dataset) -> pd.DataFrame:
    """Returns the mean return and its interval, wherever XQC has a published one."""
    published = PUBLISHED[PUBLISHED["agent"] == "XQC"].set_index(["step", "env"])["mean_return"]
    runs = results.isel(agent=0, drop=True)
    tables = {
        step: analysis.summary(runs, "eval_return", at=step)[["mean", "low", "high"]]
        for step in published.index.unique("step").intersection(results.indexes["step"])
    }
    table = pd.concat(tables, names=["step"]).join(published.rename("XQC"))
    return table.assign(ratio=table["mean"] / table["XQC"])


def plot_with_published(results: xr.Dataset) -> Figure:
    column_count = min(results.sizes["env"], 2)
    row_count = results.sizes["env"] // column_count
    figure, axes = script.create_subplots(row_count, column_count, squeeze=False)
    for ax, task in zip(axes.flat, results.indexes["env"], strict=True):
        analysis.learning_curves(results.sel(env=task, drop=True), "eval_return", ax=ax)
        ax.lines[0].set_label(results.indexes["agent"][0])
        is_shown = (PUBLISHED["env"] == task) & (PUBLISHED["step"] <= int(results["step"].max()))
        for agent, style in PUBLISHED_STYLES.items():
            rows = PUBLISHED[is_shown & (PUBLISHED["agent"] == agent)]
            ax.plot(rows["step"], rows["mean_return"], style, label=f"{agent}, published")
        ax.set(title=task, xlim=(0, None))
    handles, labels = axes[0, 0].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside lower center", ncols=len(labels))
    return figure


def find_solved_evaluations(results: xr.Dataset) -> xr.DataArray:
    """The car's and the puddles' episodes end before their time limit only at the goal."""
    returns, lengths = results["eval_return"], results["eval_length"]
    solved = {
        "MountainCar": lengths < 1000,
        "PuddleWorld": lengths < 1000,
        "CartPole": returns >= SOLVED_RETURNS["cart-pole"],
        "Acrobot": returns >= SOLVED_RETURNS["acrobot"],
    }
    return xr.concat([solved[task].sel(env=task) for task in results.indexes["env"]], "env")


def count_solved_seeds(results: xr.Dataset) -> pd.DataFrame:
    solved = find_solved_evaluations(results).isel(agent=0, drop=True)
    counts = {
        "at the end": solved.isel(step=-1, drop=True),
        "at any evaluation": solved.any("step"),
    }
    return xr.Dataset(counts).sum("seed").to_pandas()


def subtract_general(results: xr.Dataset) -> pd.DataFrame:
    """Summarises each run's mean evaluation, less that of GENERAL's run with the same seed."""
    returns = results["eval_return"]
    differences = results.assign(eval_return=returns - returns.sel(agent="GENERAL", drop=True))
    return analysis.summary(differences.drop_sel(agent="GENERAL"), "eval_return", at=slice(None))


def plot_ablation(results: xr.Dataset) -> Figure:
    table = subtract_general(results)
    script.print_table("Mean of all evaluations, less GENERAL's", table)
    figure, axes = script.create_subplots(1, results.sizes["env"], sharey=True)
    for ax, task in zip(axes, results.indexes["env"], strict=True):
        rows = table.xs(task, level="env")[::-1]
        errors = rows["mean"] - rows["low"], rows["high"] - rows["mean"]
        ax.errorbar(rows["mean"], rows.index, xerr=errors, fmt="o", capsize=2, markersize=4)
        ax.axvline(0, color="gray", linewidth=1)
        ax.set(title=task, xlabel="mean evaluation return, less GENERAL's")
        if task == "MountainCar":  # A run that misses the goal differs by about 1,000.
            ax.set_xscale("symlog", linthresh=10)
    return figure


def report_study(name: str, results: xr.Dataset) -> Figure:
    """Prints a study's tables, and returns its figure."""
    if name == "ablation":
        return plot_ablation(results)
    if name in ("mujoco", "xqc"):
        script.print_table("Beside XQC's published returns", compare_with_xqc(results))
        return plot_with_published(results)
    if name in ("zhang2016", "zimmer2016"):
        script.print_table("Seeds that solve the task", count_solved_seeds(results))
    script.print_table(
        f"Final returns: {name}",
        analysis.summary(results, "eval_return", at=int(results["step"][-1])),
    )
    return analysis.learning_curves(results, "eval_return").figure
