"""Conversion of Gymnasium's and gymnax's `Box` spaces to a flat `Box` and a layout."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxac.core import Box
from jaxac.core.layouts import Layout

MAX_FINITE_BOUND = 1e30
"""Larger bounds are treated as infinite: libraries use the float32 maximum for "unbounded"."""


def check_box_space(space: Any, task: str, space_name: str) -> None:
    if not hasattr(space, "low"):
        raise ValueError(
            f"{task} has a {type(space).__name__} {space_name} space; jaxac requires a continuous "
            "Box space"
        )
    if space_name == "action" and not jnp.issubdtype(space.dtype, jnp.floating):
        raise ValueError(
            f"{task} has a Box action space of dtype {np.dtype(space.dtype)}; jaxac requires "
            "continuous actions, with a floating-point dtype"
        )


def make_flat_box(space: Any) -> Box:
    xp: Any = jnp if any(isinstance(x, jax.core.Tracer) for x in (space.low, space.high)) else np
    low, high = (
        xp.broadcast_to(xp.asarray(x, float), space.shape).ravel() for x in (space.low, space.high)
    )
    return Box(
        xp.where(low < -MAX_FINITE_BOUND, -np.inf, low),
        xp.where(high > MAX_FINITE_BOUND, np.inf, high),
    )


def make_array_layout(space: Any) -> dict[str, Any]:
    return {"shape": list(map(int, space.shape)), "dtype": np.dtype(space.dtype).name}


def simplify_layout(layout: Layout) -> Layout:
    """Returns None for a vector that needs no conversion."""
    is_vector = layout and "dtype" in layout and len(layout["shape"]) == 1
    return None if layout and is_vector and layout["dtype"] != "float16" else layout
