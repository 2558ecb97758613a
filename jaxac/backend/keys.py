"""Recognises JAX's typed random keys."""

from typing import Any

import jax


def is_key(x: Any) -> bool:
    """Whether `x`, an array or its type, holds keys. Anything without a dtype does not."""
    return is_key_dtype(getattr(x, "dtype", float))


def is_key_dtype(dtype: Any) -> bool:
    return jax.dtypes.issubdtype(dtype, jax.dtypes.prng_key)
