"""`gather`, `scatter` and `pad`, which JAX itself applies to the arrays of element IDs."""

import functools
from typing import Any

import jax
import numpy as np
from jax import lax
from jax.extend.core import JaxprEqn

from jaxac.backend.gpu.elements import ElementGraph
from jaxac.backend.gpu.graph import UnsupportedError

PRIMITIVES = {"gather", "scatter", "pad"}


def evaluate_eagerly(equation: JaxprEqn, arguments: list[Any], **params: Any) -> list:
    with jax.ensure_compile_time_eval():
        results = equation.primitive.bind(*arguments, **equation.params | params)
    return results if equation.primitive.multiple_results else [results]


def translate_indexing(graph: ElementGraph, equation: JaxprEqn, operands: list[Any]) -> np.ndarray:
    """The indices must be constant, or a single one, whose every value is then computed."""
    arguments, params = [x.astype(np.int32) for x in operands], {}
    if equation.primitive is lax.pad_p:
        return np.asarray(*evaluate_eagerly(equation, arguments))
    array, indices, *updates = arguments
    dtype, index_dtype = (graph.get_dtype(x) for x in (array, indices))
    if equation.primitive is lax.gather_p:
        fill_value = np.array(equation.params["fill_value"] or 0, dtype)
        params["fill_value"] = int(graph.make_constants(fill_value))

    def apply_at(values: np.ndarray) -> np.ndarray:
        return np.asarray(*evaluate_eagerly(equation, [array, values, *updates], **params))

    if (constants := graph.get_constants(indices)) is not None:
        return apply_at(constants)
    if indices.size > 1:
        raise UnsupportedError("it has an array of indices that is not constant")
    result = apply_at(np.full(indices.shape, -1, np.int32))
    select = functools.partial(graph.add_operation, lax.select_n_p, dtype=dtype)
    for value in np.arange(max(array.shape) + 1, dtype=index_dtype):
        nodes = graph.get_scalar(indices.item()), graph.add_constant(value)
        is_reached = graph.join_nodes([graph.add_operation(lax.ge_p, nodes, np.dtype(bool))], ())
        result = graph.map_elements(
            select, is_reached, result, apply_at(np.full_like(indices, value))
        )
    return result
