"""Converts float32, int32, uint32 and bool values to words, so that one array holds them all."""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax


def encode_word(x: Array) -> Array:
    return _reinterpret(x, jnp.uint32)


def decode_word(word: Array, dtype: Any) -> Array:
    return word != 0 if dtype == jnp.bool_ else _reinterpret(word, dtype)


def _reinterpret(x: Array, dtype: Any) -> Array:
    """Between integers, Mosaic GPU's bitcast would keep the old signedness."""
    has_float = jnp.float32 in (x.dtype, dtype)
    return lax.bitcast_convert_type(x, dtype) if has_float else x.astype(dtype)
