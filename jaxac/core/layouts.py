"""Conversion between a task's own observations and actions, and the flat vectors of an agent."""

import itertools
import math
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

type Layout = dict[str, Any] | None
"""A JSON value that describes the structure of an observation or an action.

- `None`: a vector.
- `{"shape": ..., "dtype": ...}`: an array.
- `{"shape": ..., "counts": ..., "starts": ...}`: integers, each of which is encoded as one-hot.
- `{"items": ...}`: a tuple of layouts, or with `"keys"` a dict.
"""


def flatten_observation(layout: Layout, obs: Any, size: int) -> Array:
    """Returns `obs` as a vector of `size` elements. It may be flat already, or have batch axes."""
    is_flat = layout is None or _is_flat(layout, obs, size)
    flat = jnp.asarray(obs) if is_flat else _flatten_value(layout, obs)
    if flat.shape[-1:] != (size,):
        raise ValueError(f"an observation must have shape ({size},), not {flat.shape}")
    return flat


def unflatten_action(layout: Layout, action: Array) -> Any:
    """Returns a flat `action`, which may have batch axes, with the structure of `layout`."""
    if layout is None:
        return action
    if "items" not in layout:
        dtype = jax.dtypes.canonicalize_dtype(layout["dtype"])
        return action.reshape((*action.shape[:-1], *layout["shape"])).astype(dtype)
    parts = jnp.split(action, _accumulate_sizes(layout["items"])[:-1], -1)
    items = map(unflatten_action, layout["items"], parts)
    return dict(zip(layout["keys"], items, strict=True)) if "keys" in layout else tuple(items)


def _accumulate_sizes(layouts: list[Any]) -> list[int]:
    sizes = (
        _accumulate_sizes(x["items"])[-1] if "items" in x else math.prod(x["shape"])
        for x in layouts
    )
    return list(itertools.accumulate(sizes))


def _is_flat(layout: dict[str, Any], obs: Any, size: int) -> bool:
    if isinstance(obs, Mapping):
        return False
    if "items" in layout:
        is_tuple = "keys" not in layout and isinstance(obs, tuple | list)
        return not (is_tuple and len(obs) == len(layout["items"]))
    obs, shape = jnp.asarray(obs), tuple(layout["shape"])
    if "counts" in layout:
        return obs.shape[-1:] == (size,) and jnp.issubdtype(obs.dtype, jnp.floating)
    return obs.shape[-1:] == (size,) and not (shape and obs.shape[-len(shape) :] == shape)


def _flatten_value(layout: Any, value: Any) -> Array:
    if "items" in layout:
        if "keys" in layout:
            if not isinstance(value, Mapping) or not value.keys() >= set(layout["keys"]):
                raise ValueError(f"an observation must be a dict with the keys {layout['keys']}")
            value = [value[key] for key in layout["keys"]]
        pairs = zip(layout["items"], value, strict=True)
        return jnp.concatenate([_flatten_value(*pair) for pair in pairs], -1)
    array, shape = jnp.asarray(value), tuple(layout["shape"])
    batch_rank = array.ndim - len(shape)
    if array.shape[batch_rank:] != shape:
        raise ValueError(f"an observation's array must have shape {shape}, not {array.shape}")
    array = array.reshape((*array.shape[:batch_rank], math.prod(shape)))
    if "counts" not in layout:
        return array.astype(float)
    ranges = enumerate(zip(layout["starts"], layout["counts"], strict=True))
    one_hots = [array[..., i, None] == start + jnp.arange(count) for i, (start, count) in ranges]
    return jnp.concatenate(one_hots, -1).astype(float)
