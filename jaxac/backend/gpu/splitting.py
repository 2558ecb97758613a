"""Translates a jaxpr into a graph of scalars and vectors."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax import lax
from jax.extend.core import ClosedJaxpr, JaxprEqn, Literal

from jaxac.backend.gpu import expansions, indexing
from jaxac.backend.gpu.elements import ElementGraph, find_vector_axis, is_key
from jaxac.backend.gpu.graph import ELEMENTWISE, LoopBody, Node, UnsupportedError

type Ids = np.ndarray

MAX_UNROLLED_LENGTH = 2
"""A longer scan over a carry alone stays a loop."""

_CALLS = {"jit", "closed_call", "core_call", "checkpoint", "remat2", "eval_jaxpr"}
_CALLS |= {"custom_jvp_call", "custom_vjp_call", "custom_vmap_call"}
_IDENTITIES = {"copy", "name", "optimization_barrier", "random_clone", "stop_gradient"}
_IDENTITIES |= {"device_put", "stage"}
_REARRANGEMENTS: dict[str, Callable[..., Any]] = {
    "broadcast_in_dim": lambda x, shape, broadcast_dimensions, **_: np.broadcast_to(
        np.expand_dims(x, tuple({*range(len(shape))} - {*broadcast_dimensions})), shape
    ),
    "concatenate": lambda *arrays, dimension: np.concatenate(arrays, dimension),
    "reshape": lambda x, new_sizes, dimensions, **_: x.transpose(
        dimensions or range(x.ndim)
    ).reshape(new_sizes),
    "rev": lambda x, dimensions: np.flip(x, dimensions),
    "slice": lambda x, start_indices, limit_indices, strides: x[
        *map(slice, start_indices, limit_indices, strides or [1] * x.ndim)
    ],
    "split": lambda x, sizes, axis: np.split(x, np.cumsum(sizes)[:-1], axis),
    "squeeze": lambda x, dimensions: x.squeeze(dimensions),
    "stack": lambda *arrays, axis: np.stack(arrays, axis),
    "tile": lambda x, reps: np.tile(x, reps),
    "transpose": lambda x, permutation: x.transpose(permutation),
    "unstack": lambda x, axis: np.unstack(x, axis=axis),
}
_REDUCTIONS = {
    "reduce_sum": lax.add_p,
    "reduce_max": lax.max_p,
    "reduce_min": lax.min_p,
    "reduce_prod": lax.mul_p,
    "reduce_and": lax.and_p,
    "reduce_or": lax.or_p,
}
_FIXED_PARAMS = {"weak_type": False, "accuracy": None}
_VECTOR_REDUCTIONS = {"reduce_sum", "reduce_max", "reduce_min"}


def translate_jaxpr(graph: ElementGraph, traced: Any, inputs: Sequence[Ids]) -> list[Ids]:
    """Adds a jaxpr's operations to `graph`. `inputs` and the results are element IDs."""
    closed = traced if isinstance(traced, ClosedJaxpr) else ClosedJaxpr(traced, ())
    return translate_open_jaxpr(
        graph, closed.jaxpr, [*map(graph.make_constants, closed.consts), *inputs]
    )


def translate_open_jaxpr(graph: ElementGraph, jaxpr: Any, inputs: Sequence[Ids]) -> list[Ids]:
    """`translate_jaxpr`, where `inputs` begin with the jaxpr's constants."""
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], inputs, strict=True))

    def read_value(variable: Any) -> Ids:
        if not isinstance(variable, Literal):
            return values[variable]
        aval: Any = variable.aval
        value = variable.val if is_key(aval) else np.asarray(variable.val, aval.dtype)
        return graph.make_constants(value)

    for equation in jaxpr.eqns:
        results = _translate_equation(graph, equation, [*map(read_value, equation.invars)])
        values.update(zip(equation.outvars, map(np.asarray, results), strict=True))
    return [*map(read_value, jaxpr.outvars)]


def _translate_equation(graph: ElementGraph, equation: JaxprEqn, operands: list[Ids]) -> Any:
    name, params = equation.primitive.name, equation.params
    if name in _CALLS:
        (key,) = params.keys() & {"jaxpr", "call_jaxpr", "call"}
        return translate_jaxpr(graph, params[key], operands)
    if name == "cond":
        return _translate_cond(graph, equation, operands)
    if name == "scan":
        return _translate_scan(graph, equation, operands)
    try:
        return _translate_primitive(graph, equation, operands)
    except (TypeError, ValueError) as error:  # No rule takes one of its parameters or dtypes.
        raise UnsupportedError(f"{error}, at the primitive {name}") from None


