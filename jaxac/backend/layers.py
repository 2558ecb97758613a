"""A network's arithmetic, in forms that take few kernels where `accelerator_forms` is set."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxac.backend import arithmetic
from jaxac.backend.cpu import vector_math

accelerator_forms = jax.make_user_context(False)
"""Unlike `lax.platform_dependent`, a context traces only one form. It is part of `jit`'s key."""

MAX_FUSED_INPUTS = 8
"""Up to this input size, a layer is element-wise, so XLA fuses it with its activation."""


def apply_dense(x: Array, matrix: Array, bias: Array) -> Array:
    """`x @ matrix + bias`, for one vector or a batch."""
    if not accelerator_forms.value:
        return arithmetic.apply_dense(x, matrix, bias)
    if x.shape[-1] == len(matrix) <= MAX_FUSED_INPUTS:
        return _apply_narrow_dense(jnp.asarray(x, jnp.result_type(x, matrix)), matrix, bias)
    # Without the barriers, XLA splits an ensemble's gradient into one reduction for each member.
    return x @ arithmetic.materialize_gradient(matrix) + arithmetic.materialize_gradient(bias)


def apply_members(
    function: Callable[[Any, Array], Array], members: Sequence[Any], x: Array
) -> Array:
    """Returns `function(member, x)` for pytrees of one type, joined along the last axis."""
    if not accelerator_forms.value or len(members) == 1:
        return jnp.concatenate([function(member, x) for member in members], -1)
    inputs = jnp.broadcast_to(x, (len(members), *jnp.shape(x)))
    outputs = jax.vmap(function, out_axes=-2)(jax.tree.map(_stack_arrays, *members), inputs)
    return outputs.reshape(*outputs.shape[:-2], -1)


def map_members[T](function: Callable[[T, Array], T], members: Sequence[T], x: Array) -> list[T]:
    """`function(member, x)` for each member, in the form that `apply_members` computes."""
    if not accelerator_forms.value or len(members) == 1:
        return [function(member, x) for member in members]
    inputs = jnp.broadcast_to(x, (len(members), *jnp.shape(x)))
    outputs = jax.vmap(function)(jax.tree.map(_stack_arrays, *members), inputs)
    return [jax.tree.map(operator.itemgetter(i), outputs) for i in range(len(members))]


def average_rows(row_weights: Array, x: Array) -> Array:
    """`row_weights @ x`. A CPU is faster with the product, and a GPU fuses the reduction."""
    return (row_weights[:, None] * x).sum(0) if accelerator_forms.value else row_weights @ x


def sum_rows(x: Array) -> Array:
    return average_rows(jnp.ones(len(x), x.dtype), x)


def repeat_row(row: Array, like: Array) -> Array:
    """A copy of `row` for each row of `like`. Its transpose is `sum_rows`."""
    if accelerator_forms.value:
        return jnp.broadcast_to(row, (len(like), len(row)))
    return vector_math.repeat_bias(row, like[:, :1])


def materialize_gradient(x: Array) -> Array:
    """`arithmetic.materialize_gradient`, which on an accelerator would add a kernel."""
    return x if accelerator_forms.value else arithmetic.materialize_gradient(x)


def compute_norm(tree: Any) -> Array:
    """Returns the Euclidean norm of all the leaves' elements. It carries no gradient."""
    leaves = jax.tree.leaves(lax.stop_gradient(tree))
    if accelerator_forms.value:
        squares = [(x**2).sum() for x in leaves]
    else:  # On a CPU, one product takes far fewer kernels than a reduction for each leaf.
        flat = jnp.concatenate([jnp.zeros(0), *(x.ravel() for x in leaves)])
        squares = [flat @ flat]
    return jnp.sqrt(sum(squares, jnp.zeros(())))


@jax.custom_jvp
def _apply_narrow_dense(x: Array, matrix: Array, bias: Array) -> Array:
    return _multiply_elementwise(x, matrix) + bias


@_apply_narrow_dense.defjvp
def _(primals: Any, tangents: Any) -> tuple[Array, Array]:
    """With a column of ones, one product gives the gradients of the matrix and of the bias."""
    (x, matrix, _), (x_tangent, *weight_tangents) = primals, tangents
    extended = jnp.concatenate([x, jnp.ones((*x.shape[:-1], 1), x.dtype)], -1)
    tangent = extended @ lax.optimization_barrier(jnp.vstack(weight_tangents))
    return _apply_narrow_dense(*primals), tangent + _multiply_elementwise(x_tangent, matrix)


def _multiply_elementwise(x: Array, matrix: Array) -> Array:
    return (x[..., None] * matrix).sum(-2)


def _stack_arrays(*arrays: Array) -> Array:
    is_float = jnp.issubdtype(jnp.result_type(arrays[0]), jnp.floating)
    return _stack_by_selection(*arrays) if is_float else jnp.stack(arrays)


@jax.custom_jvp
def _stack_by_selection(first: Array, *others: Array) -> Array:
    """`jnp.stack`. XLA fuses a selection into its consumers, and a concatenation not."""
    indices = lax.broadcasted_iota(jnp.int32, (1 + len(others), *jnp.shape(first)), 0)
    for index, array in enumerate(others, 1):
        first = jnp.where(indices == index, array, first)
    return first


_stack_by_selection.defjvp(
    lambda primals, tangents: (_stack_by_selection(*primals), jnp.stack(tangents))
)
