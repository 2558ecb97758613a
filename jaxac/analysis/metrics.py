"""The choice of a metric, and whether its lower or its higher values are better."""

import numpy as np
import xarray as xr

from jaxac.core.fields import check_value, suggest_name

RETURN_METRICS = "episode_return", "eval_return"
LENGTH_METRICS = "episode_length", "eval_length", "total_steps"
_FLAG_NAMES = "diverged", "failed", "finished"
_TERMINATES_AT_GOAL = {"Acrobot": True, "CartPole": False, "MountainCar": True, "PuddleWorld": True}
"""For the built-in tasks that terminate, whether they do so on success rather than on failure."""


def resolve_metric(metric: str | None, *datasets: xr.Dataset) -> str:
    """Checks that `datasets` have `metric`. None is the first standard metric that all have."""
    for results in datasets:
        if not isinstance(results, xr.Dataset):
            raise TypeError(
                "results must be a sweep's Dataset, or a selection such as "
                f"results.sel(agent=...); got {type(results).__name__}"
            )
    names = [str(name) for name in datasets[0] if all(name in x.data_vars for x in datasets)]
    if metric is None:
        standard_names = (name for name in RETURN_METRICS + LENGTH_METRICS if name in names)
        metric = next(standard_names, "episode_return")
    if check_value("metric", str, metric) not in names:
        metric_names = [x for x in names if x not in _FLAG_NAMES and not x.startswith("state")]
        hint = suggest_name(metric, metric_names)
        if metric in ("eval_return", "eval_length") and "eval_every" not in datasets[0].attrs:
            hint = "it is recorded only with eval_every"
        raise ValueError(f"metric={metric!r} is not in results; {hint}")
    return metric


def resolve_ranking_metric(metric: str | None, results: xr.Dataset) -> str:
    """`resolve_metric` for choosing a setting, where the default is `eval_return` if recorded."""
    resolved = resolve_metric(metric, results)
    return "eval_return" if metric is None and "eval_return" in results else resolved


def list_curve_metrics(results: xr.Dataset) -> list[str]:
    """Returns the variables that have a time dimension, the standard ones first."""
    names = [str(name) for name, x in results.items() if {"episode", "step"} & {*x.dims}]
    return [*dict.fromkeys([x for x in RETURN_METRICS + LENGTH_METRICS if x in names] + names)]


def list_tasks(results: xr.Dataset) -> list[str | None]:
    """Returns the labels of the `env` dimension, or one item if there is no such dimension."""
    if "env" in results.dims:
        return [str(label) for label in results["env"].values]
    return [str(results["env"].item()) if "env" in results and not results["env"].ndim else None]


def get_signs(results: xr.Dataset, metric: str, minimize: bool | None) -> np.ndarray:
    """Returns, for each task, 1 if higher is better, -1 if lower is, and NaN if it is unknown."""
    minimize = check_value("minimize", bool | None, minimize)
    directions = [
        _find_direction(results, metric, task) if minimize is None else minimize
        for task in list_tasks(results)
    ]
    return 1 - 2 * np.array(directions, float)


def require_signs(results: xr.Dataset, metric: str, minimize: bool | None) -> np.ndarray:
    """`get_signs`, which must be known for every task."""
    if np.isnan(signs := get_signs(results, metric, minimize)).any():
        raise make_direction_error(metric)
    return signs


def should_minimize(results: xr.Dataset, metric: str, minimize: bool | None) -> bool | None:
    """Returns `minimize` if it is given, else the direction common to all tasks, else None."""
    signs = get_signs(results, metric, minimize)
    return bool(signs[0] < 0) if (signs == signs[0]).all() else None


def require_direction(metric: str, minimize: bool | None, *datasets: xr.Dataset) -> bool:
    """`should_minimize`, which must be known, and the same for all of `datasets`."""
    direction, *others = {should_minimize(results, metric, minimize) for results in datasets}
    if direction is None or others:
        raise make_direction_error(metric)
    return direction


def make_direction_error(metric: str) -> ValueError:
    return ValueError(
        f"metric={metric!r} has no known direction on this task; pass minimize=True if lower is "
        "better, or minimize=False if higher is better"
    )


def _find_direction(results: xr.Dataset, metric: str, task: str | None) -> bool | None:
    """Returns whether lower values of `metric` are better on `task`, if that is known."""
    if metric not in LENGTH_METRICS:
        return False if metric in RETURN_METRICS else None
    attrs = results.attrs
    # As a grid key's value, a task is labelled with its class's name and its fields.
    class_name = attrs.get(f"envs.{task}", attrs.get("env", str(task).partition("(")[0]))
    if "eval" in metric:
        if "eval_env" in results.coords:
            return None
        class_name = attrs.get(f"eval_envs.{task}", attrs.get("eval_env", class_name))
    return _TERMINATES_AT_GOAL.get(class_name)
