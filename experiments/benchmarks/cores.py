"""Pins a benchmark to one CPU core. Requires Linux."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress


@contextmanager
def pin_to_one_core() -> Iterator[None]:
    """Sets the CPU affinity of this process's threads and child processes to one core."""

    def set_affinity(cores: set[int]) -> None:
        for thread_id in os.listdir("/proc/self/task"):
            with suppress(ProcessLookupError):  # The thread may have exited.
                os.sched_setaffinity(int(thread_id), cores)

    allowed_cores = os.sched_getaffinity(0)
    set_affinity({min(allowed_cores)})
    try:
        yield
    finally:
        set_affinity(allowed_cores)
