"""The order of a sweep's settings, from best to worst."""

import warnings
from typing import Any

import numpy as np
import xarray as xr

from jaxac.analysis.labels import format_metric
from jaxac.analysis.metrics import get_signs, resolve_ranking_metric
from jaxac.analysis.normalization import ReferenceScores, has_listed_tasks, make_comparable
from jaxac.analysis.scoring import At, Runs, score_runs
from jaxac.analysis.settings import make_setting
from jaxac.analysis.statistics import compute_moments


def best(
    results: xr.Dataset,
    metric: str | None = None,
    *,
    at: At = None,
    minimize: bool | None = None,
    reference_scores: ReferenceScores = None,
) -> dict[str, Any]:
    """Returns the setting with the best mean score, for `results.sel` and `agent.replace(**...)`.

    The default metric is `eval_return` if it was recorded, and otherwise `episode_return`.
    A setting ranks below any that has more runs with a score. `minimize` is required, except for
    returns and for the step counts of the built-in tasks that terminate.

    With several tasks, the mean is that of `normalize_scores` over all of them. The setting never
    includes the `env` dimension.
    """
    runs, ranked_rows = rank_settings(results, metric, at, minimize, reference_scores)
    labels = runs.settings.iloc[ranked_rows[:1]].to_dict("list")
    setting = {name: labels.pop(name)[0] for name in runs.sizes}
    selection = results.isel(runs.get_indexers(ranked_rows[0]))
    return make_setting(selection, setting, [key for key in labels if not selection[key].ndim])


def rank_settings(
    results: xr.Dataset,
    metric: str | None,
    at: At,
    minimize: bool | None,
    reference_scores: ReferenceScores = None,
) -> tuple[Runs, np.ndarray]:
    """Returns the runs and `sort_settings`' order. It requires a direction and a score.

    The rows enumerate every dimension but `env`, and the scores are `make_comparable`'s.
    """
    runs = score_runs(results, resolve_ranking_metric(metric, results), at)
    runs = make_comparable(results, runs, minimize, reference_scores).merge_tasks()
    if np.isnan(runs.scores).all():
        raise ValueError(
            f"no setting has a score for metric={runs.metric!r} and at={at}: every run diverged, "
            "is unfinished or has no value there"
        )
    if has_listed_tasks(results):
        warnings.warn(
            "env is a key of a list of settings, so raw scores of different tasks are compared; "
            "pass a dict of environments to sweep, to rank by normalized score",
            stacklevel=3,
        )
    # Unlike divergence, these need not be the fault of the setting that they demote.
    for flags, cause in (
        (runs.missing, "are unfinished"),
        (runs.failed, "failed in their simulator"),
        (runs.unscored, f"have no {runs.metric}"),
    ):
        if flags.any() and len(flags) > 1:
            warnings.warn(
                f"{flags.sum():,} runs {cause}, in {flags.any(1).sum():,} of {len(flags):,} "
                "settings; a setting ranks below any that has more runs with a score",
                stacklevel=3,
            )
    return runs, sort_settings(runs)


def make_sort_keys(results: xr.Dataset, runs: Runs, minimize: bool | None) -> tuple[Runs, str]:
    """Returns the scores by which a plot prefers settings, and a template naming the criterion.

    If the metric has no known direction, the final return decides.
    """
    if not np.isnan(get_signs(results, runs.metric, minimize)).any():
        return make_comparable(results, runs, minimize), "best {}"
    if {"eval_return", "episode_return"} & {*results}:
        metric = resolve_ranking_metric(None, results)
        returns = score_runs(results, metric, None)
        if [*returns.sizes.items()] == [*runs.sizes.items()]:
            criterion = f"best {{}} by {format_metric(metric)}"
            return make_comparable(results, returns, None), criterion
    return runs._replace(scores=np.zeros_like(runs.scores)), "first {}"


def sort_settings(runs: Runs) -> np.ndarray:
    """Returns the rows of `runs`, by descending count of scores and then by descending mean."""
    count, mean, _ = compute_moments(runs.scores)
    return np.lexsort((-mean, -count))
