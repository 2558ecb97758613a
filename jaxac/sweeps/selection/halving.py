"""The schedule of successive halving, and the windows that all of a selection's sweeps share."""

import itertools
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from jaxac.analysis.scoring import At
from jaxac.core import Count
from jaxac.core.fields import check_value
from jaxac.training.budget import Budget


class Rung(NamedTuple):
    """A budget at which settings are pruned."""

    budget: int
    next_budget: int
    keep_count: int | None
    """None keeps the fraction `budget / next_budget`, so that each rung costs about the same."""

    def count_survivors(self, candidate_count: int, min_count: int) -> int:
        default_count = max(min_count, -(-candidate_count * self.budget // self.next_budget))
        return self.keep_count or default_count

    def scale_at(self, at: At, total: int) -> At:
        """Returns the range that starts at the same fraction of this budget as `at` of `total`."""
        if at is None:
            return None
        start = (at.start or 0) if isinstance(at, slice) else at
        return slice(math.ceil(float(start) * self.budget / total), self.budget)


def make_rungs(budgets: Any, budget: Budget) -> list[Rung]:
    """Checks the `budgets` of `select`, of which the last may be the full budget."""
    totals = check_value("budgets", tuple[Count, ...], budgets)
    counts: Any = [None] * len(totals)
    if isinstance(budgets, Mapping):
        counts = check_value("the values of budgets", tuple[Count, ...], [*budgets.values()])
    if any(a >= b for a, b in itertools.pairwise(totals)) or max(totals, default=0) > budget.total:
        raise ValueError(
            f"budgets must increase, up to {budget.unit}s={budget.total}; got {list(totals)}"
        )
    rows = zip(totals, (*totals[1:], budget.total), counts, strict=False)
    return [Rung(*row) for row in rows if row[0] < budget.total]


def choose_window_size(default: Budget, max_steps: int, rungs: list[Rung]) -> int:
    """Returns the least size, from the default up, with a score in every budget's last window.

    That window holds the end of an episode of `max_steps`, and is at least half as long as others.
    """
    if rungs and rungs[0].budget < max_steps:
        raise ValueError(
            f"budgets has {rungs[0].budget} steps, in which an episode of {max_steps} steps may not "
            "end and give a score; raise that budget, or pass eval_every"
        )
    totals = [*(rung.budget for rung in rungs), default.total]
    return next(
        size
        for size in itertools.count(default.window_size)
        if all(x <= size or (x % size or size) >= max(max_steps, size // 2) for x in totals)
    )
