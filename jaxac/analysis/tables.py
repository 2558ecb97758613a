"""Tables of statistics over seeds, with a row per setting."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from jaxac.analysis import statistics
from jaxac.analysis.export import ExportableFrame
from jaxac.analysis.metrics import get_signs
from jaxac.analysis.scoring import At, score_runs

_STATISTIC_COLUMNS = {
    *("mean", "std", "median", "iqm", "optimality_gap", "probability", "fraction", "low", "high"),
    *("runs", "diverged", "failed", "missing", "unscored"),
}


def summary(
    results: xr.Dataset, metric: str | None = None, *, at: At = None, confidence: float = 0.95
) -> ExportableFrame:
    """Returns per-setting statistics over seeds of `scores(results, metric, at=at)`.

    `low` and `high` are Student's t interval of the mean. `runs` counts the runs with a score.
    The others are `diverged`, `failed` (the simulator crashed), `unscored` (finished, but with no
    finite score) or `missing` (unfinished). A setting with a finished run that has no score has
    NaN for every statistic, because its other runs alone would overstate it;
    `interquartile_means` tolerates some such runs. Each task has its own rows.
    """
    runs = score_runs(results, metric, at)
    values = np.where(runs.invalid.any(1, keepdims=True), np.nan, runs.scores)
    _, mean, std = statistics.compute_moments(values)
    low, high = statistics.compute_mean_interval(values, confidence)
    median = pd.DataFrame(values).median(axis=1).to_numpy()
    columns = {"mean": mean, "std": std, "median": median, "low": low, "high": high}
    return make_table(runs.metric, runs.settings, runs.sizes, columns | runs.count_by_outcome())


def interquartile_means(
    results: xr.Dataset,
    metric: str | None = None,
    *,
    at: At = None,
    minimize: bool | None = None,
    confidence: float = 0.95,
) -> ExportableFrame:
    """Returns one row per setting, with `iqm`, the interquartile mean of its runs' scores.

    `low` and `high` are its t interval, and the counts are `summary`'s. A diverged or unscored
    run has the worst score, so `iqm` is infinite if there are more than 25% of them. It is NaN
    for a setting with such a run if the direction of `metric` is neither known nor given.
    """
    statistics.check_confidence(confidence)
    runs = score_runs(results, metric, at)
    signs = runs.broadcast_tasks(get_signs(results, runs.metric, minimize))
    estimates = np.array(
        [
            statistics.compute_interquartile_mean(sample, confidence)
            for sample in runs.list_samples(-signs * np.inf)
        ]
    )
    estimates[(np.isnan(signs) & runs.invalid).any(1)] = np.nan
    columns = dict(zip(("iqm", "low", "high"), estimates.T, strict=True))
    return make_table(runs.metric, runs.settings, runs.sizes, columns | runs.count_by_outcome())


def make_table(
    metric: str, settings: pd.DataFrame, dimensions: Iterable[Any], columns: Mapping[str, Any]
) -> ExportableFrame:
    """Returns `settings` and `columns` side by side, indexed by `dimensions`."""
    settings = settings.rename(columns=_get_column_name)
    table = ExportableFrame(settings.assign(**columns))
    if index_names := [*map(_get_column_name, dimensions)]:
        table = table.set_index(index_names)
    table.attrs["setting_columns"] = [*settings]
    return table.rename_axis(columns=metric)


def _get_column_name(key: Any) -> str:
    """Returns the column name of a grid key, suffixed if it collides with a statistic's name."""
    return f"{key} (setting)" if key in _STATISTIC_COLUMNS else key
