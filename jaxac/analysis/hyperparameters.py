"""Score against each hyperparameter of a grid or a random search."""

import itertools
import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from jaxac.analysis import plots
from jaxac.analysis.labels import format_labels, format_metric
from jaxac.analysis.metrics import get_signs, list_tasks, resolve_ranking_metric
from jaxac.analysis.normalization import ReferenceScores, normalize_for_display
from jaxac.analysis.plots import PLAIN_TEXT
from jaxac.analysis.scoring import At, Runs, score_runs
from jaxac.analysis.settings import list_ignored_keys
from jaxac.analysis.statistics import compute_moments
from jaxac.core.fields import check_value, suggest_name

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MARKERS = "osD^vP<>"
_STRIP_HEIGHT = 0.14
"""The fraction of a panel that holds the settings without a mean."""
_MAX_DISCRETE_COUNT, _AXIS_CHARACTER_COUNT = 8, 34


def plot_hyperparameters(
    results: xr.Dataset,
    metric: str | None = None,
    *,
    keys: str | Sequence[str] | None = None,
    at: At = None,
    minimize: bool | None = None,
    reference_scores: ReferenceScores = None,
    average_tasks: bool = True,
    ax: "Axes | None" = None,
) -> "Axes":
    """Plots each setting's mean score against each hyperparameter, with a colour per named agent.

    A setting with a diverged, failed or unscored run is a cross in a strip at the panel's worse
    edge. One with unfinished runs is hollow, and is in the strip until a run has finished. An axis
    is logarithmic if its values are spread that way. An agent is omitted where it lacks the key.

    Args:
        results, metric, at, minimize, reference_scores: as for `best`.
        keys: the hyperparameters, by default all that vary.
        average_tasks: whether to plot the mean of `normalize_scores` over several tasks. Otherwise
            each task has a row of panels, with its raw scores.
        ax: the axes to draw on, which are divided if there are several panels.

    Returns:
        The first panel. Its `figure.axes` lists all of them.
    """
    runs = score_runs(results, metric := resolve_ranking_metric(metric, results), at)
    names = _resolve_keys(keys, results, runs.merge_tasks().settings)
    signs, tasks = get_signs(results, metric, minimize), list_tasks(results)
    if check_value("average_tasks", bool, average_tasks):
        runs = normalize_for_display(results, runs, minimize, reference_scores).merge_tasks()
        tasks = [None]
    elif reference_scores is not None:
        runs = normalize_for_display(results, runs, minimize, reference_scores)
    if runs.metric != metric:
        signs = np.ones(len(tasks))

    agents = runs.settings.get("agent", pd.Series("", runs.settings.index))
    agent_indices, agent_names = agents.factorize()
    ignored_keys = list_ignored_keys(results, names)
    means = np.where(runs.invalid.any(1), np.nan, compute_moments(runs.scores)[1])
    panels = plots.Panels(len(tasks) * len(names), ax, len(names) if len(tasks) > 1 else None)
    for index, (task_index, key) in enumerate(itertools.product(range(len(tasks)), names)):
        ax, rows = panels.axes[index], runs.get_task_rows()[:, task_index]
        is_shown = runs.settings[key].notna() & ~agents.isin(ignored_keys[key])
        shown_rows = rows[is_shown.to_numpy()[rows]]
        positions = _configure_x_axis(ax, runs.settings[key].iloc[shown_rows])
        strip_y = _configure_y_axis(ax, means[rows], signs[task_index])
        _plot_settings(ax, runs, shown_rows, positions, means, agent_indices, strip_y)

        ax.set_xlabel(panels.wrap_text(key), **PLAIN_TEXT)
        if index % panels.column_count:
            ax.tick_params(labelleft=False, which="both")
        else:
            lines = filter(None, [tasks[task_index], f"mean {format_metric(runs.metric)}"])
            ax.set_ylabel("\n".join(map(panels.wrap_text, lines)), **PLAIN_TEXT)
    panels.add_height(panels.row_count * max(map(_rotate_crowded_ticks, panels.axes)))
    _add_legend(panels, runs, agent_names)
    return panels.axes[0]


def _resolve_keys(
    keys: str | Sequence[str] | None, results: xr.Dataset, settings: pd.DataFrame
) -> list[str]:
    known_keys = [str(key) for key in settings if key not in ("agent", "setting")]
    if keys is None:
        names = [key for key in known_keys if settings[key].nunique(dropna=False) > 1]
        if "agent" in results.coords:
            ignored_keys = list_ignored_keys(results, names)
            names = [key for key in names if not results["agent"].isin(ignored_keys[key]).all()]
    else:
        names = [*check_value("keys", tuple[str, ...], [keys] if isinstance(keys, str) else keys)]
    for name in names:
        if name not in known_keys:
            raise ValueError(f"{name!r} is not a key of results; {suggest_name(name, known_keys)}")
    if not names:
        raise ValueError(
            f"there is no hyperparameter to plot: keys={keys!r}, and results has the grid keys "
            f"{known_keys}; at least one must vary"
        )
    return names


