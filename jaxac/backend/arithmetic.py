"""Arithmetic with one definition each, and a faster form that replaces it on a CPU."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxac.backend.cpu import vector_math


def _replace_on_cpu[F: Callable[..., Any]](cpu_function: Callable[..., Any]) -> Callable[[F], F]:
    """The platform is chosen at lowering, so one traced program serves every device."""

    def decorate(default: Any) -> Any:
        @functools.wraps(default)
        def dispatch(*args: Any) -> Any:
            return lax.platform_dependent(*args, cpu=cpu_function, default=default)

        return jax.jit(dispatch, inline=True)  # Traces both forms once for each shape.

    return decorate


@_replace_on_cpu(vector_math.compute_cos_turns)
def compute_cos_turns(turns: Array) -> Array:
    """cos(2π turns)."""
    return jnp.cos(2 * jnp.pi * (turns - jnp.round(turns)))


@_replace_on_cpu(vector_math.compute_exp_decay)
def compute_exp_decay(x: ArrayLike, rate: ArrayLike) -> Array:
    """exp(-rate x), for rate x ≥ 0."""
    return jnp.exp(-jnp.multiply(rate, x))


def _compute_each_gaussian(position: Array, rate: ArrayLike, *, count: int) -> Array:
    centres = np.indices((count,) * len(position), float).reshape(len(position), -1)
    # A sum of long vectors: XLA is three times slower over a short last axis.
    squared_distance = sum((position[i] - row) ** 2 for i, row in enumerate(centres))
    return compute_exp_decay(squared_distance, rate)


def compute_grid_gaussians(position: Array, rate: ArrayLike, count: int) -> Array:
    """exp(-rate |position - c|²) for each c in {0, ..., count - 1}ⁿ, in row-major order."""
    default = functools.partial(_compute_each_gaussian, count=count)
    if len(position) < 3 or count ** len(position) < 1000:  # The outer product is no faster.
        return default(position, rate)
    cpu_function = functools.partial(vector_math.multiply_axis_gaussians, count=count)
    return lax.platform_dependent(position, rate, cpu=cpu_function, default=default)


# A CPU always has full precision, and requesting it disables the vectorised product.
@_replace_on_cpu(jnp.matmul)
def matmul(a: Array, b: Array) -> Array:
    """`a @ b` at full precision. By default, GPUs and TPUs round float32 to about three digits."""
    return jnp.matmul(a, b, precision="highest")


@_replace_on_cpu(vector_math.dot)
def dot(weights: Array, vector: Array) -> Array:
    """`weights @ vector` at full precision, for one row of weights or a few."""
    return (weights * vector).sum(-1)


@_replace_on_cpu(vector_math.sum_products)
def sum_products(a: Array, b: Array) -> Array:
    """The inner product of two matrices. On a GPU it is one reduction, whatever their rows."""
    return (a * b).sum()


@_replace_on_cpu(vector_math.combine_rows)
def combine_rows(coefficients: Array, rows: ArrayLike) -> Array:
    """`coefficients @ rows` at full precision, for a vector of coefficients."""
    return (coefficients[:, None] * rows).sum(0)


def _multiply_separately(matrix: Array, right: Array, left: Array) -> tuple[Array, Array]:
    return matmul(matrix, right), matmul(left, matrix)


@jax.custom_jvp
def multiply_both_sides(matrix: Array, right: Array, left: Array) -> tuple[Array, Array]:
    """`matrix @ right` and `left @ matrix`, for a square matrix of a `get_padded_size`."""
    cpu_function = vector_math.multiply_both_sides
    return lax.platform_dependent(
        matrix, right, left, cpu=cpu_function, default=_multiply_separately
    )


multiply_both_sides.defjvp(functools.partial(jax.jvp, _multiply_separately))


def _multiply_masked(
    columns: Array, factors: Array, count: Array, right: Array, left: Array
) -> tuple[Array, Array]:
    is_counted = jnp.arange(len(factors), dtype=count.dtype) < count
    factors = jnp.where(is_counted[:, None, None], factors, 0)
    product = combine_rows(right, columns)
    weights = (factors * jnp.stack([left, product])).sum(-1, keepdims=True)
    corrections = (factors * weights[:, ::-1]).sum(0)
    return product - corrections[0], left - corrections[1]


@jax.custom_jvp
def multiply_factored(
    columns: Array, factors: Array, count: Array, right: Array, left: Array
) -> tuple[Array, Array]:
    """`A @ columns.T @ right` and `left @ A`, for A = I - Σ outer(*factors[i]) over i < `count`."""
    cpu_function = vector_math.multiply_factored
    return lax.platform_dependent(
        columns, factors, count, right, left, cpu=cpu_function, default=_multiply_masked
    )


multiply_factored.defjvp(functools.partial(jax.jvp, _multiply_masked))


def get_padded_size(size: int) -> int:
    """Rounds up to whole CPU vectors. Saved states have this padding on every platform."""
    return size + -size % vector_math.VECTOR_SIZE


@_replace_on_cpu(vector_math.pad_to_matrix)
def pad_to_matrix(x: Array, matrix: Array) -> Array:
    """Flattens `x`, and extends it with the zeros that pad the first row of `matrix`."""
    return jnp.pad(x.ravel().astype(jnp.result_type(x, matrix)), (0, len(matrix) - x.size))


def clip(x: ArrayLike, low: ArrayLike, high: ArrayLike) -> Array:
    """`jnp.clip`, NaN included, in one instruction for each bound where a CPU would take four."""
    x = jnp.where(jnp.less(x, low), low, x)
    return jnp.where(x > high, high, x)


def add_compensated(total: Array, compensation: Array, term: ArrayLike) -> tuple[Array, Array]:
    """Returns a sum and its rounding error (Kahan), with which billions of terms add accurately."""
    corrected = term - compensation
    new_total = total + corrected
    return new_total, (new_total - total) - corrected


def scatter_scalars(values: dict[int, Array], size: int) -> Array:
    """Returns a vector with `values` by index, and NaN elsewhere. Unlike a stack, it is fused."""
    vector = jnp.full(size, jnp.nan, float)
    for index, value in values.items():
        vector = jnp.where(np.arange(size) == index, value, vector)
    return vector


def apply_dense(x: Array, matrix: Array, bias: Array) -> Array:
    """`x @ matrix + bias`, for one vector or a batch."""
    if math.prod(x.shape[:-1]) == 1:
        return x @ matrix + bias
    return _apply_dense_to_batch(jnp.asarray(x, jnp.result_type(x, matrix)), matrix, bias)


@jax.custom_jvp
@_replace_on_cpu(vector_math.combine_rows)
def _apply_dense_to_batch(x: Array, matrix: Array, bias: Array) -> Array:
    return x @ matrix + bias


@_replace_on_cpu(vector_math.repeat_bias)
def _repeat_bias(bias: Array, column: Array) -> Array:
    return jnp.broadcast_to(bias, (*column.shape[:-1], len(bias)))


_apply_dense_to_batch.defjvps(
    lambda tangent, y, x, matrix, bias: tangent @ matrix,
    lambda tangent, y, x, matrix, bias: x @ tangent,
    lambda tangent, y, x, matrix, bias: _repeat_bias(tangent, y[..., :1]),
)


@jax.custom_jvp
def relu(x: Array) -> Array:
    """Its derivative uses the output, so that the backward pass need not keep the input too."""
    return jnp.where(x < 0, 0, x)


relu.defjvps(lambda tangent, y, _: jnp.where(y > 0, tangent, 0))


@jax.custom_jvp
def materialize_gradient(x: Array) -> Array:
    """The identity. XLA stores its gradient, and so does not recompute that in each consumer."""
    return x


materialize_gradient.defjvps(lambda tangent, *_: lax.optimization_barrier(tangent))
