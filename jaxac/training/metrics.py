"""The means of a run's measurements over its current window."""

import dataclasses
import numbers
import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxac.backend.arithmetic import add_compensated, scatter_scalars
from jaxac.core import Diagnostics
from jaxac.training.state import RunState

EPISODE_METRICS = "episode_length", "episode_return"
EVALUATION_METRICS = "eval_length", "eval_return"
RUN_METRICS = "diverged", "total_steps"
SATURATION_THRESHOLD = 0.99
"""An action of this magnitude counts as at its bound, which a tanh only approaches."""


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Window:
    """The window that holds a run's latest step."""

    names: tuple[str, ...] = dataclasses.field(metadata={"static": True})
    """The metrics, in the order of the columns."""
    position: Array
    """The window's index within the budget."""
    sums: Array
    """Row 0 holds each metric's sum, and row 1 its sample count."""
    compensation: Array
    """What `sums` has in excess: its rounding errors, less any pending samples."""

    @classmethod
    def from_names(cls, names: Iterable[str]) -> "Window":
        names = tuple(dict.fromkeys(names))
        return cls(names, jnp.uint32(0), jnp.zeros((2, len(names))), jnp.zeros((2, len(names))))

    def move_to(self, position: Array) -> "Window":
        """Returns the window at `position`, which is empty unless it is this one."""
        kept = (jnp.where(position == self.position, x, 0) for x in (self.sums, self.compensation))
        return Window(self.names, position, *kept)

    def get_columns(self, names: Collection[str]) -> "Window":
        """Returns the narrowest range of columns that includes `names`."""
        indices = [self.names.index(name) for name in names]
        span = slice(min(indices, default=0), max(indices, default=-1) + 1)
        return Window(
            self.names[span], self.position, self.sums[:, span], self.compensation[:, span]
        )

    def set_columns(self, columns: "Window") -> "Window":
        start = 0, self.names.index(columns.names[0]) if columns.names else 0
        sums = lax.dynamic_update_slice(self.sums, columns.sums, start)
        compensation = lax.dynamic_update_slice(self.compensation, columns.compensation, start)
        return Window(self.names, self.position, sums, compensation)

    def add_samples(self, values: Mapping[str, Array]) -> "Window":
        """A NaN is not a sample."""
        old = self.get_columns(values)
        return self.set_columns(old._add_terms(*old._make_terms(values)))

    def add_pending_samples(self, values: Mapping[str, Array]) -> "Window":
        """`add_samples` as one plain addition. For accuracy, `flush_if` must follow soon."""
        is_sample, terms = self._make_terms(values)
        return dataclasses.replace(
            self, compensation=self.compensation - jnp.where(is_sample, terms, 0)
        )

    def flush_if(self, predicate: Array) -> "Window":
        """Moves the pending samples into `sums`."""
        return self._add_terms(predicate, 0.0)

    def compute_means(self, defaults: Mapping[str, Array] | None = None) -> Array:
        """A metric without a sample has its value in `defaults`, or NaN."""
        totals, counts = self.sums - self.compensation
        by_index = {self.names.index(name): x for name, x in (defaults or {}).items()}
        fallback = scatter_scalars(by_index, len(self.names))
        return jnp.where(counts > 0, totals / jnp.maximum(counts, 1), fallback)

    def _make_terms(self, values: Mapping[str, Array]) -> tuple[Array, Array]:
        """Returns whether each column has a sample, and the increments of `sums`."""
        row = scatter_scalars({self.names.index(k): x for k, x in values.items()}, len(self.names))
        return ~jnp.isnan(row), jnp.where(np.arange(2)[:, None] == 0, row, 1)

    def _add_terms(self, mask: Array, terms: Array | float) -> "Window":
        sums, errors = add_compensated(self.sums, self.compensation, terms)
        errors = jnp.where(jnp.isfinite(sums), errors, 0)
        sums = jnp.where(mask, sums, self.sums)
        return Window(self.names, self.position, sums, jnp.where(mask, errors, self.compensation))


def estimate_episode_metrics(run: RunState, step_limit: Any) -> dict[str, Array]:
    """Returns the metrics of a window in which no episode has ended.

    They are those of the latest finished episode, or of the current one if that is already longer
    and no better. A partial return alone would overrate a task with negative rewards, and the
    finished episode alone would overrate a run that has stopped finishing episodes. For the same
    reason, a first episode with a negative return is extrapolated to `step_limit` steps, which is
    0 if the budget ends before the time limit.
    """
    length, total = run.episode.length.astype(float), run.episode.total_reward
    finished_length, finished_total = run.finished_episode
    is_first = run.episode_count == 0
    uses_current = is_first | ((length > finished_length) & (total <= finished_total))
    is_extrapolated = is_first & (total < 0) & (length < step_limit)
    scale = jnp.where(is_extrapolated, step_limit / jnp.maximum(length, 1), 1)
    return {
        "episode_length": jnp.where(uses_current, scale * length, finished_length),
        "episode_return": jnp.where(uses_current, scale * total, finished_total),
    }


def measure_saturation(action: Array) -> Diagnostics:
    """Returns the fraction of an action's elements that are at a bound or beyond it."""
    is_saturated = abs(jnp.asarray(action)) >= SATURATION_THRESHOLD
    return {"saturated_fraction": is_saturated.astype(float).mean()}


def select_diagnostics(diagnostics: Any) -> Diagnostics:
    """Returns the scalars among an agent's diagnostics, under the names of their curves."""
    items = diagnostics.items() if isinstance(diagnostics, Mapping) else ()
    reserved = {*EPISODE_METRICS, *EVALUATION_METRICS, *RUN_METRICS, ""}
    return {
        # A netCDF variable cannot have a name such as "loss/critic".
        avoid_reserved_names(re.sub(r"\W", "_", str(name)), reserved): lax.stop_gradient(
            jnp.asarray(value, float)
        )
        for name, value in items
        if _is_real_scalar(value)
    }


def avoid_reserved_names(name: str, reserved: Collection[str]) -> str:
    return f"diagnostic_{name}" if name in reserved else name


def _is_real_scalar(value: Any) -> bool:
    if isinstance(value, jax.Array | np.ndarray | np.generic):
        kinds = jnp.floating, jnp.integer, jnp.bool_
        return value.ndim == 0 and any(jnp.issubdtype(value.dtype, kind) for kind in kinds)
    return isinstance(value, numbers.Real)
