"""Reports a wrong argument of `select` before any training."""

import inspect
from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from jaxac.core import Count
from jaxac.core.fields import check_value, suggest_name
from jaxac.sweeps.api import sweep
from jaxac.sweeps.planning.fingerprints import Fingerprinter
from jaxac.sweeps.planning.grid import Plan
from jaxac.sweeps.planning.groups import make_groups
from jaxac.sweeps.planning.recording import Recording
from jaxac.training.budget import Budget, make_budget


def check_options(options: Mapping[str, Any], own_names: list[str]) -> None:
    """Checks the keywords for `sweep` that a selection's first sweep would not reject."""
    known_names = [*inspect.signature(sweep).parameters, *own_names]
    for name in options:
        if name not in known_names:
            raise TypeError(f"select has no keyword {name!r}; {suggest_name(name, known_names)}")
    if options.get("dry_run"):
        raise ValueError(
            f"select does not support dry_run={options['dry_run']!r}; call sweep with the grid and "
            "the first stage's seeds"
        )
    if options.get("where") is not None:
        raise ValueError("select does not support where; pass a list of settings as grid")
    check_value("keep_states", bool, options.get("keep_states", False))


def check_stages(stages: Any) -> tuple[tuple[int, int], ...]:
    pairs = check_value("stages", tuple[tuple[Count, ...], ...], stages)
    if not pairs or any(len(pair) != 2 for pair in pairs):
        raise ValueError(
            f"stages must be a non-empty sequence of (seed count, settings to keep); got {stages!r}"
        )
    return pairs


def make_selection_budget(max_steps: int, options: Mapping[str, Any]) -> Budget:
    names = options.keys() & inspect.signature(make_budget).parameters
    return make_budget(max_steps, **{name: options[name] for name in names})


def make_empty_results(plan: Plan, options: Mapping[str, Any]) -> xr.Dataset:
    """Returns a run of NaN for each task, with the variables, axes and attributes of a sweep."""
    budget = make_selection_budget(plan.max_steps, options)
    groups, _ = make_groups(plan.setups, np.zeros(1, int), budget, Fingerprinter(False))
    recording = Recording(groups, plan.coords, options.get("metrics"), False)

    curve = budget.unit, np.broadcast_to(np.nan, budget.row_count)
    variables = dict.fromkeys(recording.variables.values(), curve)
    evaluation = {"eval_every": budget.eval_every} if budget.eval_every else {}
    results = xr.Dataset(
        {**variables, "diverged": False, "total_steps": np.nan},
        {budget.unit: budget.compute_row_ends()},
        {**plan.attrs, **evaluation, f"{budget.unit}s": budget.total},
    )
    task_names = list(dict.fromkeys(names.env for names in plan.bases))
    return results if None in task_names else results.expand_dims(env=task_names)
