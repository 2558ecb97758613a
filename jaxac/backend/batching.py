"""Control flow that stays cheap under `vmap`.

With a batched predicate, JAX executes both branches of a `cond`, and masks the whole carry of a
`while_loop` in every iteration. These functions branch on one value that the whole batch shares.
"""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import custom_vmap
from jax.extend.core import JaxprEqn

_SCOPE_PREFIX = "apply_if_period_"


class Scratch(NamedTuple):
    """An array whose updates are harmless in an inactive batch element, and so are not masked."""

    array: Array


def is_scratch(x: Any) -> bool:
    return isinstance(x, Scratch)


@custom_vmap
def reduce_batch_max(value: Array) -> Array:
    """Returns `value`, or under `vmap` its maximum over the batch."""
    return value


@reduce_batch_max.def_vmap
def _(batch_size: int, is_batched: list[bool], values: Array) -> tuple[Array, bool]:
    return reduce_batch_max(values.max(0) if is_batched[0] else values), False


def select_tree[T](predicate: Array, new: T, old: T) -> T:
    """Returns `new` where `predicate` is true, else `old`. `Scratch` arrays are always `new`'s."""

    def select_leaf(new: Any, old: Any) -> Any:
        return new if new is old or is_scratch(new) else jnp.where(predicate, new, old)

    return jax.tree.map(select_leaf, new, old, is_leaf=is_scratch)


def apply_masked[T](predicate: Array, function: Callable[[T], T], value: T) -> T:
    """Returns `function(value)` if `predicate`, else `value`. It has no branch."""
    return select_tree(predicate, function(value), value)


def apply_if[T](predicate: Array, function: Callable[[T], T], value: T, period: int = 0) -> T:
    """`apply_masked`, with a branch that skips `function` if no batch element needs it.

    A positive `period` is a hint for `specialization`: `predicate` is false at first, and then true
    in one of every `period` calls.
    """
    scope = f"{_SCOPE_PREFIX}{period}"

    def apply_function(value: T) -> T:
        with jax.named_scope(scope):
            mask = _get_mask(predicate)
        return apply_masked(mask, function, value)

    with jax.named_scope(scope):
        return lax.cond(reduce_batch_max(predicate), apply_function, lambda x: x, value)


def get_branch_period(equation: JaxprEqn) -> int | None:
    """Returns the `period` of the `apply_if` that emitted `equation`, or None if none did."""
    match = re.search(rf"{_SCOPE_PREFIX}(\d+)$", str(equation.source_info.name_stack))
    return match and int(match[1])


def update_if[T](
    predicate: Array | bool,
    update: Callable[[T], tuple[T, dict[str, Array]]],
    state: T,
    period: int = 0,
) -> tuple[T, dict[str, Array]]:
    """`apply_if` for a function that returns diagnostics too. Those of a skipped call are NaN."""
    if predicate is True:
        return update(state)
    jitted = jax.jit(update, inline=True)  # Its two uses share one trace.
    shapes = jitted.eval_shape(state)[1]
    missing = jax.tree.map(lambda x: jnp.full(x.shape, jnp.nan, float), shapes)

    def update_pair(pair: tuple[T, Any]) -> tuple[T, Any]:
        state, diagnostics = jitted(pair[0])
        return state, jax.tree.map(lambda x: jnp.asarray(x, float), diagnostics)

    return apply_if(jnp.asarray(predicate), update_pair, (state, missing), period)


@custom_vmap
def _get_mask(predicate: Array) -> Array:
    """`predicate`, given that its batch maximum is true. Outside `vmap`, XLA folds it away."""
    return jnp.bool_(True)


@_get_mask.def_vmap
def _(batch_size: int, is_batched: list[bool], predicates: Array) -> tuple[Array, bool]:
    return (predicates, True) if is_batched[0] else (_get_mask(predicates), False)
