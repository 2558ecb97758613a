"""The mean score over two dimensions of a grid."""

import textwrap
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from jaxac.analysis import scoring, statistics
from jaxac.analysis.labels import format_labels, format_metric
from jaxac.analysis.normalization import ReferenceScores, normalize_for_display
from jaxac.analysis.plots import PLAIN_TEXT, create_axes
from jaxac.analysis.ranking import make_sort_keys, sort_settings
from jaxac.analysis.scoring import At
from jaxac.core.fields import suggest_name

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_TICK_COUNT = 12


def heat_map(
    results: xr.Dataset,
    x: str,
    y: str,
    metric: str | None = None,
    *,
    at: At = None,
    minimize: bool | None = None,
    reference_scores: ReferenceScores = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """Plots the mean score over grid keys `x` and `y`, at the best values of the other keys.

    A cell whose setting has a diverged or unscored run has a cross in place of a colour. A circle
    marks one with unfinished runs. With several tasks the scores are `normalize_scores`', and are
    averaged over the tasks unless `x` or `y` is `env`.
    """
    runs = scoring.score_runs(results, metric, at)
    for parameter, name in ("x", x), ("y", y):
        if name not in runs.sizes:
            raise ValueError(
                f"{parameter}={name!r} is not a grid dimension of results; "
                f"{suggest_name(name, map(str, runs.sizes))}"
            )
    if x == y:
        raise ValueError(f"x and y must be different dimensions; got x={x!r}, y={y!r}")
    sort_keys, criterion = make_sort_keys(results, runs, minimize)
    runs = normalize_for_display(results, runs, minimize, reference_scores)
    if reference_scores is not None:
        sort_keys, criterion = runs, "best {}"
    if "env" not in (x, y):
        runs, sort_keys = runs.merge_tasks(), sort_keys.merge_tasks()
    rows = sort_settings(sort_keys)
    ranks = xr.DataArray(np.argsort(rows).reshape(*runs.sizes.values()), dims=[*runs.sizes])
    cell_rows = rows[ranks.min([*runs.sizes.keys() - {x, y}]).transpose(y, x).values]
    invalid, missing = runs.invalid.any(1)[cell_rows], runs.missing.any(1)[cell_rows]
    mean = np.where(invalid, np.nan, statistics.compute_moments(runs.scores)[1][cell_rows])

    ax = ax or create_axes()
    image = ax.imshow(mean, origin="lower", aspect="auto", cmap="viridis")
    label = f"mean {format_metric(runs.metric)}"
    if cell_rows.size < len(rows):
        label += f", at the {criterion.format('other values')}"
    ax.figure.colorbar(image, ax=ax).set_label(textwrap.fill(label, 56), **PLAIN_TEXT)
    notes = []
    for flags, marker, note in (
        (invalid, "X", "×: some runs have no score"),
        (missing & ~invalid, "o", "○: some runs are missing"),
    ):
        if flags.any():
            ax.scatter(*np.nonzero(flags)[::-1], marker=marker, color="white", edgecolors="black")
            notes.append(note)
    ax.set_title("; ".join(notes), loc="right", fontsize="small")
    for axis, name in (ax.xaxis, x), (ax.yaxis, y):
        labels = format_labels(results[name].values.tolist())
        ticks = range(0, len(labels), -(-len(labels) // MAX_TICK_COUNT))
        axis.set_ticks(ticks, [textwrap.fill(labels[i], 30) for i in ticks], **PLAIN_TEXT)
        axis.set_label_text(name, **PLAIN_TEXT)
    widths = [min(len(label.get_text()), 30) for label in ax.get_xticklabels()]
    if max(widths) * len(widths) > 48:
        ax.tick_params("x", rotation=90)
    return ax
