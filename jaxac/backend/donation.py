"""Calls that reuse the memory of their arguments' `Scratch` arrays."""

import functools
from collections.abc import Callable
from typing import Any

import jax

from jaxac.backend.batching import is_scratch


def call_with_donation(function: Callable[..., Any], *args: Any) -> Any:
    """Returns `jit(function)(*args)`, and invalidates the `Scratch` arrays in `args`."""
    leaves, structure = jax.tree.flatten(args, is_leaf=is_scratch)
    donated = [x if is_scratch(x) else None for x in leaves]
    retained = [None if is_scratch(x) else x for x in leaves]
    return _call_merged(function, structure, donated, retained)


@functools.partial(jax.jit, static_argnames=["function", "structure"], donate_argnames="donated")
def _call_merged(
    function: Callable[..., Any], structure: Any, donated: list, retained: list
) -> Any:
    leaves = [y if x is None else x for x, y in zip(donated, retained, strict=True)]
    return function(*structure.unflatten(leaves))
