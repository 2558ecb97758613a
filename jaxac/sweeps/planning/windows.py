"""Chooses a sweep's windows, whose default length in steps depends on `max_steps`."""

import itertools
from typing import Any

import numpy as np
import xarray as xr

from jaxac.sweeps.planning.grid import Plan
from jaxac.sweeps.storage.extension import get_total, get_window_size
from jaxac.training.budget import Budget, make_budget


def make_sweep_budget(plan: Plan, saved: xr.Dataset | None = None, **options: Any) -> Budget:
    """`make_budget`, with the windows of `saved` unless the options determine others."""
    budget = make_budget(plan.max_steps, **options)
    if saved is None or options.get("window_size") is not None:
        return budget
    saved_total = get_total(saved, budget.unit)
    if budget.eval_every or not budget.counts_steps:
        # jaxac 0.4.0 and earlier kept no extra rows for evaluations.
        thinned = budget.add_extra_rows(budget.record_every)
        is_thinned = saved_total == budget.total and saved.sizes[budget.unit] == thinned.row_count
        return thinned if is_thinned else budget
    if not saved_total:
        return budget

    def matches_saved(candidate: Budget) -> bool:
        return np.array_equal(candidate.compute_row_ends(), saved["step"])

    size = options["window_size"] = get_window_size(saved)
    if saved_total < budget.total:
        is_regular = matches_saved(make_budget(1, **options | {"steps": saved_total}))
        can_combine = budget.can_combine_windows and budget.window_size % size == 0
        # Runs that ended within the first default window lose little if they start again.
        is_kept = is_regular and not can_combine and saved_total > budget.window_size
        return make_budget(1, **options) if is_kept else budget
    candidates = itertools.chain(
        [budget, make_budget(1, **options)],
        (
            make_budget(max(1, budget.total // count), **options | {"window_size": None})
            for count in range(1, 101)
        ),
    )
    return next(filter(matches_saved, candidates), budget)
