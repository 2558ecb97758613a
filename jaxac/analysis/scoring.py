"""One score per run, and the reason for each run that has none."""

import numbers
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from jaxac.analysis.metrics import resolve_metric

At = int | slice | None
"""An episode or step number; an inclusive slice of them to average over; or None for the last."""


class Runs(NamedTuple):
    """A sweep's runs, as matrices with a row per setting and a column per seed."""

    metric: str
    settings: pd.DataFrame
    """The labels of each row: a column per dimension, then one per key of a list of settings."""
    sizes: dict[Any, int]
    """The dimensions that the rows enumerate, in row-major order."""
    scores: np.ndarray
    """NaN for each run that is flagged below."""
    diverged: np.ndarray
    failed: np.ndarray
    """Those of `diverged` whose simulator crashed."""
    missing: np.ndarray
    """The runs that have not finished."""
    unscored: np.ndarray
    """The runs that finished without diverging, but have no finite score."""

    @property
    def invalid(self) -> np.ndarray:
        """The finished runs without a score."""
        return self.diverged | self.unscored

    def count_by_outcome(self) -> dict[str, np.ndarray]:
        """Returns each setting's run counts. Those after `diverged` are omitted if all 0."""
        flags = {"runs": ~np.isnan(self.scores), "diverged": self.diverged & ~self.failed}
        rare_flags = {"failed": self.failed, "missing": self.missing, "unscored": self.unscored}
        flags |= {name: x for name, x in rare_flags.items() if x.any()}
        return {name: x.sum(1) for name, x in flags.items()}

    def list_samples(self, invalid_score: float | np.ndarray) -> list[np.ndarray]:
        """Returns the scores of each setting's finished runs, the invalid ones included."""
        rows = np.where(self.invalid, invalid_score, self.scores)
        return [row[~is_missing] for row, is_missing in zip(rows, self.missing, strict=True)]

    def get_indexers(self, row: int) -> dict[Any, Any]:
        """Returns the setting in `row`, as indexers for `isel`."""
        return dict(zip(self.sizes, np.unravel_index(row, [*self.sizes.values()]), strict=True))

    def get_task_rows(self) -> np.ndarray:
        """Returns the row indices, as a matrix with a column per label of the `env` dimension."""
        rows = np.arange(len(self.scores)).reshape([*self.sizes.values()])
        if "env" in self.sizes:
            rows = np.moveaxis(rows, [*self.sizes].index("env"), -1)
        return rows.reshape(-1, self.sizes.get("env", 1))

    def broadcast_tasks(self, task_values: np.ndarray) -> np.ndarray:
        """Returns a column with, for each row, its task's element of `task_values`."""
        column = np.empty((len(self.scores), 1), task_values.dtype)
        column[self.get_task_rows(), 0] = task_values
        return column

    def merge_tasks(self) -> "Runs":
        """Returns a row per setting, with the runs of one task after another as its columns."""
        rows = self.get_task_rows()
        codes = {name: x.factorize()[0][rows] for name, x in self.settings.items() if name != "env"}
        keys = [name for name, x in codes.items() if (x == x[:, :1]).all()]
        return Runs(
            self.metric,
            self.settings[keys].iloc[rows[:, 0]].reset_index(drop=True),
            {name: size for name, size in self.sizes.items() if name != "env"},
            *(
                matrix[rows].reshape(len(rows), -1)
                for matrix in (self.scores, self.diverged, self.failed, self.missing, self.unscored)
            ),
        )


def scores(results: xr.Dataset, metric: str | None = None, *, at: At = None) -> xr.DataArray:
    """Returns one score per run: `metric` at `at`, or NaN for a run that has none.

    xarray's `mean` skips NaN, and so omits those runs; `summary` accounts for them.
    """
    values = get_values(results, resolve_metric(metric, results))
    if (dimension := get_time_dimension(values)) is None:
        if at is not None:
            raise ValueError(
                f"at must be None, because metric={values.name!r} has no episode or step "
                f"dimension; got at={at}"
            )
        values = values.astype(float)
    else:
        values = _average_window(results, values, dimension, at)
    diverged, missing = get_run_flags(results)
    return values.where(np.isfinite(values) & ~diverged & ~missing).transpose(..., "seed")


