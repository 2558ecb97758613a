"""A jaxpr pass that gives each square root in another library's code a derivative of 0 at 0."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import ClosedJaxpr, JaxprEqn, jaxpr_as_fun


def call_with_safe_square_roots[T](function: Callable[[], T]) -> T:
    """Returns `function()`. Its value is unchanged, and its derivative has no 0 × ∞ from √0."""
    traced, shapes = jax.make_jaxpr(function, return_shape=True)()
    outputs = jaxpr_as_fun(_rewrite_parameter(traced))()
    return jax.tree.unflatten(jax.tree.structure(shapes), outputs)


@jax.custom_jvp
def _compute_safe_sqrt(x: Array) -> Array:
    return lax.sqrt(x)


_compute_safe_sqrt.defjvps(
    lambda tangent, y, x: jnp.where(x == 0, 0, tangent) / jnp.where(x == 0, 1, 2 * y)
)


@functools.cache
def _trace_safe_sqrt(shape: tuple[int, ...], dtype: Any, weak_type: bool) -> JaxprEqn:
    operand = jax.ShapeDtypeStruct(shape, dtype, weak_type=weak_type)
    (equation,) = jax.make_jaxpr(_compute_safe_sqrt)(operand).eqns
    return equation


def _rewrite_parameter(value: Any) -> Any:
    """Rewrites a jaxpr or a tuple of branches. Any other parameter of an equation is unchanged."""
    if isinstance(value, ClosedJaxpr):
        equations = list(map(_rewrite_equation, value.jaxpr.eqns))
        return ClosedJaxpr(value.jaxpr.replace(eqns=equations), value.consts)
    return tuple(map(_rewrite_parameter, value)) if type(value) is tuple else value


def _rewrite_equation(equation: JaxprEqn) -> JaxprEqn:
    if equation.primitive is lax.sqrt_p:
        x: Any = equation.invars[0].aval
        safe = _trace_safe_sqrt(x.shape, x.dtype, x.weak_type)
        return equation.replace(primitive=safe.primitive, params=safe.params)
    return equation.replace(params={k: _rewrite_parameter(v) for k, v in equation.params.items()})
