"""Makes Python callbacks cheap on XLA's threads."""

import ctypes
import threading

_local = threading.local()


def retain_thread_state() -> None:
    """Keeps the calling thread's interpreter state after the current callback returns.

    On a thread that Python did not start, CPython otherwise creates and destroys that state in
    every callback, which takes about as long as a simulator's step.
    """
    if not hasattr(_local, "is_retained"):
        _local.is_retained = True
        ctypes.pythonapi.PyGILState_Ensure()  # Increments a count that is never decremented.
