"""Statistics of normalized scores over all tasks and seeds, with a row per setting."""

import warnings
from collections.abc import Sequence

import numpy as np
import xarray as xr

from jaxac.analysis import bootstrap
from jaxac.analysis.export import ExportableFrame
from jaxac.analysis.metrics import resolve_ranking_metric
from jaxac.analysis.normalization import (
    ReferenceScores,
    apply_min_score,
    describe_scale,
    normalize_runs,
)
from jaxac.analysis.scoring import At, Runs, score_runs
from jaxac.analysis.statistics import check_confidence
from jaxac.analysis.tables import make_table
from jaxac.core import Count
from jaxac.core.fields import check_value, suggest_name

STATISTICS = "iqm", "mean", "median", "optimality_gap"


def aggregate_scores(
    results: xr.Dataset,
    metric: str | None = None,
    *,
    at: At = None,
    minimize: bool | None = None,
    reference_scores: ReferenceScores = None,
    min_score: float | None = None,
    statistics: str | Sequence[str] = STATISTICS,
    confidence: float = 0.95,
    resample_count: int = 10_000,
) -> ExportableFrame:
    """Returns statistics of `normalize_scores` over all tasks, with a row per agent and setting.

    Each statistic has the columns `NAME`, `NAME low` and `NAME high`. The interval is a
    deterministic bootstrap that resamples the runs within each task. The counts are `summary`'s.
    No setting is selected: the best of many rows has selection bias, which `select` avoids.

    Args:
        results, metric, at, minimize, reference_scores, min_score: as for `normalize_scores`.
        statistics: any of `iqm`, the mean of the middle half of all runs; `mean` and `median`, of
            the tasks' mean scores; and `optimality_gap`, the mean shortfall of a run below 1.
        confidence: the level of the intervals.
        resample_count: the number of bootstrap resamples.
    """
    check_confidence(confidence)
    resample_count = check_value("resample_count", Count, resample_count)
    names = [statistics] if isinstance(statistics, str) else statistics
    for name in check_value("statistics", tuple[str, ...], names):
        if name not in STATISTICS:
            raise ValueError(f"statistics includes {name!r}; {suggest_name(name, STATISTICS)}")
    runs, scores = score_tasks(results, metric, at, minimize, reference_scores, min_score)
    warn_if_unfinished(runs)

    estimates = _compute_statistics(scores)
    low, high = bootstrap.compute_intervals(scores, _compute_statistics, confidence, resample_count)
    columns = {
        name + suffix: values[STATISTICS.index(name)]
        for name in names
        for suffix, values in (("", estimates), (" low", low), (" high", high))
    }
    return make_table(runs.metric, runs.settings, runs.sizes, columns | runs.count_by_outcome())


def score_tasks(
    results: xr.Dataset,
    metric: str | None,
    at: At,
    minimize: bool | None,
    reference_scores: ReferenceScores,
    min_score: float | None,
) -> tuple[Runs, np.ndarray]:
    """Returns the runs of each setting, and `normalize_scores` with shape (setting, task, seed)."""
    runs = score_runs(results, resolve_ranking_metric(metric, results), at)
    runs = normalize_runs(results, runs, minimize, reference_scores)
    scores = apply_min_score(runs.scores, reference_scores, min_score)[runs.get_task_rows()]
    return runs.merge_tasks()._replace(metric=describe_scale(runs.metric, reference_scores)), scores


def warn_if_unfinished(*all_runs: Runs) -> None:
    if count := sum(runs.missing.sum() for runs in all_runs):
        warnings.warn(
            f"{count:,} runs are unfinished, and count with the lowest score; to omit them, select "
            "the finished seeds, settings or tasks with results.sel",
            stacklevel=3,
        )


def _compute_statistics(scores: np.ndarray) -> np.ndarray:
    """Returns `STATISTICS`, as rows, for a batch of score matrices of shape (task, seed)."""
    batch_size, task_count, seed_count = scores.shape
    run_count = task_count * seed_count
    task_means = np.sort(np.einsum("btn->bt", scores)) / seed_count
    sorted_scores = np.sort(scores.reshape(batch_size, run_count))
    return np.array(
        [
            _trim_mean(sorted_scores, run_count // 4),
            _trim_mean(task_means, 0),
            _trim_mean(task_means, (task_count - 1) // 2),
            1 - _trim_mean(np.minimum(sorted_scores, 1), 0),
        ]
    )


def _trim_mean(sorted_rows: np.ndarray, trim_count: int) -> np.ndarray:
    kept = sorted_rows[:, trim_count : sorted_rows.shape[1] - trim_count]
    return np.einsum("bn->b", kept) / kept.shape[1]  # `mean` is slower on short rows.
