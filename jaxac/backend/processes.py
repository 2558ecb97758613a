"""Worker processes that keep their state between calls, and whose crashes the caller survives.

loky starts them without importing `__main__`. Its executors are not used, because one crash fails
all the calls of an executor, and a call takes longer than a simulator's step.
"""

import contextlib
import faulthandler
import importlib
import multiprocessing.util
import os
import pickle
import signal
import sys
import threading
import time
import traceback
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import cloudpickle
from loky.backend import get_context

IDLE_TIMEOUT_SECONDS = 300.0
"""An idle process is kept this long, so that the next call need not wait for its imports."""
EXIT_TIMEOUT_SECONDS = 3.0
"""A process is killed this long after its parent has exited, or has asked it to stop."""
POLL_SECONDS = 0.25
ENVIRONMENT = {"JAX_PLATFORMS": "cpu"}
"""Only the parent opens an accelerator."""

_idle_timers: dict["WorkerProcess", threading.Timer] = {}
_pool_lock = threading.Lock()
_warning_registry: dict[Any, Any] = {}


class ProcessCrashError(RuntimeError):
    """A worker process has exited during a call."""


class RemoteError(NamedTuple):
    """An exception in a form that can always be pickled."""

    pickled_error: bytes
    summary: str
    traceback_text: str

    @classmethod
    def from_exception(cls, error: BaseException) -> "RemoteError":
        summary = f"{type(error).__name__}: {error}"
        return cls(_try_pickling(error), summary, "".join(traceback.format_exception(error)))

    @classmethod
    def from_crash(cls, error: ProcessCrashError) -> "RemoteError":
        summary, _, python_stack = str(error).partition("\n")
        return cls(b"", summary, python_stack)

    def restore_exception(self) -> BaseException:
        error = _try_unpickling(self.pickled_error) or RuntimeError(self.summary)
        if self.traceback_text:
            error.__cause__ = RuntimeError(f"in a worker process:\n{self.traceback_text}")
        return error


class WorkerProcess:
    """Calls importable functions, one at a time."""

    def __init__(self, module_name: str) -> None:
        """Returns at once, while the process starts and imports `module_name`."""
        context = get_context("loky")
        self._connection, child_connection = context.Pipe()
        self._fault_reader, fault_writer = context.Pipe(duplex=False)
        self._process = context.Process(
            target=_serve_calls,
            args=(child_connection, fault_writer, os.getpid(), module_name),
            name="jaxac-worker",
            env=ENVIRONMENT,
        )
        with child_connection, fault_writer:
            self._process.start()
        self.pending_count, self._has_replied = 0, False
        # At exit, all connections close first, so that the processes exit in parallel.
        self._finalizers = [
            multiprocessing.util.Finalize(None, function, exitpriority=priority)
            for priority, function in enumerate([self.close, self._connection.close])
        ]

    @property
    def is_alive(self) -> bool:
        return not self._connection.closed and self._process.is_alive()

    def send_call(self, function: Callable[..., Any], *args: Any) -> None:
        self.pending_count += 1
        with contextlib.suppress(OSError):  # `receive_result` reports the crash.
            self._connection.send_bytes(pickle.dumps((function, args), pickle.HIGHEST_PROTOCOL))

    def receive_result(self, stop_event: threading.Event) -> Any:
        """Returns or raises what the oldest pending call did, and repeats its warnings.

        While `stop_event` is set, the call has `EXIT_TIMEOUT_SECONDS` to return.
        """
        try:
            remaining_seconds = EXIT_TIMEOUT_SECONDS
            while not self._connection.poll(POLL_SECONDS):
                remaining_seconds -= POLL_SECONDS * stop_event.is_set()
                # A simulator's own child process may keep the connection open after a crash.
                if remaining_seconds <= 0 or not self._process.is_alive():
                    raise EOFError
            message = self._connection.recv_bytes()
        except (EOFError, OSError):
            raise ProcessCrashError(self._describe_crash()) from None
        result, error, caught_warnings = pickle.loads(message)
        self.pending_count, self._has_replied = self.pending_count - 1, True
        for text, pickled_category, filename, line_number in caught_warnings:
            category = _try_unpickling(pickled_category) or UserWarning
            warnings.warn_explicit(
                text, category, filename, line_number, registry=_warning_registry
            )
        if error:
            raise error.restore_exception()
        return result

    def close(self) -> None:
        """The process runs its exit handlers and exits, unless it is too busy and is killed."""
        for finalizer in self._finalizers:
            finalizer.cancel()
        self._connection.close()
        if self._has_replied or self.pending_count:  # Otherwise it has nothing to clean up.
            self._process.join(POLL_SECONDS if self.pending_count else EXIT_TIMEOUT_SECONDS)
        if self._process.is_alive():
            os.kill(self._process.pid, signal.SIGKILL)
            self._process.join()

    def _describe_crash(self) -> str:
        self.close()
        code, reader = self._process.exitcode, self._fault_reader
        text = os.read(reader.fileno(), 2**16).decode(errors="replace") if reader.poll() else ""
        cause = f"signal {-code} ({signal.strsignal(-code)})" if code < 0 else f"exit code {code}"
        python_stack = text.partition("\nCurrent thread's C stack")[0].partition("\nExtension")[0]
        return f"the worker process ended with {cause}\n{python_stack}".rstrip()


