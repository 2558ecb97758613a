"""How long a run trains, and at which points it records and evaluates."""

import functools
import math
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxac.core import Range
from jaxac.core.env import NO_STEP_LIMIT
from jaxac.core.fields import check_value

COUNT_PREFIX = "count."
"""Precedes a metric's name, for the column that holds its number of samples in each window."""
_Count32 = Annotated[int, Range(1, 2e9)]  # A run's counters have 32 bits.


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Budget:
    """`total` episodes or steps, in `window_count` windows. The last window ends at `total`.

    A run's *progress* is its count of episodes or steps, whichever the budget is in. The fields
    are numbers on the host, and can be inputs of a compiled program.
    """

    counts_steps: Any
    total: Any
    window_size: Any
    window_count: Any
    record_every: Any
    """A curve has a row for every `record_every`-th window, and for the last."""
    eval_every: Any
    """None if the run is not evaluated."""
    eval_episodes: int = field(metadata={"static": True})
    extra_row_period: Any = 1
    """A curve also has a row for every window at a multiple of this: those that are evaluated."""
    common_row_period: Any = 1
    """The least common multiple of the two periods, or `window_count` if that is lower."""
    records_counts: bool = field(default=False, metadata={"static": True})
    """Whether rows include the sample counts, with which windows can later be combined."""

    @property
    def unit(self) -> Literal["episode", "step"]:
        return "step" if self.counts_steps else "episode"

    @property
    def row_count(self) -> int:
        return self.get_row_index(self.window_count - 1) + 1

    @property
    def can_combine_windows(self) -> bool:
        """Whether a larger budget may have longer windows, and every window has a row."""
        return self.counts_steps and self.eval_every is None and self.record_every == 1

    def add_extra_rows(self, period: int) -> "Budget":
        """Returns the budget with `extra_row_period=period`."""
        common_period = min(math.lcm(self.record_every, period), self.window_count)
        return replace(self, extra_row_period=period, common_row_period=common_period)

    def get_row_index(self, window_index: Any) -> Any:
        """Returns the number of rows that precede a window."""
        both_counts = window_index // self.record_every + window_index // self.extra_row_period
        return both_counts - window_index // self.common_row_period

    def compute_row_ends(self) -> np.ndarray:
        """Returns the progress at the end of each row."""
        periods = {self.record_every, self.extra_row_period}
        multiples = (np.arange(period, self.window_count, period) for period in periods)
        window_counts = functools.reduce(np.union1d, multiples)
        return np.append(window_counts * self.window_size, self.total)

    def get_window_index(self, progress: Any) -> Array:
        """Returns the window of the step that follows `progress`."""
        return jnp.minimum(progress // self.window_size, self.window_count - 1)

    def get_window_end(self, index: Array) -> Array:
        return jnp.where(index + 1 < self.window_count, (index + 1) * self.window_size, self.total)

    def get_next_evaluation(self, progress: Array) -> Array:
        """Returns the first evaluation point after `progress`, or one beyond the budget."""
        multiple = (progress // self.eval_every + 1) * self.eval_every
        return jnp.where(progress < self.total, jnp.minimum(multiple, self.total), progress + 1)


def make_budget(
    max_steps: int,
    *,
    episodes: Any = None,
    steps: Any = None,
    eval_every: Any = None,
    eval_episodes: Any = 10,
    eval_env: Any = None,
    record_every: Any = 1,
    window_size: Any = None,
) -> Budget:
    """Checks the keywords of `train` and `sweep`. `max_steps` is the longest episode's length."""
    if (episodes is None) == (steps is None):
        raise ValueError(
            f"exactly one of episodes and steps is required; got episodes={episodes}, steps={steps}"
        )
    if eval_env is not None and eval_every is None:
        raise ValueError(f"eval_env={type(eval_env).__name__} has no effect without eval_every")
    if window_size is not None and (steps is None or eval_every is not None):
        raise ValueError(
            f"window_size={window_size} requires steps and no eval_every, since a window is "
            "otherwise one episode, or eval_every steps"
        )
    counts_steps = steps is not None
    name, total = ("steps", steps) if counts_steps else ("episodes", episodes)
    total = check_value(name, _Count32, total)
    eval_episodes = check_value("eval_episodes", _Count32, eval_episodes)
    record_every = check_value("record_every", _Count32, record_every)
    if eval_every is not None:
        eval_every = min(check_value("eval_every", _Count32, eval_every), total)

    if not counts_steps:
        size, count = 1, total
    elif eval_every is not None:
        size, count = eval_every, -(-total // eval_every)
    elif window_size is not None:
        size = min(check_value("window_size", _Count32, window_size), total)
        count = -(-total // size)
    else:
        # About 100 windows of at most a million steps, each long enough to hold an episode's end.
        min_size = 1000 if max_steps == NO_STEP_LIMIT else max_steps
        count = max(1, min(max(100, total // 10**6), total // min_size))
        size = total // count
    budget = Budget(counts_steps, total, size, count, record_every, eval_every, eval_episodes)
    return budget.add_extra_rows(record_every if eval_every is None else eval_every // size)
