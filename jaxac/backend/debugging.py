"""`jax_debug_nans` and `jax_debug_infs`, for programs in whose outputs NaN means "not measured"."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np


def call_with_debug_check[T](
    function: Callable[[], T], has_failed: Callable[[T], Any], message: str
) -> T:
    """Returns `function()`. Under either flag, `has_failed` replaces JAX's check of the outputs."""
    if not (jax.debug_nans.value or jax.debug_infs.value):
        return function()
    with jax.debug_nans(False), jax.debug_infs(False):
        failed = has_failed(outputs := function())
    if not isinstance(failed, jax.core.Tracer) and np.any(failed):
        raise FloatingPointError(f"{message} (raised for jax_debug_nans or jax_debug_infs)")
    return outputs