def _configure_x_axis(ax: "Axes", labels: pd.Series) -> np.ndarray:
    """Sets the scale and the ticks, and returns the position of each label."""
    numbers = pd.to_numeric(labels, errors="coerce").to_numpy(float)
    codes, categories = labels.factorize(sort=bool(np.isfinite(numbers).all()))
    if not np.isfinite(numbers).all() or pd.api.types.is_bool_dtype(labels) or len(categories) < 3:
        ticks, positions = np.arange(len(categories), dtype=float), codes.astype(float)
        ax.set_xlim(-0.5, max(1, len(categories)) - 0.5)
    else:
        ticks, positions = np.unique(numbers), numbers
        _set_x_scale(ax, ticks)
        gaps = np.diff(ax.xaxis.get_transform().transform(ticks))
        if len(ticks) > _MAX_DISCRETE_COUNT or gaps.min() < gaps.max() / 3:
            return positions
        ax.set_xmargin(0.12)
        ax.set_xticks([], minor=True)
    stride = max(1, -(-len(ticks) // 12))
    texts = format_labels(categories.tolist())[::stride]
    width = max(16, _AXIS_CHARACTER_COUNT // max(1, len(texts)) - 1)
    texts = [x if len(x) <= width else textwrap.fill(x.replace("(", " (", 1), width) for x in texts]
    ax.set_xticks(ticks[::stride], texts, **PLAIN_TEXT)
    return positions


def _rotate_crowded_ticks(ax: "Axes") -> float:
    """Returns an estimate of the labels' height beyond one line, in inches."""
    from matplotlib.ticker import FixedLocator

    if not isinstance(ax.xaxis.get_major_locator(), FixedLocator):
        return 0
    texts = [label.get_text().splitlines() for label in ax.get_xticklabels()]
    width = max((len(line) for lines in texts for line in lines), default=0)
    if (width + 1) * len(texts) <= _AXIS_CHARACTER_COUNT:
        return 0.14 * (max(map(len, texts), default=1) - 1)
    ax.tick_params("x", rotation=90)
    return 0.07 * width


def _set_x_scale(ax: "Axes", values: np.ndarray) -> None:
    """Sets the scale on which the sorted, distinct `values` are nearest to evenly spaced."""
    from matplotlib.ticker import NullFormatter

    positive_values = values[values > 0]
    candidates: list[tuple[str, dict[str, Any], np.ndarray]] = [("linear", {}, values)]
    if values[0] >= 0 and values[-1] >= 4 * positive_values[0]:
        if values[0] > 0:
            candidates.append(("log", {}, np.log(values)))
        else:
            threshold = positive_values[0]
            options = {"linthresh": threshold, "linscale": 0.5}
            candidates.append(("symlog", options, np.log(np.maximum(values, threshold / 3))))
    if values[0] >= 0.5 and 0 < 4 * (1 - values[-1]) <= 1 - values[0]:  # Such as discounts.
        candidates.append(("logit", {}, np.log(values / (1 - values))))
    even_spacing = np.linspace(0, 1, len(values))
    errors = [np.abs((x - x[0]) / np.ptp(x) - even_spacing).sum() for _, _, x in candidates]
    if len(candidates) > 1 and values[-1] >= 100 * positive_values[0]:
        errors[0] *= 2  # A few samples over several decades can look evenly spaced by chance.
    name, options, _ = candidates[np.argmin(errors)]
    ax.set_xscale(name, **options)
    ax.xaxis.set_minor_formatter(NullFormatter())
    # Matplotlib's own labels overlap on these.
    if name == "logit" or (name == "log" and values[-1] < 30 * values[0]):
        distances = 1 - values if name == "logit" else values
        low, high = distances.min() / 1.1, distances.max() * 1.1
        powers = 10 ** np.arange(np.floor(np.log10(low)), np.log10(high))
        for multiples in [1], [1, 3], [1, 2, 5]:
            ticks = np.outer(powers, multiples).ravel()
            if len(ticks := ticks[(low <= ticks) & (ticks <= high)]) >= 3:
                break
        ticks = 1 - ticks if name == "logit" else ticks
        ax.set_xticks(ticks, [f"{tick:.10g}" for tick in ticks])


def _configure_y_axis(ax: "Axes", means: np.ndarray, sign: float) -> float:
    """Fixes the limits. Returns the centre of the strip, as a fraction of the panel's height."""
    finite_means = means[np.isfinite(means)]
    if len(magnitudes := np.abs(finite_means)):
        plots.set_y_scale(
            ax, finite_means, bool(magnitudes.max() > 100 * np.median(magnitudes) > 0)
        )
    ax.update_datalim(np.c_[np.ones_like(finite_means), finite_means], updatex=False)
    ax.autoscale_view(scalex=False)
    limits, strip_y = ax.get_ylim(), _STRIP_HEIGHT / 2
    if len(finite_means) < len(means):
        transform, edge = ax.yaxis.get_transform(), int(sign < 0)
        ticks = [y for y in ax.get_yticks() if limits[0] <= y <= limits[1] and len(finite_means)]
        ax.set_yticks(ticks)  # No tick is beside the strip, which has no score.
        ax.set_yticks([], minor=True)
        ends = transform.transform(np.array(limits))
        ends[edge] += (ends[edge] - ends[1 - edge]) * _STRIP_HEIGHT / (1 - _STRIP_HEIGHT)
        extended_limits = transform.inverted().transform(ends)
        ax.axhspan(limits[edge], extended_limits[edge], color="0.92", linewidth=0, zorder=0)
        limits, strip_y = tuple(extended_limits), abs(edge - strip_y)
    ax.set_ylim(limits)
    return strip_y


def _plot_settings(
    ax: "Axes",
    runs: Runs,
    rows: np.ndarray,
    positions: np.ndarray,
    means: np.ndarray,
    agent_indices: np.ndarray,
    strip_y: float,
) -> None:
    from matplotlib.transforms import offset_copy

    ax.update_datalim(np.c_[positions, np.ones_like(positions)], updatey=False)
    ax.autoscale_view(scaley=False)
    invalid, missing, means = runs.invalid[rows].any(1), runs.missing[rows].any(1), means[rows]
    agents, is_discrete = np.unique(agent_indices[rows]), len({*positions}) <= _MAX_DISCRETE_COUNT
    # At a shared value, the agents are side by side.
    spacing = min(5, 60 / max(1, len(agents) * len({*positions}))) * is_discrete
    size = np.clip(60 / np.sqrt(max(1, len(rows))), 1.5, 4.5)
    for order, agent_index in enumerate(agents):
        offset, style = spacing * (order - (len(agents) - 1) / 2), _get_agent_style(agent_index)
        style |= {"markersize": size, "alpha": 0.75, "rasterized": len(rows) > 2000}
        agent_strip_y = strip_y + 0.8 * _STRIP_HEIGHT * ((order + 0.5) / len(agents) - 0.5)
        hollow = {"markerfacecolor": "none"}
        for flags, is_in_strip, overrides in (
            (~np.isnan(means) & ~missing, False, {"markeredgewidth": 0}),
            (~np.isnan(means) & missing, False, hollow),
            (np.isnan(means) & ~invalid, True, hollow),
            (invalid, True, {"marker": "x"}),
        ):
            if (flags := flags & (agent_indices[rows] == agent_index)).any():
                y = np.full(flags.sum(), agent_strip_y) if is_in_strip else means[flags]
                transform = ax.get_xaxis_transform() if is_in_strip else ax.transData
                transform = offset_copy(transform, ax.get_figure(root=True), offset, units="points")
                ax.plot(positions[flags], y, transform=transform, **style | overrides)


def _get_agent_style(index: int) -> dict[str, Any]:
    return {"color": f"C{index}", "marker": _MARKERS[index % len(_MARKERS)], "linestyle": "none"}


def _add_legend(panels: plots.Panels, runs: Runs, agent_names: Sequence[str]) -> None:
    from matplotlib.lines import Line2D

    entries = [(str(name), _get_agent_style(i)) for i, name in enumerate(agent_names) if name != ""]
    neutral_style = {"color": "0.3", "linestyle": "none", "markerfacecolor": "none"}
    invalid = runs.invalid.any(1)
    counts = runs.count_by_outcome()
    causes = [x for x in ("diverged", "failed", "unscored") if np.any(counts.get(x, 0))]
    for flags, cause, marker in (
        (invalid, " or ".join(causes), "x"),
        (runs.missing.any(1) & ~invalid, "unfinished", "o"),
    ):
        if flags.any():
            label = f"has {cause} runs ({flags.sum():,} of {len(flags):,})"
            entries.append((label, neutral_style | {"marker": marker}))
    handles = [Line2D([], [], **style) for _, style in entries]
    panels.add_legend(handles, [label for label, _ in entries], "", below=True)
