"""A jaxpr pass that removes the branches of `apply_if`, each of which stalls an accelerator.

A branch is either executed and masked, or omitted. An omission is an assumption, so the pass also
returns whether it was violated. The caller must then discard the outputs. A wrong `period` can
therefore waste time, but cannot change a result.
"""

import functools
import operator
from collections.abc import Callable, Collection, Iterator
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import ClosedJaxpr, JaxprEqn, Literal

from jaxac.backend.batching import get_branch_period


def list_periods(function: Callable[..., Any], *args: Any) -> set[int]:
    """Returns the periods of the branches that `call_without_branches` can omit."""
    return set(_iterate_periods(jax.make_jaxpr(function)(*args))) - {0}


def call_without_branches[T](
    function: Callable[..., T], *args: Any, omitted_periods: Collection[int]
) -> tuple[T, Array]:
    """Returns `function(*args)`, and whether that is invalid because it needs an omitted branch.

    A branch inside a loop of several iterations is kept.
    """
    traced, shapes = jax.make_jaxpr(function, return_shape=True)(*args)
    violations = [jnp.bool_(False)]

    def evaluate_jaxpr(traced: ClosedJaxpr, inputs: list[Any], is_reached: Any) -> list[Any]:
        jaxpr = traced.jaxpr
        variables = [*jaxpr.constvars, *jaxpr.invars]
        values = dict(zip(variables, [*traced.consts, *inputs], strict=True))

        def read_values(variables: Any) -> list[Any]:
            return [v.val if isinstance(v, Literal) else values[v] for v in variables]

        for equation in jaxpr.eqns:
            results = evaluate_equation(equation, read_values(equation.invars), is_reached)
            values.update(zip(equation.outvars, results, strict=True))
        return read_values(jaxpr.outvars)

    def evaluate_equation(equation: JaxprEqn, operands: list[Any], is_reached: Any) -> list[Any]:
        primitive, params, period = equation.primitive, equation.params, get_branch_period(equation)
        if period is not None and primitive.name == "custom_vmap_call":
            return evaluate_jaxpr(params["call"], operands, is_reached)  # It ignores the batch.
        if period is not None and primitive.name == "cond":
            (skip, take), predicate = params["branches"], jnp.asarray(operands[0], bool)
            old = evaluate_jaxpr(skip, operands[1:], is_reached)
            if period in omitted_periods:
                violations.append(is_reached & predicate)
                return old
            new = evaluate_jaxpr(take, operands[1:], is_reached & predicate)
            pairs = zip(new, old, strict=True)
            return [x if x is y else jnp.where(predicate, x, y) for x, y in pairs]
        if (body := _get_called_jaxpr(equation)) and any(True for _ in _iterate_periods(body)):
            results = evaluate_jaxpr(body, _reshape_all(operands, body.jaxpr.invars), is_reached)
            return _reshape_all(results, equation.outvars)
        with equation.ctx.manager:
            results = primitive.bind(*operands, **primitive.get_bind_params(params))
        return results if primitive.multiple_results else [results]

    outputs = evaluate_jaxpr(traced, jax.tree.leaves(args), True)
    is_invalid = functools.reduce(operator.or_, violations)
    return jax.tree.unflatten(jax.tree.structure(shapes), outputs), is_invalid


def _iterate_periods(traced: ClosedJaxpr) -> Iterator[int]:
    for equation in traced.jaxpr.eqns:
        period = get_branch_period(equation)
        if period is not None and equation.primitive.name == "cond":
            yield period
            yield from _iterate_periods(equation.params["branches"][1])
        elif body := _get_called_jaxpr(equation):
            yield from _iterate_periods(body)


def _get_called_jaxpr(equation: JaxprEqn) -> ClosedJaxpr | None:
    """Returns the body of a `jit`, or of a scan with one iteration."""
    name, params = equation.primitive.name, equation.params
    return params["jaxpr"] if name == "jit" or (name == "scan" and params["length"] == 1) else None


def _reshape_all(values: list[Any], variables: Any) -> list[Any]:
    """Adds or removes the axis of a scan with one iteration."""
    pairs = zip(values, (v.aval.shape for v in variables), strict=True)
    return [x if jnp.shape(x) == shape else x.reshape(shape) for x, shape in pairs]
