"""The thread that owns simulators, and the delivery of Ctrl-C to other threads.

XLA moves a running program among its threads, while OpenGL contexts, SQLite connections and many
native libraries work only on the thread that created them.
"""

import collections
import contextlib
import os
import signal
import socket
import threading
from collections.abc import Callable, Iterator
from typing import Any

interrupt_event = threading.Event()
"""Set by Ctrl-C within `watch_interrupts`."""


class OwnerThread(threading.Thread):
    """Runs one call at a time, at a third of the overhead of a `ThreadPoolExecutor`.

    Pipes signal the requests and replies, because a write releases the GIL for the thread that it
    wakes, which a lock or a queue does not.
    """

    def __init__(self) -> None:
        super().__init__(name="jaxac-simulator", daemon=True)
        self._requests: collections.deque = collections.deque()
        self._request_reader, self._request_writer = os.pipe()
        self._reply_reader, self._reply_writer = os.pipe()
        self.start()

    def call_function(self, function: Callable, args: Any) -> tuple[Any, BaseException | None]:
        """Returns the result and the error. Only one thread at a time may call this."""
        replies: list[Any] = []
        self._requests.append((function, args, replies))
        os.write(self._request_writer, b"\0")
        while os.read(self._reply_reader, 64) and not replies:
            pass  # That signal was for a call that Ctrl-C interrupted.
        return replies.pop()

    def run(self) -> None:
        while os.read(self._request_reader, 64):
            while self._requests:
                self._serve_request(*self._requests.popleft())
            os.write(self._reply_writer, b"\0")

    def _serve_request(self, function: Callable, args: Any, replies: list[Any]) -> None:
        try:
            replies.append((function(*args), None))
        except BaseException as error:
            replies.append((None, error))


_owner: OwnerThread | None = None
_call_lock = threading.Lock()


def call_on_owner_thread[T](function: Callable[..., T], *args: Any) -> T:
    global _owner
    if _owner and threading.get_ident() == _owner.ident and _owner.is_alive():
        return function(*args)
    with _call_lock:
        if not _owner or not _owner.is_alive():  # A forked process has lost the thread.
            _owner = OwnerThread()
        result, error = _owner.call_function(function, args)
    if error is not None:
        raise error
    return result


@contextlib.contextmanager
def watch_interrupts() -> Iterator[None]:
    """Sets `interrupt_event` at Ctrl-C, which the main thread cannot handle while it is in XLA."""
    is_main_thread = threading.current_thread() is threading.main_thread()
    if not is_main_thread or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return

    def read_signals() -> None:
        while signal_numbers := reader.recv(64):
            if signal.SIGINT in signal_numbers:
                interrupt_event.set()

    reader, writer = socket.socketpair()
    writer.setblocking(False)
    watcher = threading.Thread(target=read_signals, daemon=True)
    with contextlib.ExitStack() as stack:
        watcher.start()
        for clean_up in interrupt_event.clear, reader.close, watcher.join, writer.close:
            stack.callback(clean_up)  # They run in reverse order.
        stack.callback(signal.set_wakeup_fd, signal.set_wakeup_fd(writer.fileno()))
        yield
