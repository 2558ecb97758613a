"""Arithmetic in forms that XLA compiles to CPU vector instructions."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

VECTOR_SIZE = 16
"""The number of float32 elements in the widest CPU vector."""
MIN_VECTOR_SIZE = 4
"""The same for the narrowest."""
MAX_UNROLLED_SIZE = 32 * VECTOR_SIZE
"""The length of the longest sum that is unrolled into single vectors."""
MAX_UNROLLED_ROWS = 8
"""The row count up to which a matrix product costs less unrolled than as a library call."""


@jax.custom_jvp
def compute_cos_turns(turns: Array) -> Array:
    """A polynomial for cos(2π turns). `jnp.cos` takes several times as long."""
    if turns.dtype != jnp.float32:
        return jnp.cos(2 * jnp.pi * turns)
    x = 0.25 - abs(turns - _round_to_even(turns))  # The cosine is sin(2πx), with |x| ≤ 1/4.
    a, b, c, d, e = 6.2831852, -41.3416549, 81.6009982, -76.5496568, 39.5358137
    return x * (a + x**2 * (b + x**2 * (c + x**2 * (d + x**2 * e))))


compute_cos_turns.defjvps(
    lambda tangent, _, turns: 2 * jnp.pi * compute_cos_turns(turns + 0.25) * tangent
)


def compute_exp_decay(x: ArrayLike, rate: ArrayLike) -> Array:
    """exp(-rate x) for rate x ≥ 0, in half the instructions of `jnp.exp`."""
    return _compute_negative_exp2(jnp.multiply(x, math.log2(math.e) * rate))


@jax.custom_jvp
def _compute_negative_exp2(x: Array) -> Array:
    if x.dtype != jnp.float32:
        return jnp.exp2(-x)
    x = jnp.where(x > 127, 127, x)
    integer = _round_to_even(x)
    f = integer - x
    a, b, c, d, e = 0.69314686, 0.24022238, 0.05550893, 0.0096717, 0.00132187
    mantissa = (1 + a * f) + f**2 * ((b + c * f) + f**2 * (d + e * f))
    # Adding 2²³ puts an integer in the lowest bits, and the shift moves it to the exponent field.
    return mantissa * ((2**23 + 127 - integer).view(jnp.int32) << 23).view(jnp.float32)


_compute_negative_exp2.defjvps(lambda tangent, y, _: -math.log(2) * y * tangent)


def multiply_axis_gaussians(position: Array, rate: ArrayLike, *, count: int) -> Array:
    """A grid's Gaussians, as the outer product of one vector of exponentials for each axis."""
    centres = np.arange(count + -count % 8, dtype=float)  # Whole vectors need no scalar remainder.
    product, *others = (
        lax.optimization_barrier(compute_exp_decay((x - centres) ** 2, rate))[:count]
        for x in reversed([*position])
    )
    for factors in others:
        product = lax.optimization_barrier(factors[:, None] * product).ravel()
    return product


def _round_to_even(x: Array) -> Array:
    return lax.round(x, lax.RoundingMethod.TO_NEAREST_EVEN)


def dot(weights: Array, vector: Array) -> Array:
    return weights @ vector if len(vector) < VECTOR_SIZE else _sum_last_axis(weights * vector)


def sum_products(a: Array, b: Array) -> Array:
    return _sum_last_axis(a * b).sum()


def _sum_last_axis(terms: Array) -> Any:
    """Adds whole slices, which stay in vector registers. XLA's reduction adds scalars."""
    if (size := terms.shape[-1]) < MIN_VECTOR_SIZE:
        return sum(terms[..., i] for i in range(size))
    if size < VECTOR_SIZE:
        head_size = 1 << (size.bit_length() - 1)
        return terms[..., :head_size].sum(-1) + _sum_last_axis(terms[..., head_size:])
    stride = VECTOR_SIZE * -(-size // MAX_UNROLLED_SIZE)
    slices = [terms[..., i : i + stride] for i in range(0, size - stride + 1, stride)]
    return _sum_pairwise(slices).sum(-1) + _sum_last_axis(terms[..., stride * len(slices) :])


def _sum_pairwise(terms: list[Array]) -> Any:
    """Sums as a balanced tree, so that the additions are pipelined."""
    half = len(terms) // 2
    return _sum_pairwise(terms[:half]) + _sum_pairwise(terms[half:]) if half > 1 else sum(terms)


def combine_rows(x: Array, matrix: Array, bias: Any = 0) -> Array:
    """`x @ matrix + bias`. A few rows are unrolled, which XLA fuses with the consumers."""
    if x.shape[-1] == len(matrix) <= MAX_UNROLLED_ROWS:
        return sum((x[..., i, None] * row for i, row in enumerate(matrix)), bias)
    return x @ matrix + bias


def repeat_bias(bias: Array, column: Array) -> Array:
    """A copy of `bias` for each row of `column`, whose transpose is a product and not a sum."""
    return jnp.ones_like(column) @ bias[None]


def multiply_both_sides(matrix: Array, right: Array, left: Array) -> tuple[Array, Array]:
    """Takes four rows at a time, so that the second product finds them in the L1 cache."""
    if len(matrix) > MAX_UNROLLED_SIZE:
        return matrix @ right, left @ matrix

    def add_row_block(block_index: Array, products: tuple[Array, Array]) -> tuple[Array, Array]:
        first = jnp.uint32(4 * block_index)
        # Each term slices the matrix itself, since XLA would copy a block that they shared.
        terms = [
            lax.dynamic_slice(matrix, (first, np.uint32(j)), (4, VECTOR_SIZE))
            * right[j : j + VECTOR_SIZE]
            for j in range(0, len(matrix), VECTOR_SIZE)
        ]
        scaled_rows = [left[first + i] * matrix[first + i] for i in range(4)]
        return (
            lax.dynamic_update_slice(products[0], _sum_pairwise(terms).sum(1), [first]),
            products[1] + _sum_pairwise(scaled_rows),
        )

    return lax.fori_loop(0, len(matrix) // 4, add_row_block, (jnp.zeros_like(right),) * 2)


def multiply_factored(
    columns: Array, factors: Array, count: Array, right: Array, left: Array
) -> tuple[Array, Array]:
    """Reads only the first `count` factors, each twice while it is in the L1 cache."""
    product = _combine_rows_in_order(right, columns)

    def subtract_term(index: Array, results: tuple[Array, Array]) -> tuple[Array, Array]:
        column, row = factors[index, 0], factors[index, 1]
        return results[0] - dot(row, product) * column, results[1] - dot(column, left) * row

    return lax.fori_loop(np.uint32(0), count, subtract_term, (product, left))


def _combine_rows_in_order(x: Array, matrix: Array) -> Array:
    """`x @ matrix`. XLA's product reads a large matrix by columns, at half the bandwidth."""
    if len(matrix) <= MAX_UNROLLED_SIZE:
        return x @ matrix

    def add_row_block(block_index: Array, total: Array) -> Array:
        first = jnp.uint32(8 * block_index)
        return total + _sum_pairwise([x[first + i] * matrix[first + i] for i in range(8)])

    return lax.fori_loop(0, len(matrix) // 8, add_row_block, jnp.zeros_like(x))


def pad_to_matrix(x: Array, matrix: Array) -> Array:
    """XLA vectorises neither `jnp.pad` here, nor a producer of `x` that is fused with the copy."""
    return jnp.append(lax.optimization_barrier(x), matrix[0, x.size :])
