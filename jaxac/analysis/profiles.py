"""Performance profiles: the fraction of runs above each normalized score."""

from typing import TYPE_CHECKING

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from jaxac.analysis import bootstrap, plots
from jaxac.analysis.aggregates import score_tasks, warn_if_unfinished
from jaxac.analysis.export import ExportableFrame
from jaxac.analysis.labels import format_metric, format_setting
from jaxac.analysis.normalization import ReferenceScores
from jaxac.analysis.scoring import At
from jaxac.analysis.statistics import check_confidence
from jaxac.analysis.tables import make_table

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_THRESHOLD_COUNT = 101


def compute_performance_profiles(
    results: xr.Dataset,
    metric: str | None = None,
    *,
    at: At = None,
    minimize: bool | None = None,
    reference_scores: ReferenceScores = None,
    min_score: float | None = None,
    thresholds: ArrayLike | None = None,
    confidence: float = 0.95,
) -> ExportableFrame:
    """Returns, per setting and `threshold`, the `fraction` of runs with a higher normalized score.

    `low` and `high` are a pointwise interval, from resampling the runs within each task. The counts
    are `summary`'s.

    Args:
        results, metric, at, minimize, reference_scores, min_score: as for `normalize_scores`.
        thresholds: by default 101 scores, which span 0 to 1 and the middle 90% of all runs.
        confidence: the level of the intervals.
    """
    check_confidence(confidence)
    runs, scores = score_tasks(results, metric, at, minimize, reference_scores, min_score)
    points = _resolve_thresholds(thresholds, scores)
    warn_if_unfinished(runs)
    profiles = np.hstack([_compute_profile(matrix, points, confidence) for matrix in scores])
    rows = np.arange(len(scores)).repeat(len(points))
    columns = dict(zip(("fraction", "low", "high"), profiles, strict=True))
    columns |= {name: counts[rows] for name, counts in runs.count_by_outcome().items()}
    name = "score threshold" if "threshold" in runs.settings else "threshold"
    settings = runs.settings.iloc[rows].assign(**{name: np.tile(points, len(scores))})
    return make_table(runs.metric, settings, [*runs.sizes, name], columns)


def plot_performance_profiles(
    results: xr.Dataset,
    metric: str | None = None,
    *,
    at: At = None,
    minimize: bool | None = None,
    reference_scores: ReferenceScores = None,
    min_score: float | None = None,
    thresholds: ArrayLike | None = None,
    confidence: float = 0.95,
    ax: "Axes | None" = None,
) -> "Axes":
    """Plots `compute_performance_profiles`, with the intervals as bands. A higher curve is better.

    Of many settings, it plots those that `learning_curves` would, and the legend says so.
    """
    check_confidence(confidence)
    runs, scores = score_tasks(results, metric, at, minimize, reference_scores, min_score)
    points = _resolve_thresholds(thresholds, scores)
    warn_if_unfinished(runs)
    rows, title = plots.select_settings(runs, "best {}")

    panels, lines = plots.Panels(1, ax), []
    (ax,) = panels.axes
    for index, row in enumerate(rows):
        fraction, low, high = _compute_profile(scores[row], points, confidence)
        lines += ax.plot(points, fraction, **panels.get_line_style(index))
        ax.fill_between(points, low, high, color=lines[-1].get_color(), **plots.BAND_STYLE)
    ax.set_xlabel(f"{format_metric(runs.metric)}, τ", **plots.PLAIN_TEXT)
    ax.set(ylabel="fraction of runs with score > τ", ylim=(-0.02, 1.02), xmargin=0)
    panels.add_legend(lines, [format_setting(runs, row) for row in rows], title)
    return ax


def _compute_profile(scores: np.ndarray, thresholds: np.ndarray, confidence: float) -> np.ndarray:
    """Returns the fractions and their bounds, as rows, for `scores` of shape (task, seed)."""
    seed_count = scores.shape[1]
    counts = [seed_count - row.searchsorted(thresholds, "right") for row in np.sort(scores)]
    fractions = np.array(counts) / seed_count
    bounds = bootstrap.compute_fraction_intervals(fractions, seed_count, confidence)
    return np.vstack([np.sum(counts, 0) / scores.size, bounds])


def _resolve_thresholds(thresholds: ArrayLike | None, scores: np.ndarray) -> np.ndarray:
    if thresholds is None:
        finite_scores = np.sort(scores[np.isfinite(scores)])
        trim_count = -(-len(finite_scores) // 20)
        kept = finite_scores[trim_count : len(finite_scores) - trim_count]
        return np.linspace(kept.min(initial=0), kept.max(initial=1), _THRESHOLD_COUNT).round(12)
    points = np.atleast_1d(thresholds)
    if points.dtype.kind not in "iuf" or points.ndim > 1 or not points.size:
        raise ValueError(f"thresholds must be one or more numbers; got {thresholds!r}")
    if not np.isfinite(points).all():
        raise ValueError(f"thresholds must be finite; got {thresholds!r}")
    return np.unique(points).astype(float)
