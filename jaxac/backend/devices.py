"""The devices and cores that this process may use."""

import os
from typing import Any

import jax

from jaxac.backend import limits


def get_devices() -> tuple[Any, ...]:
    default = jax.config.jax_default_device  # type: ignore[attr-defined]
    return (default,) if isinstance(default, jax.Device) else (*jax.local_devices(backend=default),)


def has_explicit_default() -> bool:
    return jax.config.jax_default_device is not None  # type: ignore[attr-defined]


def is_accelerator(device: Any) -> bool:
    return device.platform != "cpu"


def find_host_device() -> Any:
    """Returns a CPU device, or None if `JAX_PLATFORMS` excludes that backend."""
    try:
        return jax.local_devices(backend="cpu")[0]
    except RuntimeError:
        return None


def count_cores() -> int:
    """Returns the smallest of the CPU affinity's size, the CPU quota and Slurm's allocation."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min([count or 1, *limits.list_core_limits()])
