"""A simulator's spaces, and the conversion of its values to and from flat vectors on the host."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium import spaces

from jaxac.core.layouts import Layout
from jaxac.envs.adapters.spaces import (
    check_box_space,
    make_array_layout,
    make_flat_box,
    simplify_layout,
)

_ARRAY_SPACES = spaces.Box, spaces.MultiBinary
_DISCRETE_SPACES = spaces.Discrete, spaces.MultiDiscrete


class Spaces:
    def __init__(self, name: str, observation_space: Any, action_space: Any) -> None:
        self.name, self.observations, self.actions = name, observation_space, action_space
        for space in _iterate_leaves(action_space):
            check_box_space(space, name, "action")
        for space in _iterate_leaves(observation_space):
            if not _is_flattenable(space):
                raise ValueError(
                    f"{name} has a {type(space).__name__} observation space, which cannot be "
                    "flattened to a vector of fixed size"
                )
        self.observation_box = make_flat_box(spaces.flatten_space(observation_space))
        self.flat_actions = spaces.flatten_space(action_space)
        # A saved agent's bounds are traced as float32, which must not widen them.
        self.action_box = make_flat_box(self.flat_actions).round_inward(np.float32)
        if self.action_box.unbounded:
            raise ValueError(
                f"{name}'s action space must have finite bounds, not {action_space}; set them with "
                "gymnasium.wrappers.TransformAction"
            )

    def make_layouts(self) -> tuple[Layout, Layout]:
        observations, actions = (_make_layout(x) for x in (self.observations, self.actions))
        return simplify_layout(observations), simplify_layout(actions)

    def unflatten_action(self, action: np.ndarray) -> Any:
        """Returns a new action within the simulator's bounds, or None if `action` has a NaN."""
        flat = self.flat_actions
        action = np.minimum(np.maximum(action, flat.low), flat.high, dtype=flat.dtype)
        if math.isnan(sum(action.tolist())):
            return None
        if type(self.actions) is spaces.Box:
            return action.reshape(self.actions.shape)
        return spaces.unflatten(self.actions, action)

    def flatten_observation(self, obs: Any) -> np.ndarray:
        try:
            return _flatten_value(self.observations, obs)
        except (ValueError, TypeError, LookupError) as error:
            raise ValueError(
                f"{self.name} returned an observation that does not fit its observation_space "
                f"({type(error).__name__}: {error})"
            ) from None


def _flatten_value(space: Any, value: Any) -> np.ndarray:
    """`spaces.flatten`, with checks, and without a cast that would round an array's values."""
    if type(space) is spaces.Box or isinstance(space, _ARRAY_SPACES):
        array = np.asarray(value)
        if array.size != math.prod(space.shape) or value is None:
            actual = "None" if value is None else f"shape {array.shape}"
            raise ValueError(f"expected an array of shape {space.shape}, got {actual}")
        return array.ravel() if array.dtype.kind in "biuf" else array.astype(float).ravel()
    if isinstance(space, spaces.Dict):
        return np.concatenate([_flatten_value(x, value[key]) for key, x in space.items()])
    if isinstance(space, spaces.Tuple):
        return np.concatenate([_flatten_value(*x) for x in zip(space, value, strict=True)])
    if isinstance(space, _DISCRETE_SPACES):
        integers = np.reshape(value, space.shape).astype(space.dtype)
        if integers not in space or np.any(integers != np.reshape(value, space.shape)):
            raise ValueError(f"{value!r} is not in {space}")
        value = integers[()]
    return spaces.flatten(space, value)


def _list_children(space: Any) -> list[Any] | None:
    if isinstance(space, spaces.Dict):
        return list(space.values())
    return list(space) if isinstance(space, spaces.Tuple) else None


def _iterate_leaves(space: Any) -> Iterator[Any]:
    if not (children := _list_children(space)):
        yield space
    for child in children or ():
        yield from _iterate_leaves(child)


def _is_flattenable(space: Any) -> bool:
    try:
        return isinstance(spaces.flatten_space(space), spaces.Box)
    except (NotImplementedError, ValueError):  # A custom space, or an empty Dict or Tuple.
        return False


def _make_layout(space: Any) -> Layout:
    """Returns None if `space` contains a type that layouts lack, such as `Text`."""
    if children := _list_children(space):
        items = list(map(_make_layout, children))
        keys = {"keys": list(space.keys())} if isinstance(space, spaces.Dict) else {}
        return {**keys, "items": items} if all(items) else None
    if isinstance(space, _DISCRETE_SPACES):
        counts = space.n if isinstance(space, spaces.Discrete) else space.nvec
        ranges = {"counts": np.ravel(counts).tolist(), "starts": np.ravel(space.start).tolist()}
        return {"shape": list(space.shape), **ranges}
    return make_array_layout(space) if isinstance(space, _ARRAY_SPACES) else None
