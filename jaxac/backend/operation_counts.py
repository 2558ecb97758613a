"""Counts the work in a jaxpr, without compiling it."""

import functools
import math
from typing import Any, NamedTuple

from jax.extend.core import jaxprs_in_params

_LAYOUT_PRIMITIVES = {"broadcast_in_dim", "reshape", "squeeze", "convert_element_type", "slice"}
_UPDATE_PREFIXES = "scatter", "dynamic_update_slice"
_PLATFORM_PRIMITIVES = {"pallas_call", "ffi_call"}


class OperationCounts(NamedTuple):
    product_flops: float = 0
    element_count: float = 0
    """The elements that the other operations compute."""
    reduction_count: float = 0
    """The products and the reductions, at each of which a GPU compiler ends a fused kernel."""
    platform_call_count: float = 0
    """The calls of kernels and foreign functions, which may exist for one platform alone."""


@functools.lru_cache(maxsize=256)
def count_operations(jaxpr: Any) -> OperationCounts:
    """A conditional counts as its costliest branch, and a `while` loop as one iteration."""
    return OperationCounts(*map(sum, zip(*map(_count_equation, jaxpr.eqns), strict=True)))


def _count_equation(equation: Any) -> OperationCounts:
    name = equation.primitive.name
    if name in _PLATFORM_PRIMITIVES:
        return OperationCounts(platform_call_count=1)
    if inner := [count_operations(x) for x in jaxprs_in_params(equation.params)]:
        combine = max if name == "cond" else sum
        repeat_count = equation.params["length"] if name == "scan" else 1
        return OperationCounts(*(repeat_count * combine(x) for x in zip(*inner, strict=True)))
    if name in _LAYOUT_PRIMITIVES or name.startswith(_UPDATE_PREFIXES):
        return OperationCounts()  # An update in place does not compute the whole array.
    output_size = sum(_get_size(x) for x in equation.outvars)
    if name == "dot_general":
        axes, shape = equation.params["dimension_numbers"][0][0], equation.invars[0].aval.shape
        return OperationCounts(2 * output_size * math.prod(shape[i] for i in axes), 0, 1)
    if name.startswith(("reduce_", "argm")):
        return OperationCounts(0, _get_size(equation.invars[0]), 1)
    return OperationCounts(0, output_size)


def _get_size(variable: Any) -> int:
    return math.prod(getattr(variable.aval, "shape", ()))
