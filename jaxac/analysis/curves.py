"""Learning curves, with a panel for each task and metric."""

import itertools
import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import xarray as xr

from jaxac.analysis import metrics, plots, scoring, statistics
from jaxac.analysis.labels import format_labels, format_metric, format_setting
from jaxac.analysis.plots import PLAIN_TEXT
from jaxac.analysis.ranking import make_sort_keys
from jaxac.analysis.scoring import Runs
from jaxac.core.fields import check_value

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.lines import Line2D


class _Curves(NamedTuple):
    """One metric of one setting on one task."""

    time: np.ndarray
    values: np.ndarray
    """A row per point in time, and a column per seed."""
    diverged: np.ndarray
    missing: np.ndarray


def learning_curves(
    results: xr.Dataset,
    metric: str | Sequence[str] | None = None,
    *,
    minimize: bool | None = None,
    confidence: float = 0.95,
    show_seeds: bool = False,
    log_scale: bool | None = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """Plots each setting's mean over seeds, with its t interval as a band.

    There is a panel for each task and metric. A curve has a point only where every finished run
    has a value, so it ends with a cross where its first run diverges. An unfinished run counts as
    far as it has values. The legend counts the runs without a final score. Of more than eight
    settings only the best are plotted: equally many for each named agent, and at least one.

    Args:
        results: a sweep's results, or any selection of them, such as one run.
        metric: one name, a list of names, or "all" for every recorded curve. Of several, those
            that the plotted agents do not record get no panel.
        minimize: the direction by which settings are chosen, as for `best`.
        confidence: the level of the bands.
        show_seeds: whether to draw each run as a thin line, in place of the band.
        log_scale: whether the y axes are logarithmic. By default, with several metrics, those
            whose values span orders of magnitude are.
        ax: the axes to draw on, which are divided if there are several panels.

    Returns:
        The first panel. Its `figure.axes` lists all of them.
    """
    statistics.check_confidence(confidence)
    show_seeds = check_value("show_seeds", bool, show_seeds)
    log_scale = check_value("log_scale", bool | None, log_scale)
    names = _resolve_metrics(results, metric)
    if len(names) == 1:
        log_scale = bool(log_scale)
    # An agent that lacks one of several metrics is not counted as unscored.
    has_returns = len(names) > 1 and {*metrics.RETURN_METRICS} & {*results}
    runs = scoring.score_runs(results, None if has_returns else names[0], None)
    settings, task_rows = runs.merge_tasks(), runs.get_task_rows()
    rows, title = [*range(len(task_rows))], ""
    if len(rows) > plots.MAX_CURVE_COUNT:
        sort_keys, criterion = make_sort_keys(results, runs, minimize)
        rows, title = plots.select_settings(sort_keys.merge_tasks(), criterion)

    curves = {
        name: [[_get_curves(results, name, runs, row) for row in x] for x in task_rows[rows].T]
        for name in names
    }
    names = [
        name
        for name in names
        if any(np.isfinite(x.values).any() for x in itertools.chain(*curves[name]))
    ] or names[:1]
    tasks = metrics.list_tasks(results)
    is_matrix = len(names) > 1 and len(tasks) > 1
    panels = plots.Panels(len(names) * len(tasks), ax, len(tasks) if is_matrix else None)
    for ax, (name, task_index) in zip(
        panels.axes, itertools.product(names, range(len(tasks))), strict=True
    ):
        lines = [
            _plot_curves(ax, x, panels.get_line_style(index), confidence, show_seeds)
            for index, x in enumerate(curves[name][task_index])
        ]
        if log_scale is not False:
            plots.set_y_scale(ax, np.hstack([x.get_ydata() for x in ax.lines]), log_scale)
    _label_panels(panels, results, names, tasks)
    if len(panels.axes) > 1:
        lines = [_make_legend_line(panels, index) for index in range(len(rows))]
    panels.add_legend(lines, [format_setting(settings, row) for row in rows], title)
    return panels.axes[0]


def _resolve_metrics(results: xr.Dataset, metric: Any) -> list[str]:
    if isinstance(metric, str) and metric == "all" and isinstance(results, xr.Dataset):
        metric = metrics.list_curve_metrics(results) or None
    names = metric if isinstance(metric, list | tuple) else [metric]
    if not names:
        raise ValueError(f"metric must be a name, a non-empty list of names or 'all'; got {metric}")
    names = [*dict.fromkeys(metrics.resolve_metric(name, results) for name in names)]
    for name in names:
        if scoring.get_time_dimension(results[name]) is None:
            raise ValueError(f"metric={name!r} has no episode or step dimension to plot along")
    return names


def _get_curves(results: xr.Dataset, metric: str, runs: Runs, row: int) -> _Curves:
    values = scoring.get_values(results, metric)
    values = values.isel(runs.get_indexers(row), missing_dims="ignore").transpose(..., "seed")
    return _Curves(
        values[values.dims[0]].values, values.values, runs.diverged[row], runs.missing[row]
    )


def _plot_curves(
    ax: "Axes", curves: _Curves, style: dict[str, Any], confidence: float, show_seeds: bool
) -> "Line2D":
    """Plots the mean, with its band or its runs. Returns the mean's line."""
    time, matrix, diverged, missing = curves
    is_complete = (np.isfinite(matrix) | (np.isnan(matrix) & missing)).all(1)
    is_complete[-1] &= not diverged.any()  # A run can be flagged for its final parameters alone.
    is_measured = ~np.isnan(matrix).all(1)
    time, run_matrix = time[is_measured], matrix[is_measured]
    matrix = np.where(is_complete[is_measured, None], run_matrix, np.nan)

    mean = statistics.compute_moments(matrix)[1]
    line = _plot_line(ax, time, mean, diverged.any(), style)
    if not show_seeds:
        low, high = statistics.compute_mean_interval(matrix, confidence)
        ax.fill_between(time, low, high, color=line.get_color(), **plots.BAND_STYLE)
    elif len(diverged) > 1:
        style = {"color": line.get_color(), "linewidth": 0.6, "alpha": 0.5, "zorder": 1.5}
        for values, has_diverged in zip(run_matrix.T, diverged, strict=True):
            _plot_line(ax, time, values, has_diverged, style)
    return line


def _plot_line(
    ax: "Axes", time: np.ndarray, values: np.ndarray, diverged: bool, style: dict[str, Any]
) -> "Line2D":
    """A cross marks the end of a diverged line. A point without neighbours gets a marker too."""
    point_indices = np.flatnonzero(np.isfinite(values))
    gaps = np.diff(point_indices, prepend=-2, append=len(time) + 1) > 1
    marked_indices = point_indices[-1:] if diverged else point_indices[gaps[:-1] & gaps[1:]]
    marker = "X" if diverged else "o" * bool(len(marked_indices))
    return ax.plot(time, values, marker=marker, markevery=marked_indices.tolist(), **style)[0]


def _make_legend_line(panels: plots.Panels, index: int) -> "Line2D":
    from matplotlib.lines import Line2D

    return Line2D([], [], **panels.get_line_style(index))


def _label_panels(
    panels: plots.Panels, results: xr.Dataset, names: list[str], tasks: list[str | None]
) -> None:
    from matplotlib.ticker import EngFormatter, MaxNLocator

    for index, ax in enumerate(panels.axes):
        metric_index, task_index = divmod(index, len(tasks))
        if index + panels.column_count >= len(panels.axes):
            ax.set_xlabel(str(scoring.get_time_dimension(results[names[metric_index]])))
        if len(tasks) == 1 or index % panels.column_count == 0:
            ax.set_ylabel(panels.wrap_text(format_metric(names[metric_index])), **PLAIN_TEXT)
        if "env" in results.dims and len(tasks) + (len(names) == 1) > 1 and not metric_index:
            ax.set_title(panels.wrap_text(str(tasks[task_index])), size="medium", **PLAIN_TEXT)
        if len(panels.axes) > 1:
            ax.xaxis.set_major_locator(MaxNLocator(4, integer=True, steps=[1, 2, 2.5, 5, 10]))
            ax.xaxis.set_major_formatter(EngFormatter(sep=""))
        if metric_index:
            ax.sharex(panels.axes[task_index])
            ax.autoscale(axis="x")
    if len(names) > 1 and panels.is_new_figure:
        selection = ", ".join(
            f"{name}={format_labels([x.item()])[0]}"
            for name, x in results.coords.items()
            if x.size == 1
        )
        width = int(12 * panels.figure.get_figwidth())
        panels.figure.suptitle(textwrap.fill(selection, width), size="medium", **PLAIN_TEXT)
