"""The tables and figures of the study."""

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from experiments.zimmer2016.protocol import SOLVED_RETURNS, TASKS
from jaxac.analysis.plots import LINE_STYLES
from jaxac.analysis.scoring import get_time_dimension

Studies = dict[str, xr.Dataset]


def get_eval_returns(results: xr.Dataset) -> xr.DataArray:
    """Returns `eval_return`, with the global minimum for evaluations after divergence."""
    return results["eval_return"].fillna(results["eval_return"].min())


def accumulate_best(scores: xr.DataArray, reduction: np.ufunc = np.maximum) -> xr.DataArray:
    return scores.copy(data=reduction.accumulate(scores.values, -1))


def make_table(task: str, results: xr.Dataset) -> pd.DataFrame:
    """Returns, per agent, how many seeds solve the task, when, and the final performance."""
    scores = get_eval_returns(results)
    time_dimension, solved = get_time_dimension(scores), scores >= SOLVED_RETURNS[task]
    first_solved = solved.idxmax(time_dimension).where(solved.any(time_dimension), np.inf)
    last_tenth = {time_dimension: slice(-max(1, scores.sizes[time_dimension] // 10), None)}
    columns = {
        "seeds solved": solved.any(time_dimension).sum("seed"),
        f"median first {time_dimension}": first_solved.median("seed"),
        "latest first": first_solved.max("seed"),
        "solved at the end": solved.isel({time_dimension: -1}).sum("seed"),
        "median best": scores.max(time_dimension).median("seed"),
        "median, last tenth": scores[last_tenth].median(("seed", time_dimension)),
        "share solved, last tenth": solved[last_tenth].mean(("seed", time_dimension)),
        "diverged": results["diverged"].sum("seed"),
    }
    return pd.DataFrame({name: column.to_series() for name, column in columns.items()})


def plot_poster(studies: Studies) -> Figure:
    """Plots the poster's figure on the left, and the current policy's scores on the right."""
    figure = Figure((11, 9), layout="constrained")
    axes, acrobot = figure.subplots(3, 2, sharex=True, sharey="row"), studies["acrobot"]
    env = TASKS["acrobot"].env
    steps = env.substeps * acrobot["eval_length"].fillna(env.max_steps)
    rows = [
        ("Acrobot: physics steps to the goal\n(lower is better)", steps, np.minimum),
        (
            "Acrobot: return, the peak height\n(1 at the goal)",
            get_eval_returns(acrobot),
            np.maximum,
        ),
        ("CartPole: return", get_eval_returns(studies["cart-pole"]), np.maximum),
    ]
    for (left, right), (label, scores, reduction) in zip(axes, rows, strict=True):
        _plot_quartiles(left, accumulate_best(scores, reduction))
        _plot_quartiles(right, scores, window_size=10)
        left.set_ylabel(label)
    axes[0, 0].set_title("The best policy so far")
    axes[0, 1].set_title("The current policy, pooled over 10 episodes")
    for ax in axes[-1]:
        ax.set_xlabel("episode")
    _add_legend(figure, axes[0, 0], acrobot, "Median and quartiles")
    return figure


def plot_ablation(studies: Studies) -> Figure:
    figure = Figure((12, 6.5), layout="constrained")
    axes = figure.subplots(2, len(studies), sharex="col", sharey="col")
    for (top, bottom), (task, results) in zip(axes.T, studies.items(), strict=True):
        scores = get_eval_returns(results)
        _plot_quartiles(top, accumulate_best(scores), band_count=1)
        _plot_quartiles(bottom, scores, window_size=max(1, scores.shape[-1] // 20), band_count=1)
        top.set_title(task)
        bottom.set_xlabel(get_time_dimension(scores))
    axes[0, 0].set_ylabel("return of the best policy so far")
    axes[1, 0].set_ylabel("return of the current policy, pooled")
    _add_legend(figure, axes[0, 0], results, "Medians, and DENFAC's quartiles,")
    return figure


def _plot_quartiles(
    ax: Axes, scores: xr.DataArray, window_size: int = 1, band_count: int | None = None
) -> None:
    """Plots each agent's median, and the quartiles of the first `band_count` agents or of all."""
    time_dimension = get_time_dimension(scores)
    windows = scores.coarsen({time_dimension: window_size}, boundary="trim").construct(
        {time_dimension: ("point", "within")}
    )
    x = windows[time_dimension].max("within")
    for i, name in enumerate(scores["agent"].values):
        low, median, high = windows.sel(agent=name).quantile([0.25, 0.5, 0.75], ("seed", "within"))
        ax.plot(x, median, LINE_STYLES[i % 4], color=f"C{i}", label=name, linewidth=1.5 + (i == 0))
        if band_count is None or i < band_count:
            ax.fill_between(x, low, high, color=f"C{i}", alpha=0.13, linewidth=0)


def _add_legend(figure: Figure, ax: Axes, results: xr.Dataset, description: str) -> None:
    title = f"{description} of {results.sizes['seed']} seeds, without exploration noise"
    figure.legend(*ax.get_legend_handles_labels(), loc="outside lower center", ncols=4, title=title)
