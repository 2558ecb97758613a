"""Splits what a user's `init` returns into arrays and a static layout, and calls it."""

import contextlib
import functools
import importlib
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxac.frameworks.forward import ForwardPass


@dataclass(frozen=True)
class Layout:
    """The static part of a model."""

    init: Callable[..., Any]
    """It stands for `rebuild` in comparisons: two calls of it can create unequal lambdas."""
    is_trainable: tuple[bool, ...]
    """One flag for each leaf of the params."""
    rebuild: Callable[[Any], Any] = field(compare=False, repr=False)
    """From the params to the model."""
    has_state: bool = False
    """Whether training changes arrays that are not trainable."""

    @classmethod
    def from_arrays(cls, init: Callable[..., Any], params: Any) -> "Layout":
        """Returns the layout of a plain pytree whose leaves are all trainable."""
        return cls(init, (True,) * len(jax.tree.leaves(params)), _get_same_tree)


class _Constant(NamedTuple):
    value: Any


def create_model(init: Callable[..., Any], key: Array, x: Array) -> tuple[Any, Layout]:
    """Returns the params and the layout of `init(key, x)`.

    The params are the model itself if that is a plain pytree of arrays. Otherwise they are a dict
    of its arrays by dotted path.
    """
    with _intercept_linen(forward := ForwardPass()):
        model = forward.call_with_mode(init, (key, x))
    if adapter := _find_adapter(model):
        model = adapter.initialize_state(model)

    paths_and_leaves, structure = jax.tree.flatten_with_path(model)
    arrays, trainable_names = {}, set()
    slots: list[_Constant | str] = []
    names_by_owner: dict[int, str] = {}
    descriptions = _describe_leaves(model, adapter)
    for (path, leaf), (is_trainable, owner) in zip(paths_and_leaves, descriptions, strict=True):
        if not is_trainable and not isinstance(leaf, Array | np.ndarray):
            slots.append(_Constant(leaf))
            continue
        name = jax.tree_util.keystr(path, simple=True, separator=".")
        slots.append(name := names_by_owner.setdefault(id(owner), name))
        arrays[name] = jnp.asarray(leaf, jnp.result_type(leaf))
        if is_trainable and jnp.issubdtype(arrays[name].dtype, jnp.inexact):
            trainable_names.add(name)

    if adapter is None and len(arrays) == len(slots):
        flags = tuple(name in trainable_names for name in arrays)
        return jax.tree.unflatten(structure, arrays.values()), Layout(init, flags, _get_same_tree)
    flags = tuple(name in trainable_names for name in sorted(arrays))
    return arrays, Layout(init, flags, functools.partial(_fill_slots, structure, slots))


def call_model(apply: Callable[..., Any] | None, model: Any, x: Array, forward: ForwardPass) -> Any:
    """Returns `apply(model, x)`, or by default `model(x)`, in the mode of `forward`."""
    if adapter := _find_adapter(model):
        return adapter.call_model(apply, model, x, forward)
    if apply is None:
        raise TypeError(
            "Custom needs apply, unless init returns a Flax NNX or an Equinox module; "
            f"init returned a value of type {type(model).__name__}"
        )
    with _intercept_linen(forward):
        key = forward.draw_key() if forward.is_training else None
        return forward.call_with_mode(apply, (model, x), key=key)


def _describe_leaves(model: Any, adapter: Any) -> list[tuple[bool, Any]]:
    """Returns whether each leaf is trainable, and an object that tied leaves have in common."""
    node_types, descriptions = adapter.NODE_TYPES if adapter else (), []
    for path, node in jax.tree.leaves_with_path(model, lambda x: isinstance(x, node_types)):
        if isinstance(node, node_types):
            descriptions += adapter.describe_leaves(node)
        else:
            is_number = isinstance(node, Array | np.ndarray | np.floating | float)
            is_statistic = jax.tree_util.DictKey("batch_stats") in path
            descriptions.append((is_number and not is_statistic, object()))
    return descriptions


def _get_same_tree(params: Any) -> Any:
    return params


def _fill_slots(structure: Any, slots: list[Any], arrays: dict[str, Array]) -> Any:
    leaves = (slot.value if isinstance(slot, _Constant) else arrays[slot] for slot in slots)
    return jax.tree.unflatten(structure, leaves)


def _import_adapter(library: str) -> Any:
    """Returns the adapter of a library that the program has imported, and otherwise None."""
    name = f"jaxac.frameworks.{library.removeprefix('flax.')}"
    return importlib.import_module(name) if library in sys.modules else None


def _find_adapter(model: Any) -> Any:
    """Returns the adapter of the modules in `model`, or None if it has none."""
    for adapter in filter(None, map(_import_adapter, ("equinox", "flax.nnx"))):

        def is_module(node: Any, node_types: Any = adapter.NODE_TYPES) -> bool:
            return isinstance(node, node_types)

        if any(map(is_module, jax.tree.leaves(model, is_module))):
            return adapter
    return None


def _intercept_linen(forward: ForwardPass) -> contextlib.AbstractContextManager[None]:
    linen = _import_adapter("flax.linen")
    return linen.intercept_modules(forward) if linen else contextlib.nullcontext()
