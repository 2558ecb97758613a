"""A call that is traced when it is lowered, so that a branch for another platform costs nothing."""

from collections.abc import Callable
from typing import Any

import jax
from jax.extend.core import ClosedJaxpr, Primitive, unmapped_aval
from jax.interpreters import batching, mlir

_deferred_call = Primitive("deferred_call")
_deferred_call.multiple_results = True
_deferred_call.def_effectful_abstract_eval(
    lambda *_, function, types, side_effects: (types, side_effects)
)


def call_deferred(function: Callable[..., Any], *args: Any, like: ClosedJaxpr) -> list[Any]:
    """Returns the leaves of `function(*args)`, whose types and effects must be those of `like`.

    `function` must not close over a tracer. The call can be staged and vmapped, but neither
    executed eagerly nor differentiated.
    """
    leaves, structure = jax.tree.flatten(args)
    return _deferred_call.bind(
        *leaves,
        function=lambda *x: jax.tree.leaves(function(*jax.tree.unflatten(structure, x))),
        types=tuple(like.out_avals),
        side_effects=frozenset(like.effects),
    )


def _batch_call(
    axis: Any, args: Any, in_axes: Any, *, function: Any, types: Any, **params: Any
) -> tuple[list[Any], list[int | None]]:
    out_axis = 0 if any(index is not None for index in in_axes) else None
    if out_axis is not None:
        function = jax.vmap(function, tuple(in_axes), spmd_axis_name=axis.spmd_name)
        types = tuple(unmapped_aval(axis.size, 0, x, axis.explicit_mesh_axis) for x in types)
    outputs = _deferred_call.bind(*args, function=function, types=types, **params)
    return outputs, [out_axis] * len(outputs)


batching.fancy_primitive_batchers[_deferred_call] = _batch_call
mlir.register_lowering(
    _deferred_call, mlir.lower_fun(lambda *args, function, **_: function(*args)), cacheable=False
)
