"""Turns SIGTERM, which job schedulers send before SIGKILL, into a request to save and stop."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

EXIT_STATUS = 128 + signal.SIGTERM


@dataclass
class Termination:
    is_requested: bool = False


@contextlib.contextmanager
def defer_termination() -> Iterator[Termination]:
    """Records SIGTERM. On leaving, it then calls the program's own handler, if any, and exits.

    This replaces the handler of `jax.distributed.initialize`, which would ignore the signal.
    """
    termination, previous = Termination(), signal.getsignal(signal.SIGTERM)
    if threading.current_thread() is not threading.main_thread() or previous == signal.SIG_IGN:
        yield termination  # Only the main thread can install a handler.
        return

    def record_signal(*_: Any) -> None:
        termination.is_requested = True

    signal.signal(signal.SIGTERM, record_signal)
    try:
        yield termination
    finally:
        signal.signal(signal.SIGTERM, previous or signal.SIG_DFL)
        if termination.is_requested and callable(previous):
            previous(signal.SIGTERM, None)
    if termination.is_requested:
        raise SystemExit(EXIT_STATUS)
