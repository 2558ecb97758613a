"""A jaxpr pass that keeps XLA from recomputing the arithmetic of a step.

XLA's CPU compiler copies a chain of cheap operations into each fusion that consumes its result,
however long the chain is. Without this pass it computes the mountain car's cosine nine times a
step.
"""

from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import ClosedJaxpr, JaxprEqn, Literal, Var

from jaxac.backend.cpu.vector_math import VECTOR_SIZE

MIN_COST = 6
"""A value with several uses is materialised if recomputing it takes this many operations."""
MAX_SIZE = 2**16
_FREE_PRIMITIVES = "broadcast_in_dim convert_element_type reshape slice split squeeze"
_COSTS = dict.fromkeys(_FREE_PRIMITIVES.split(), 0)
_COSTS |= dict.fromkeys(["cos", "erf_inv", "sin"], MIN_COST)
_NEVER_RECOMPUTED = {"argmax", "cond", "dot_general", "reduce_sum", "scan", "while"}


class _Value(NamedTuple):
    array: Any
    cost: int = 0
    """The number of operations between this value and materialised ones."""


def materialize_shared_values(function: Callable[..., Any]) -> Callable[..., Any]:
    """Returns `function` for a CPU, with each small value that has several uses computed once."""

    def call_rewritten(*args: Any) -> Any:
        traced, shapes = jax.make_jaxpr(function, return_shape=True)(*args)
        outputs = _evaluate_jaxpr(traced, [*map(_Value, jax.tree.leaves(args))])
        return jax.tree.unflatten(jax.tree.structure(shapes), [x.array for x in outputs])

    return call_rewritten


def _evaluate_jaxpr(traced: ClosedJaxpr, inputs: list[_Value]) -> list[_Value]:
    jaxpr, constants = traced.jaxpr, [*map(_Value, traced.consts)]
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], constants + inputs, strict=True))
    # The slices of an array recompute none of its elements twice, so they count as one use.
    reads = [(v, e.primitive.name == "slice") for e in jaxpr.eqns for v in e.invars]
    reads = [x for x in [*reads, *((v, False) for v in jaxpr.outvars)] if isinstance(x[0], Var)]
    use_counts = Counter(v for v, is_slice in reads if not is_slice)
    use_counts += Counter({v for v, is_slice in reads if is_slice})

    def read_values(variables: Any) -> list[_Value]:
        return [_Value(v.val) if isinstance(v, Literal) else values[v] for v in variables]

    for equation in jaxpr.eqns:
        results = _evaluate_equation(equation, read_values(equation.invars))
        for variable, (x, cost) in zip(equation.outvars, results, strict=True):
            # Vector loops broadcast a one-element vector, which makes its recomputation costlier.
            min_cost = MIN_COST - (jnp.shape(x) == (1,))
            is_shared = cost >= min_cost and (use_counts[variable] > 1 or len(results) > 1)
            if is_shared and jnp.size(x) < MAX_SIZE and jnp.result_type(x) in (bool, jnp.float32):
                x, cost = lax.optimization_barrier(x), 0
            values[variable] = _Value(x, cost)
    return read_values(jaxpr.outvars)


def _evaluate_equation(equation: JaxprEqn, operands: list[_Value]) -> list[_Value]:
    primitive, params = equation.primitive, equation.params
    if primitive.name == "jit":
        return _evaluate_jaxpr(params["jaxpr"], operands)
    if platforms := params.get("branches_platforms"):  # `lax.platform_dependent`
        index = next(i for i, names in enumerate(platforms) if names is None or "cpu" in names)
        return _evaluate_jaxpr(params["branches"][index], operands[1:])
    with equation.ctx.manager:
        results = primitive.bind(*(x.array for x in operands), **primitive.get_bind_params(params))
    results = results if primitive.multiple_results else [results]
    cost = _COSTS.get(primitive.name, 2 if any(x.size >= VECTOR_SIZE for x in results) else 1)
    cost += sum(operand.cost for operand in operands)
    return [_Value(x, 0 if primitive.name in _NEVER_RECOMPUTED else cost) for x in results]
