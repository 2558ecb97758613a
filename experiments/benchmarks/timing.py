"""Times a call in this process."""

import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np


def time_call(call: Callable[[], Any]) -> float:
    """Returns the wall time of `call()` in seconds, including asynchronous JAX work."""
    start_time = time.perf_counter()
    jax.block_until_ready(call())
    return time.perf_counter() - start_time


def time_repeated_calls(call: Callable[[], Any], rounds: int = 3) -> tuple[float, float]:
    """Returns the median seconds of `rounds` warm calls, and the first call's extra seconds."""
    cold_seconds, *warm_seconds = (time_call(call) for _ in range(1 + rounds))
    return float(np.median(warm_seconds)), max(cold_seconds - float(np.median(warm_seconds)), 0)
