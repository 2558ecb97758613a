"""A matrix whose rank-one updates are deferred, so that a step reads it once and never writes it.

The update P ← P - k dᵀP multiplies P from the left by I - k dᵀ. A product of such factors has the
form I - KᵀE, with a row of K and a row of E for each. So P = (I - KᵀE) P₀, where P₀ is the matrix
at the last flush, and appending a row does not involve P₀.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxac.backend.arithmetic import matmul, multiply_both_sides, multiply_factored
from jaxac.backend.batching import Scratch

CAPACITY = 32
"""The updates between two flushes: one scan on an accelerator. Checkpoints depend on it."""
MIN_SIZE = 4 * CAPACITY
"""Below this row count, reading K and E costs more than updating P."""


class DeferredMatrix(NamedTuple):
    """A batch masks only `update_count`. A masked update writes a row that is not pending."""

    columns: Scratch
    """P₀ᵀ."""
    factors: Scratch
    """Shape (`CAPACITY`, 2, size): a row of K and a row of E for each pending update."""
    update_count: Array
    flushed_count: Scratch

    @classmethod
    def from_array(cls, matrix: Array) -> "DeferredMatrix":
        factors, zero = jnp.zeros((CAPACITY, 2, len(matrix)), matrix.dtype), jnp.uint32(0)
        return cls(Scratch(matrix.T), Scratch(factors), zero, Scratch(zero))

    @property
    def pending_count(self) -> Array:
        return self.update_count - self.flushed_count.array

    @property
    def is_full(self) -> Array:
        return self.pending_count == CAPACITY

    def flush(self, count: Array) -> "DeferredMatrix":
        """Applies the first `count` pending updates to P₀. `count` is all of them, or 0."""
        is_applied = jnp.arange(CAPACITY, dtype=count.dtype)[:, None, None] < count
        k, e = jnp.unstack(jnp.where(is_applied, self.factors.array, 0), axis=1)
        columns = self.columns.array + matmul(matmul(self.columns.array, e.T), -k)
        flushed_count = self.flushed_count.array + count
        return self._replace(columns=Scratch(columns), flushed_count=Scratch(flushed_count))

    def flush_if_full(self) -> "DeferredMatrix":
        """A run's rounding then depends on its own step count, and not on its batch or pauses."""
        return self.flush(jnp.where(self.is_full, self.pending_count, 0))


def get_stored_array(p: Array | DeferredMatrix) -> Array:
    """Returns an array with P's shape and padding."""
    return p.columns.array if isinstance(p, DeferredMatrix) else p


def multiply(p: Array | DeferredMatrix, right: Array, left: Array) -> tuple[Array, Array]:
    """Returns P @ `right`, and `left` @ P in the form that `subtract_outer` takes."""
    if not isinstance(p, DeferredMatrix):
        return multiply_both_sides(p, right, left)
    return multiply_factored(p.columns.array, p.factors.array, p.pending_count, right, left)


def subtract_outer(p: Any, column: Array, row: Array) -> Any:
    """Returns P - outer(`column`, `row`). For a `DeferredMatrix`, `row` is a row of E."""
    if not isinstance(p, DeferredMatrix):
        return p - jnp.outer(column, row)
    # Only a masked step updates a full matrix, and its write is dropped.
    factors = p.factors.array.at[p.pending_count].set(jnp.stack([column, row]), mode="drop")
    return p._replace(factors=Scratch(factors), update_count=p.update_count + 1)


def apply_deferred_updates(tree: Any) -> Any:
    """Returns `tree` with the array P for each `DeferredMatrix`, which may have batch axes."""

    def convert_leaf(x: Any) -> Any:
        return _compute_array(x) if isinstance(x, DeferredMatrix) else x

    return jax.tree.map(convert_leaf, tree, is_leaf=lambda x: isinstance(x, DeferredMatrix))


@jax.jit
def _compute_array(matrix: DeferredMatrix) -> Array:
    if matrix.update_count.ndim:
        return jax.lax.map(_compute_array, matrix)  # Rounding does not depend on the batch.
    return matrix.flush(matrix.pending_count).columns.array.T
