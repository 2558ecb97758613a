"""Element-wise functions that Mosaic GPU lacks. They are accurate to a few float32 roundings."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
import scipy.special
from jax import Array, lax

_THREEFRY_ROTATIONS = (13, 15, 26, 6), (17, 29, 16, 24)
_THREEFRY_PARITY = np.uint32(0x1BD11BDA)


def compute_threefry(key0: Array, key1: Array, x0: Array, x1: Array) -> tuple[Array, Array]:
    """Threefry-2x32 with 20 rounds (Salmon et al. 2011), which is JAX's default generator."""
    keys = key0, key1, key0 ^ key1 ^ _THREEFRY_PARITY
    x0, x1 = x0 + key0, x1 + key1
    for group in range(1, 6):
        for rotation in _THREEFRY_ROTATIONS[1 - group % 2]:
            x0 += x1
            x1 = ((x1 << rotation) | (x1 >> (32 - rotation))) ^ x0
        x0, x1 = x0 + keys[group % 3], x1 + (keys[(group + 1) % 3] + group)
    return x0, x1


def compute_order_key(x: Array) -> Array:
    """Returns integers in the total order of IEEE 754, in which -0 < 0 and NaN is beyond ∞."""
    if not jnp.issubdtype(x.dtype, jnp.floating):
        return x
    bits = lax.bitcast_convert_type(x, jnp.int32)
    return jnp.where(bits < 0, bits ^ 0x7FFFFFFF, bits)


def compute_integer_power(x: Array, y: int) -> Array:
    if y < 0:
        return 1 / compute_integer_power(x, -y)
    if y < 2:
        return x if y else jnp.ones_like(x)
    power = compute_integer_power(x * x, y // 2)
    return power * x if y % 2 else power


def compute_power(x: Array, y: Array) -> Array:
    y = y.astype(x.dtype)
    magnitude = jnp.where((y == 0) | (abs(x) == 1), 1, lax.exp2(y * jnp.log2(abs(x))))
    sign = jnp.where(lax.floor(y) != y, jnp.nan, jnp.where(lax.floor(y / 2) == y / 2, 1.0, -1.0))
    sign = jnp.where((sign != sign) & (x == -jnp.inf), 1, sign)
    return jnp.where(x < 0, sign * magnitude, magnitude)


def compute_floor(x: Array) -> Array:
    nearest = lax.round(x, lax.RoundingMethod.TO_NEAREST_EVEN)
    return jnp.where(nearest > x, nearest - 1, nearest)


def compute_remainder(x: Array, y: Array) -> Array:
    """C's fmod, with an error of one rounding of `x`."""
    remainder = abs(x) - lax.floor(abs(x / y)) * abs(y)
    remainder = jnp.where(remainder < 0, remainder + abs(y), remainder)
    return jnp.where(abs(x) < abs(y), x, jnp.where(x < 0, -remainder, remainder))


def compute_expm1(x: Array) -> Array:
    return jnp.where(abs(x) < 0.5, lax.tanh(x / 2) * (lax.exp(x) + 1), lax.exp(x) - 1)


def compute_log1p(x: Array) -> Array:
    """Near 0 it is 2 artanh(x / (2 + x)), as a series."""
    ratio = x / (2 + x)
    series = ratio * evaluate_polynomial([2 / (2 * k + 1) for k in range(5)], ratio * ratio)
    return jnp.where(abs(x) < 0.25, series, lax.log(1 + x))


def compute_erfc(x: Array) -> Array:
    t = 2 / (2 + abs(x))
    tail = t * _interpolate(_get_erfc_factor, 0, 1, t) * lax.exp(-x * x)
    return jnp.where(x < 0, 2 - tail, tail)


def compute_erf_inv(x: Array) -> Array:
    """erf⁻¹(x) / x is smooth in w = -log(1 - x²), and for large w in √w (Giles 2012)."""
    w = -lax.log((1 - x) * (1 + x))
    centre = _interpolate(_get_erf_inv_ratio, 0, 5, w)
    tail = _interpolate(_get_erf_inv_tail_ratio, math.sqrt(5), 4, lax.sqrt(w))
    return x * jnp.where(abs(x) == 1, jnp.inf, jnp.where(w < 5, centre, tail))


def _get_erfc_factor(t: np.ndarray) -> np.ndarray:
    return scipy.special.erfcx(2 / t - 2) / t


def _get_erf_inv_ratio(w: np.ndarray) -> np.ndarray:
    x = np.sqrt(-np.expm1(-w))
    return scipy.special.erfinv(x) / x


def _get_erf_inv_tail_ratio(root: np.ndarray) -> np.ndarray:
    return _get_erf_inv_ratio(root**2)


def _interpolate(function: Callable, low: float, high: float, x: Array) -> Array:
    """Evaluates the polynomial that equals `function` at ten Chebyshev points of an interval."""
    series = np.polynomial.Chebyshev.interpolate(function, 9, (low, high))
    coefficients = np.polynomial.chebyshev.cheb2poly(series.coef).tolist()
    return evaluate_polynomial(coefficients, x * (2 / (high - low)) - (high + low) / (high - low))


def evaluate_polynomial(coefficients: Sequence[Any], x: Array) -> Array:
    """`coefficients` begin with the constant term."""
    *rest, last = coefficients
    return functools.reduce(lambda total, c: total * x + c, rest[::-1], last + jnp.zeros_like(x))