def _translate_primitive(graph: ElementGraph, equation: JaxprEqn, operands: list[Ids]) -> Any:
    primitive, name, params = equation.primitive, equation.primitive.name, equation.params
    if equation.effects:
        raise UnsupportedError("it has a side effect")
    if name in _IDENTITIES:
        return operands
    if name == "platform_index":  # `_translate_cond` does not read it.
        return [graph.make_constants(np.int32(0))]
    if name in _REARRANGEMENTS:
        results = _REARRANGEMENTS[name](*operands, **params)
        return results if primitive.multiple_results else [results]
    if name in ("random_wrap", "random_unwrap"):
        return [(graph.wrap_keys if name == "random_wrap" else graph.unwrap_keys)(*operands)]
    if expansion := expansions.trace_expansion(equation):
        return translate_jaxpr(graph, expansion, operands)

    avals: list[Any] = [x.aval for x in (*equation.invars, *equation.outvars)]
    if name == "convert_element_type" and avals[0].dtype == avals[-1].dtype:
        return operands
    if name in ELEMENTWISE:
        return [_apply_elementwise(graph, primitive, operands, avals[-1].dtype, params)]
    if name in _REDUCTIONS:
        return [_reduce_axes(graph, name, operands[0], params["axes"], avals[-1])]
    constants = [*map(graph.get_constants, operands)]
    if all(x is not None for x in constants):
        return map(graph.make_constants, indexing.evaluate_eagerly(equation, constants))
    if name in indexing.PRIMITIVES:
        return [indexing.translate_indexing(graph, equation, operands)]
    raise UnsupportedError("it is not element-wise arithmetic")


def _apply_elementwise(
    graph: ElementGraph, primitive: Any, operands: Sequence[Ids], dtype: Any, params: dict
) -> Ids:
    params = {key: _FIXED_PARAMS.get(key, value) for key, value in params.items()}
    add_operation = functools.partial(graph.add_operation, primitive, dtype=dtype, **params)
    return graph.map_elements(add_operation, *operands)


def _reduce_axes(graph: ElementGraph, name: str, ids: Ids, axes: Sequence[int], output: Any) -> Ids:
    """A vector's reduction needs all its threads, so it comes last."""
    if not ids.size:
        identity = name in ("reduce_prod", "reduce_and")
        return graph.make_constants(np.full(output.shape, identity, output.dtype))
    vector_axis = find_vector_axis(ids.shape, graph.vector_size)
    if not (name in _VECTOR_REDUCTIONS and vector_axis in axes):
        vector_axis = None
    for axis in (axis for axis in axes if axis != vector_axis):
        ids = functools.reduce(
            lambda x, y: _apply_elementwise(graph, _REDUCTIONS[name], (x, y), output.dtype, {}),
            np.split(ids, ids.shape[axis], axis),
        )
    return (ids if vector_axis is None else graph.reduce_vectors(name, ids)).reshape(output.shape)


def _translate_cond(graph: ElementGraph, equation: JaxprEqn, operands: list[Ids]) -> list[Ids]:
    """Computes every branch and selects the results, as `vmap` does."""
    branches, (index, *arguments) = equation.params["branches"], operands
    if platforms := equation.params.get("branches_platforms"):  # `lax.platform_dependent`
        position = next(i for i, names in enumerate(platforms) if names is None or "cuda" in names)
        return translate_jaxpr(graph, branches[position], arguments)
    results = [translate_jaxpr(graph, branch, arguments) for branch in branches]
    selected = []
    for variable, *cases in zip(equation.outvars, *results, strict=True):
        selection = jax.make_jaxpr(lax.select_n)(
            equation.invars[0].aval, *[variable.aval] * len(cases)
        )
        selected += translate_jaxpr(graph, selection, [index, *cases])
    return selected


def _translate_scan(graph: ElementGraph, equation: JaxprEqn, operands: list[Ids]) -> list[Ids]:
    body, length = equation.params["jaxpr"], equation.params["length"]
    xs_count = _count_stacked(equation.invars, body.in_avals)
    ys_count = _count_stacked(equation.outvars, body.out_avals)
    carry_count, first_xs = len(equation.outvars) - ys_count, len(operands) - xs_count
    constants, carry = (
        operands[: first_xs - carry_count],
        operands[first_xs - carry_count : first_xs],
    )
    if (
        not (xs_count or ys_count or any(map(is_key, body.out_avals)))
        and length > MAX_UNROLLED_LENGTH
    ):
        return _add_loop(graph, body, length, constants, carry)
    rows, direction = [], -1 if equation.params["reverse"] else 1
    for i in range(length)[::direction]:
        xs = [np.asarray(x[i]) for x in operands[first_xs:]]
        outputs = translate_jaxpr(graph, body, [*constants, *carry, *xs])
        carry = outputs[:carry_count]
        rows.append(outputs[carry_count:])
    return [*carry, *map(np.stack, zip(*rows[::direction], strict=True))]


def _count_stacked(variables: Sequence[Any], body_avals: Sequence[Any]) -> int:
    return sum(x.aval.ndim > y.ndim for x, y in zip(variables, body_avals, strict=True))


def _add_loop(
    graph: ElementGraph, body: Any, length: int, constants: list[Ids], carry: list[Ids]
) -> list[Ids]:
    initial = [index for ids in carry for index in graph.split_exactly(ids)]
    groups, placeholders = zip(*map(graph.make_inputs, body.out_avals), strict=True)
    results = translate_jaxpr(graph, body, [*constants, *placeholders])
    inputs = tuple(index for group in groups for index in group)
    outputs = tuple(index for ids in results for index in graph.split_exactly(ids))
    operands = *initial, *graph.find_invariants(outputs, inputs)
    loop = graph.add_node(Node("loop", operands, LoopBody(length, inputs, outputs), None, False))

    def add_item(index: int) -> int:
        node, position = graph.nodes[index], inputs.index(index)
        return graph.add_node(Node("item", (loop,), position, node.dtype, node.is_vector))

    return [
        graph.join_nodes([*map(add_item, group)], ids.shape)
        for group, ids in zip(groups, carry, strict=True)
    ]
