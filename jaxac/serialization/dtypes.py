"""Lossless conversions to and from the dtypes that npz, netCDF and JSON all support."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np


def encode_array(x: Any) -> Any:
    """Widens types such as bfloat16 and int4. A complex number becomes a last axis of size 2."""
    x = x if hasattr(x, "dtype") else np.asarray(x)
    if jnp.issubdtype(x.dtype, jnp.complexfloating):
        return (jnp if isinstance(x, jax.Array) else np).stack([x.real, x.imag], -1)
    if jnp.issubdtype(x.dtype, jnp.floating) and x.dtype.itemsize < 4:
        return x.astype(np.float32)
    if jnp.issubdtype(x.dtype, jnp.integer) and jnp.iinfo(x.dtype).bits < 8:
        return x.astype(np.int8)
    return x


def decode_array(array: np.ndarray, dtype: Any) -> np.ndarray:
    """The inverse of `encode_array`, for an original array of `dtype`."""
    dtype = jnp.dtype(dtype)
    if array.dtype.kind == "V":  # jaxac 0.4.0 and earlier stored bfloat16 as raw bytes.
        return array.view(dtype)
    if dtype.kind == "c" and array.dtype.kind != "c":
        return np.ascontiguousarray(array, jnp.finfo(dtype).dtype).view(dtype)[..., 0]
    return array.astype(dtype)