def score_runs(results: xr.Dataset, metric: str | None, at: At) -> Runs:
    values = scores(results, metric, at=at)
    template = values.isel(seed=0, drop=True)
    keys = [name for name, x in template.coords.items() if x.ndim and name not in template.dims]
    labels = {
        name: template[name].variable.set_dims(template.sizes).values.ravel()
        for name in (*template.dims, *keys)
    }
    matrix, diverged, missing, failed = (
        x.variable.set_dims(values.sizes).values.reshape(template.size, -1)
        for x in (values, *get_run_flags(results), _get_failed_flags(results))
    )
    settings, sizes = pd.DataFrame(labels, range(template.size)), dict(template.sizes)
    unscored = np.isnan(matrix) & ~diverged & ~missing
    return Runs(
        str(values.name), settings, sizes, matrix, diverged, failed & diverged, missing, unscored
    )


def get_values(results: xr.Dataset, metric: str) -> xr.DataArray:
    """Returns `results[metric]`, with a `seed` dimension even if one seed was selected."""
    values = results[metric]
    return values if "seed" in values.dims else values.expand_dims("seed")


def get_run_flags(results: xr.Dataset) -> tuple[xr.DataArray, xr.DataArray]:
    """Returns whether each run diverged, and whether it is unfinished or padding from a join."""
    missing = results["diverged"].isnull() | (results.get("finished", True) != 1)
    return (results["diverged"] == 1) & ~missing, missing


def _get_failed_flags(results: xr.Dataset) -> xr.DataArray:
    return results["failed"] == 1 if "failed" in results.data_vars else xr.DataArray(False)


def get_time_dimension(values: xr.DataArray) -> str | None:
    return next((name for name in ("episode", "step") if name in values.dims), None)


def select_window(values: xr.DataArray, dimension: str, at: At) -> xr.DataArray:
    """Returns the part of `values` that `at` selects along the time `dimension`."""
    first, last = values[dimension].values[[0, -1]]
    span = at if isinstance(at, slice) else slice(*[last if at is None else at] * 2)
    ends = [end for end in (span.start, span.stop) if end is not None]
    if span.step is not None or not all(map(_is_nonnegative_number, ends)):
        raise ValueError(
            f"at must contain {dimension} numbers, from {first} to {last}, as one number or a "
            f"slice with no step; got at={at!r}"
        )
    window = values.sel({dimension: span})
    if not window.sizes[dimension] or max(ends, default=0) > last:
        problem = "extends beyond the last" if window.sizes[dimension] else "selects no"
        raise ValueError(
            f"at={_format_at(at)} {problem} recorded {dimension}; the recorded range is "
            f"{first} to {last}"
        )
    return window


def _average_window(
    results: xr.Dataset, values: xr.DataArray, dimension: str, at: At
) -> xr.DataArray:
    """NaN is no measurement, except where an evaluation was due: there it voids the score."""
    window = select_window(values, dimension, at)
    is_measured = window.notnull()
    total = window.reduce(np.nansum, dimension, dtype=float)
    mean = (total / is_measured.sum(dimension)).rename(values.name)
    if values.name not in ("eval_return", "eval_length"):
        return mean
    is_due = _find_evaluations(results, window, dimension)
    if not is_due.any():
        is_evaluated = _find_evaluations(results, values, dimension)
        points = values[dimension].values[is_evaluated.any({*is_evaluated.dims} - {dimension})]
        if len(points):
            raise ValueError(
                f"at={_format_at(at)} selects no evaluation of metric={values.name!r}; the "
                f"evaluated {dimension}s are {np.array2string(points, threshold=6)}"
            )
    return mean.where((is_measured | ~is_due).all(dimension))


def _find_evaluations(results: xr.Dataset, values: xr.DataArray, dimension: str) -> xr.DataArray:
    """Returns where each setting was scheduled to be evaluated, or has a run that was."""
    is_due, time = values.notnull().any("seed"), values[dimension]
    if interval := results.attrs.get("eval_every"):
        is_due = is_due | (time % interval == 0) | (time == results.attrs.get(f"{dimension}s", 0))
    return is_due


def _is_nonnegative_number(value: Any) -> bool:
    number = value.item() if getattr(value, "ndim", None) == 0 else value
    return isinstance(number, numbers.Real) and not isinstance(number, bool) and float(number) >= 0


def _format_at(at: At) -> str:
    return f"slice({at.start}, {at.stop})" if isinstance(at, slice) else str(at)
