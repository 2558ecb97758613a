"""Batch normalisation, in forms that take few passes over a batch's activations."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxac.backend.layers import accelerator_forms, apply_dense, average_rows, repeat_row, sum_rows

EPSILON = 1e-3


def compute_gain(scale: Array, variance: Array) -> Array:
    return scale * lax.rsqrt(variance + EPSILON)


def center_columns(x: Array, row_weights: Array) -> tuple[Array, Array, Array]:
    """Returns `x` less its mean, the mean and the variance."""
    mean = average_rows(row_weights, x)
    return x - mean, mean, average_rows(row_weights, (x - mean) ** 2)


def apply_normalized_dense(
    x: Array, matrix: Array, scale: Array, offset: Array, row_weights: Array, row_count: int
) -> tuple[Array, Array, Array]:
    """Returns `row_count` rows of normalised `x @ matrix`, and the mean and variance of all."""
    if not accelerator_forms.value and 2 * len(matrix) <= min(len(x), matrix.shape[1]):
        # A narrow input's covariance gives the statistics, and an ensemble's members share it.
        centered, input_mean, _ = center_columns(x, row_weights)
        covariance = (row_weights * centered.T) @ centered
        variance = jnp.maximum(sum_rows(matrix * (covariance @ matrix)), 0)
        outputs = apply_dense(centered[:row_count], matrix * compute_gain(scale, variance), offset)
        return outputs, input_mean @ matrix, variance
    z = x @ matrix
    mean, variance = _compute_moments(z, row_weights)
    outputs = _scale_columns(z[:row_count], mean, compute_gain(scale, variance), offset)
    return outputs, mean, variance


@jax.custom_jvp
def _compute_moments(z: Array, row_weights: Array) -> tuple[Array, Array]:
    return center_columns(z, row_weights)[1:]


def _compute_moment_tangents(tangent: Array, moments: Any, z: Array, row_weights: Array) -> Any:
    """The variance's derivative with respect to the mean is 0, which autodiff would compute."""
    weighted_deviations = (z - moments[0]) * tangent
    return average_rows(row_weights, tangent), average_rows(2 * row_weights, weighted_deviations)


_compute_moments.defjvps(
    _compute_moment_tangents,
    lambda tangent, moments, z, _: (tangent @ z, tangent @ (z - moments[0]) ** 2),
)


@jax.custom_jvp
def _scale_columns(z: Array, mean: Array, gain: Array, offset: Array) -> Array:
    return (z - mean) * gain + offset


@_scale_columns.defjvp
def _(primals: Any, tangents: Any) -> tuple[Array, Array]:
    """The gradients of the three vectors take two sums over the rows."""
    (z, mean, gain, _), (z_tangent, mean_tangent, gain_tangent, offset_tangent) = primals, tangents
    slope = repeat_row(gain_tangent, z)
    intercept = repeat_row(offset_tangent - gain * mean_tangent, z)
    return _scale_columns(*primals), gain * z_tangent + (z - mean) * slope + intercept
