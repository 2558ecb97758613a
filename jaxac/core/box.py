"""The bounds of observations and actions."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike, DTypeLike

from jaxac.backend.arithmetic import clip
from jaxac.core.printing import format_value


@jax.tree_util.register_pytree_node_class
@dataclasses.dataclass(init=False, eq=False)
class Box:
    """The vectors between two bounds. A number serves as the bound of every dimension.

    >>> Box([2, -1], [10, 1]).from_unit(jnp.array([0.5, -3.0])).tolist()
    [8.0, -1.0]
    """

    low: Any
    high: Any

    def __init__(self, low: Any, high: Any) -> None:
        # Concrete bounds stay NumPy arrays under `jit`, where they can still be checked.
        traced = any(isinstance(x, jax.core.Tracer) for x in jax.tree.leaves((low, high)))
        xp: Any = jnp if traced else np
        low, high = (xp.atleast_1d(xp.asarray(bound, float)) for bound in (low, high))
        self.low, self.high = xp.broadcast_arrays(low, high)
        if self.low.ndim != 1 or not (traced or np.all(self.low <= self.high)):
            raise ValueError(f"a Box needs two vectors with low <= high, not {low} and {high}")

    @property
    def size(self) -> int:
        """The number of dimensions."""
        return int(self.low.shape[-1])

    @property
    def unbounded(self) -> bool:
        """Whether a bound is known to be infinite. Traced bounds count as finite."""
        return isinstance(self.low, np.ndarray) and not np.isfinite(self.high - self.low).all()

    @property
    def extent(self) -> Any:
        """`high - low` as a divisor: it is 1 in a dimension whose bounds are equal."""
        is_constant = self.high == self.low
        return self.high - self.low + is_constant.astype(self.low.dtype)

    def from_unit(self, point: ArrayLike) -> Array:
        """Clips a point to [-1, 1] in each dimension, and maps it into the box."""
        box = self.round_inward(jnp.result_type(point, self.low))
        scaled = (box.high - box.low) / 2 * clip(point, -1, 1)
        if isinstance(box.low, np.ndarray) and np.array_equal(box.low, -box.high):
            return scaled
        # The sum can round to a value outside the bounds.
        return clip((box.high + box.low) / 2 + scaled, box.low, box.high)

    def round_inward(self, dtype: DTypeLike) -> "Box":
        """Returns the largest box within this one whose bounds `dtype` represents exactly.

        Traced bounds are unchanged, and so are two bounds with no such value between them.
        """
        if not isinstance(self.low, np.ndarray):
            return self
        low, high = self.low.astype(dtype), self.high.astype(dtype)
        low = np.where(low < self.low, np.nextafter(low, np.inf), low)
        high = np.where(high > self.high, np.nextafter(high, -np.inf), high)
        return Box(np.where(low <= high, low, self.low), np.where(low <= high, high, self.high))

    def __str__(self) -> str:
        return f"Box({format_value(self.low)}, {format_value(self.high)})"

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))

    def tree_flatten(self) -> tuple[tuple[Any, Any], None]:
        return (self.low, self.high), None

    @classmethod
    def tree_unflatten(cls, _: None, bounds: tuple[Any, Any]) -> "Box":
        box = object.__new__(cls)
        box.low, box.high = bounds
        return box