def acquire_process(module_name: str) -> WorkerProcess:
    """Returns an idle process, or starts one. It does not wait for the start."""
    with _pool_lock:
        while _idle_timers:
            process, timer = _idle_timers.popitem()
            timer.cancel()
            if process.is_alive:
                return process
            process.close()
        return WorkerProcess(module_name)


def release_process(process: WorkerProcess) -> None:
    if process.pending_count or not process.is_alive:
        return process.close()

    def close_if_idle() -> None:
        with _pool_lock:
            if _idle_timers.get(process) is not timer:
                return
            del _idle_timers[process]
        process.close()

    timer = threading.Timer(IDLE_TIMEOUT_SECONDS, close_if_idle)
    timer.daemon = True
    with _pool_lock:
        _idle_timers[process] = timer
    timer.start()


os.register_at_fork(after_in_child=_idle_timers.clear)


def _serve_calls(connection: Any, fault_writer: Any, parent_pid: int, module_name: str) -> None:
    # The parent handles these. `SIG_IGN` would be inherited by a simulator's child processes.
    for signal_number in signal.SIGINT, signal.SIGTERM:
        signal.signal(signal_number, lambda *_: None)
    for pipe in connection, fault_writer:
        os.set_inheritable(pipe.fileno(), False)
    faulthandler.enable(fault_writer.fileno(), all_threads=False)
    threading.Thread(target=_exit_with_parent, args=(parent_pid,), daemon=True).start()
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    importlib.import_module(module_name)
    caught_warnings: list[tuple[Any, ...]] = []

    def record_warning(message: Any, category: Any, filename: str, lineno: int, *_: Any) -> None:
        caught_warnings.append((str(message), _try_pickling(category), filename, lineno))

    warnings.showwarning = record_warning  # type: ignore[assignment]
    with contextlib.suppress(EOFError, OSError):  # The parent has closed the connection.
        while True:
            message, result, error = connection.recv_bytes(), None, None
            try:
                function, args = pickle.loads(message)
                result = function(*args)
            except BaseException as raised:
                error = RemoteError.from_exception(raised)
            reply = result, error, caught_warnings
            connection.send_bytes(pickle.dumps(reply, pickle.HIGHEST_PROTOCOL))
            caught_warnings.clear()


def _exit_with_parent(parent_pid: int) -> None:
    """Ends a process whose call does not return after its parent was killed."""
    while os.getppid() == parent_pid:
        time.sleep(2 * POLL_SECONDS)
    time.sleep(EXIT_TIMEOUT_SECONDS)
    os._exit(1)


def _try_pickling(value: Any) -> bytes:
    with contextlib.suppress(Exception):
        return cloudpickle.dumps(value)
    return b""


def _try_unpickling(data: bytes) -> Any:
    with contextlib.suppress(Exception):
        return pickle.loads(data)
    return None
