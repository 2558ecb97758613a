"""Comparison of two sweeps, setting by setting."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from jaxac.analysis import statistics
from jaxac.analysis.aggregates import warn_if_unfinished
from jaxac.analysis.export import ExportableFrame
from jaxac.analysis.metrics import list_tasks, make_direction_error, require_signs, resolve_metric
from jaxac.analysis.scoring import At, Runs, score_runs
from jaxac.analysis.tables import make_table
from jaxac.core.fields import check_value


def probability_of_improvement(
    results: xr.Dataset,
    baseline: xr.Dataset,
    metric: str | None = None,
    *,
    at: At = None,
    minimize: bool | None = None,
    average_tasks: bool = False,
    confidence: float = 0.95,
) -> ExportableFrame:
    """Returns, per setting, the `probability` that a run outperforms a run of `baseline`.

    A diverged or unscored run has the worst score, and a tie counts as 0.5. `low` and `high` are
    the interval, and the counts are `summary`'s. Settings are paired by the values of the keys
    that both sweeps vary, in any order, as axes or in a list. The seeds may differ.

    Runs are compared within a task, so each task has a row. With `average_tasks`, one row has the
    mean of the tasks' probabilities, and an unfinished run has the worst score too.
    """
    statistics.check_confidence(confidence)
    metric = resolve_metric(metric, results, baseline)
    average_tasks = check_value("average_tasks", bool, average_tasks)
    results, baseline = _align_tasks(results, baseline, average_tasks)
    (runs, samples, signs), (baseline_runs, baseline_samples, baseline_signs) = (
        _list_samples(x, score_runs(x, metric, at), minimize, average_tasks)
        for x in (results, baseline)
    )
    if average_tasks:
        warn_if_unfinished(runs, baseline_runs)
    shared_keys = [key for key in _list_keys(runs.settings) if key in baseline_runs.settings]
    rows, baseline_rows = _match_settings(runs.settings, baseline_runs.settings, shared_keys)
    if (signs[rows] != baseline_signs[baseline_rows]).any():
        raise make_direction_error(metric)

    estimates = [
        statistics.compute_improvement_probability(
            zip(samples[row], baseline_samples[baseline_row], strict=True), confidence
        )
        for row, baseline_row in zip(rows, baseline_rows, strict=True)
    ]
    columns = dict(zip(("probability", "low", "high"), np.transpose(estimates), strict=True))
    columns |= {name: x[rows] for name, x in runs.count_by_outcome().items()}
    for name, counts in baseline_runs.count_by_outcome().items():
        columns[f"baseline {name}"] = counts[baseline_rows]

    settings, dimensions = runs.settings.iloc[rows].reset_index(drop=True), [*runs.sizes]
    for key, labels in baseline_runs.settings.drop(columns=shared_keys).items():
        name = f"baseline {key}" if key in settings else key
        if key != "setting" or len(set(rows)) < len(rows):
            settings[name] = labels.to_numpy()[baseline_rows]
            dimensions += [name] * (key in baseline_runs.sizes)
    return make_table(metric, settings, dimensions, columns)


def _align_tasks(
    results: xr.Dataset, baseline: xr.Dataset, average_tasks: bool
) -> tuple[xr.Dataset, xr.Dataset]:
    """Gives both an `env` dimension if one has it, with the same labels if `average_tasks`."""
    if "env" not in results.dims and "env" not in baseline.dims:
        return results, baseline
    results, baseline = (
        x.expand_dims("env") if "env" in x.coords and not x["env"].ndim else x
        for x in (results, baseline)
    )
    tasks, baseline_tasks = list_tasks(results), list_tasks(baseline)
    if average_tasks:
        if {*tasks} != {*baseline_tasks}:
            raise ValueError(
                "average_tasks=True requires the same tasks in results and baseline; got "
                f"{tasks} and {baseline_tasks}"
            )
        return results, baseline.isel(env=[*map(baseline_tasks.index, tasks)])
    if any("env" not in x.coords for x in (results, baseline)) and len(tasks + baseline_tasks) > 2:
        warnings.warn(
            "only one of results and baseline has named tasks, so scores of different tasks are "
            "compared; select the matching task with sel(env=...)",
            stacklevel=3,
        )
    return results, baseline


def _list_samples(
    results: xr.Dataset, runs: Runs, minimize: bool | None, average_tasks: bool
) -> tuple[Runs, Any, np.ndarray]:
    """Returns the table's rows, and for each its tasks' scores (higher is better) and signs."""
    signs = runs.broadcast_tasks(require_signs(results, runs.metric, minimize))
    runs = runs._replace(scores=signs * runs.scores)
    if not average_tasks:
        return runs, [[sample] for sample in runs.list_samples(-np.inf)], signs
    rows = runs.get_task_rows()
    return runs.merge_tasks(), np.fmax(runs.scores, -np.inf)[rows], signs[rows]


def _list_keys(settings: pd.DataFrame) -> list[Any]:
    """`setting` is only a position in a list, so it is a key only where there is no other."""
    return [key for key in settings if key != "setting"] or [*settings]


def _match_settings(
    settings: pd.DataFrame, baseline_settings: pd.DataFrame, keys: list[Any]
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the row indices of each pair of settings that have the same values of `keys`."""

    def list_values(frame: pd.DataFrame) -> list[tuple[str, ...]]:
        return [tuple(map(_normalize_label, row)) for row in frame[keys].to_numpy(object)]

    rows_by_values: dict[tuple[str, ...], list[int]] = {}
    for row, values in enumerate(list_values(baseline_settings)):
        rows_by_values.setdefault(values, []).append(row)
    pairs = [
        (row, baseline_row)
        for row, values in enumerate(list_values(settings))
        for baseline_row in rows_by_values.get(values, [])
    ]
    if not pairs:
        raise ValueError(
            f"results and baseline have no setting with the same values of {keys}; select one "
            "value of a key in each, as in results.sel(...), to compare different values"
        )
    rows, baseline_rows = np.transpose(pairs)
    return rows, baseline_rows


def _normalize_label(label: Any) -> str:
    """An axis that also has a value such as None holds its numbers as text."""
    try:
        return str(float(label))
    except (TypeError, ValueError):
        return str(label)
