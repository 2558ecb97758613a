"""Avoids a memory leak of XLA's CPU runtime in a process that has one core."""

import os
import sys


def require_two_threads() -> None:
    """Gives XLA's thread pool a second thread. It has no effect once JAX has computed anything.

    A large matrix product queues tasks for other threads, and then computes them itself. In JAX
    0.12.2, a pool of one thread releases those tasks only when the program ends, so a training loop
    loses up to a megabyte in each step.
    """
    if sys.platform == "linux" and len(os.sched_getaffinity(0)) == 1:
        os.environ.setdefault("PJRT_NPROC", "2")
