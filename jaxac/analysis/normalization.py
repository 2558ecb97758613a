"""Scores on a scale that is common to all tasks, on which higher is better."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from jaxac.analysis.metrics import get_signs, list_tasks, require_signs, resolve_ranking_metric
from jaxac.analysis.scoring import At, Runs, score_runs
from jaxac.analysis.statistics import compute_win_rates
from jaxac.core.fields import check_value, suggest_name

ReferenceScores = Mapping[str, tuple[float, float]] | tuple[float, float] | None
"""The raw scores that map to 0 and to 1: a pair for each task's name, or one pair for all."""


def normalize_scores(
    results: xr.Dataset,
    metric: str | None = None,
    *,
    at: At = None,
    minimize: bool | None = None,
    reference_scores: ReferenceScores = None,
    min_score: float | None = None,
) -> xr.DataArray:
    """Returns one score per run, on a scale common to all tasks. Higher is always better.

    By default a score is a rank: the fraction of the other finished runs on the same task that the
    run outperforms, with a tie as 0.5. An outlier moves another run by one rank at most. Ranks are
    relative to `results`, so they change with the agents and settings in it.

    A diverged, failed, unscored or unfinished run has the lowest possible score: 0 for ranks, and
    -inf with `reference_scores`.

    Args:
        results, metric, at, minimize: as for `best`.
        reference_scores: for each task's name, the raw scores that map linearly to 0 and to 1,
            such as a random policy's and an expert's. One pair applies to every task.
        min_score: a lower bound, to which lower scores and runs without a score are raised.
    """
    runs = score_runs(results, resolve_ranking_metric(metric, results), at)
    runs = normalize_runs(results, runs, minimize, reference_scores)
    matrix = apply_min_score(runs.scores, reference_scores, min_score)
    dimensions = [*runs.sizes, "seed"]
    coords = {name: x for name, x in results.coords.items() if {*x.dims} <= {*dimensions}}
    if "seed" in coords and not coords["seed"].ndim:
        coords["seed"] = coords["seed"].expand_dims("seed")
    name = describe_scale(runs.metric, reference_scores)
    return xr.DataArray(matrix.reshape(*runs.sizes.values(), -1), coords, dimensions, name)


def normalize_runs(
    results: xr.Dataset, runs: Runs, minimize: bool | None, reference_scores: ReferenceScores
) -> Runs:
    """Returns `runs` with normalized scores. A run without a score keeps its NaN."""
    if has_listed_tasks(results):
        raise ValueError(
            "scores cannot be normalized where env is a key of a list of settings; pass a dict of "
            "environments to sweep, which makes env a dimension"
        )
    if reference_scores is None:
        return rank_runs(runs, require_signs(results, runs.metric, minimize))
    pairs = _list_reference_pairs(results, runs.metric, minimize, reference_scores)
    zero_score, unit_score = map(runs.broadcast_tasks, pairs.T)
    return runs._replace(scores=(runs.scores - zero_score) / (unit_score - zero_score))


def make_comparable(
    results: xr.Dataset, runs: Runs, minimize: bool | None, reference_scores: ReferenceScores = None
) -> Runs:
    """Returns `runs` with scores of which higher is better, normalized only if that is needed."""
    if reference_scores is not None or runs.sizes.get("env", 1) > 1:
        return normalize_runs(results, runs, minimize, reference_scores)
    return runs._replace(scores=runs.scores * require_signs(results, runs.metric, minimize))


def normalize_for_display(
    results: xr.Dataset, runs: Runs, minimize: bool | None, reference_scores: ReferenceScores
) -> Runs:
    """Normalizes and renames the metric if that is needed. Without a direction, ranks ascend."""
    if reference_scores is not None:
        runs = normalize_runs(results, runs, minimize, reference_scores)
    elif runs.sizes.get("env", 1) > 1:
        runs = rank_runs(runs, np.nan_to_num(get_signs(results, runs.metric, minimize), nan=1))
    else:
        return runs
    return runs._replace(metric=describe_scale(runs.metric, reference_scores))


def rank_runs(runs: Runs, signs: np.ndarray) -> Runs:
    """Replaces each score by the fraction of its task's other finished runs that it outperforms."""
    ranks = np.full_like(runs.scores, 0.5)
    for rows, sign in zip(runs.get_task_rows().T, signs, strict=True):
        values = np.where(runs.invalid[rows], -np.inf, sign * runs.scores[rows])
        if (count := len(finished_values := values[~runs.missing[rows]])) > 1:
            ranks[rows] = (compute_win_rates(values, finished_values) - 0.5 / count) / (
                1 - 1 / count
            )
    return runs._replace(scores=np.where(np.isnan(runs.scores), np.nan, ranks.clip(0, 1)))


def apply_min_score(
    scores: np.ndarray, reference_scores: ReferenceScores, min_score: float | None
) -> np.ndarray:
    """Returns normalized `scores`, with the lowest possible score in place of NaN."""
    if (min_score := check_value("min_score", float | None, min_score)) is None:
        min_score = 0 if reference_scores is None else -np.inf
    return np.fmax(scores, min_score)


def describe_scale(metric: str, reference_scores: ReferenceScores) -> str:
    return f"{'rank-' * (reference_scores is None)}normalized {metric}"


def has_listed_tasks(results: xr.Dataset) -> bool:
    """Whether the task varies along a list of settings, in place of a dimension of its own."""
    is_listed = "env" in results.coords and "env" not in results.dims
    return is_listed and len({*results["env"].values.flat}) > 1


def _list_reference_pairs(
    results: xr.Dataset, metric: str, minimize: bool | None, reference_scores: Any
) -> np.ndarray:
    """Checks `reference_scores`, and returns a row with each task's pair."""
    pairs = []
    for task, sign in zip(list_tasks(results), get_signs(results, metric, minimize), strict=True):
        name, value = "reference_scores", reference_scores
        if isinstance(reference_scores, Mapping):
            if task is None:
                raise ValueError(
                    "results has no named tasks, so reference_scores must be one pair of numbers; "
                    f"got {reference_scores!r}"
                )
            if task not in reference_scores:
                hint = suggest_name(task, map(str, reference_scores))
                raise ValueError(f"reference_scores has no key for the task {task!r}; {hint}")
            name, value = f"reference_scores[{task!r}]", reference_scores[task]
        try:
            pair = np.asarray(value, float)
        except (TypeError, ValueError):
            pair = np.empty(0)
        if pair.shape != (2,) or not np.isfinite(pair).all() or pair[0] == pair[1]:
            raise ValueError(
                f"{name} must be two different finite numbers, the raw scores that map to 0 and "
                f"to 1; got {value!r}"
            )
        if sign * (pair[1] - pair[0]) < 0:
            raise ValueError(
                f"{name} must list the worse score first, and {'lower' if sign < 0 else 'higher'} "
                f"is better for metric={metric!r}; got {value!r}"
            )
        pairs.append(pair)
    return np.array(pairs)
