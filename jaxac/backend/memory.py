"""The memory that runs and programs need, and the memory that the host and devices have."""

import re
from typing import Any

import jax
import numpy as np
import psutil
from tqdm import tqdm

from jaxac.backend import limits

STATE_COPIES = 4
"""Until its program is compiled, a run is allotted memory for this many copies of its state."""
RESULT_COPIES = 3
"""The number of copies of the results that exist while they are saved or returned."""
_ALLOCATION_FAILURE = re.compile(r"(?is)out.of.memory|RESOURCE_EXHAUSTED.*(allocat|reserv)")


def get_host_bytes() -> int:
    """Returns the machine's memory, or a container's or Slurm's limit if that is lower."""
    return min([int(psutil.virtual_memory().total), *limits.list_memory_limits()])


def count_bytes(tree: Any) -> int:
    """Returns the total size of a pytree of arrays, tracers or shapes."""
    arrays = (x if hasattr(x, "dtype") else np.asarray(x) for x in jax.tree.leaves(tree))
    return sum(x.size * x.dtype.itemsize for x in arrays)


def count_program_bytes(compiled: Any) -> int:
    """Returns what a call holds on each device: its arguments, outputs and temporaries."""
    sizes = compiled.memory_analysis()
    unaliased_bytes = sizes.output_size_in_bytes - sizes.alias_size_in_bytes
    return sizes.argument_size_in_bytes + unaliased_bytes + sizes.temp_size_in_bytes


def get_free_bytes(devices: tuple[Any, ...]) -> int:
    """Returns the memory that JAX can still allocate on the fullest of `devices`."""
    if not all(stats := [device.memory_stats() for device in devices]):
        return get_host_bytes() // len(devices)
    return min(x["bytes_limit"] - x["bytes_in_use"] for x in stats)


def is_allocation_failure(error: Exception) -> bool:
    """XLA gives these no type of their own: they are a `JaxRuntimeError` or a `ValueError`."""
    return bool(_ALLOCATION_FAILURE.search(str(error)))


def count_runs_per_device(devices: tuple[Any, ...], run_bytes: int) -> int:
    """Returns how many runs one device's memory holds. It raises if that is none."""
    stats = devices[0].memory_stats()
    available = stats["bytes_limit"] if stats else get_host_bytes() // len(devices)
    if (required := STATE_COPIES * run_bytes) > available:
        raise MemoryError(
            f"one run needs {format_bytes(required)}, for {STATE_COPIES} copies of its state, and "
            f"the device has {format_bytes(available)}; lower buffer_size, hidden or the number "
            "of features"
        )
    return int(available // required)


def require_host_memory(subject: str, required: int, advice: str) -> None:
    if required > (available := get_host_bytes()):
        raise MemoryError(
            f"{subject} need {format_bytes(required)}, and the host has "
            f"{format_bytes(available)}; {advice}"
        )


def format_bytes(byte_count: int) -> str:
    return tqdm.format_sizeof(byte_count, "B")
