"""Runs workloads in separate processes: they compile in parallel, and are measured one by one."""

import itertools
import multiprocessing
import time
import traceback
from collections.abc import Callable, Iterable, Iterator
from multiprocessing.connection import Connection
from typing import Any

type Figures = dict[str, Any]
type Workload = Callable[[], Callable[[], Figures]]
"""A picklable function that compiles, and returns a function that measures."""

EXIT_SECONDS = 5


class WorkloadError(Exception):
    pass


class _Worker:
    def __init__(self, workload: Workload) -> None:
        context = multiprocessing.get_context("spawn")  # CUDA does not survive a fork.
        self._connection, child_connection = context.Pipe()
        self._process = context.Process(target=_serve, args=(workload, child_connection))
        self._process.start()
        child_connection.close()
        self.result: Figures | WorkloadError = {}

    def receive_figures(self, deadline: float, phase: str) -> None:
        """Adds the next message's figures to `result`, or replaces it with the error."""
        try:
            has_message = self._connection.poll(max(deadline - time.monotonic(), 0))
            message = self._connection.recv() if has_message else f"{phase} exceeded the timeout"
        except (EOFError, ConnectionError):
            self._process.join()
            message = f"the process exited with status {self._process.exitcode} during {phase}"
        if isinstance(message, str):
            self.result = WorkloadError(message)
            self.stop()
        else:
            self.result |= message

    def measure(self, timeout: float) -> None:
        if not isinstance(self.result, WorkloadError):
            if self._process.is_alive():
                self._connection.send(None)
            self.receive_figures(time.monotonic() + timeout, "the measurement")
            self._process.join(EXIT_SECONDS)
        self.stop()

    def stop(self) -> None:
        self._process.kill()
        self._process.join()


def run_workloads(
    workloads: Iterable[Workload], process_count: int, timeout: float
) -> Iterator[Figures | WorkloadError]:
    """Yields each workload's figures or its error, in order. Nothing compiles during a measurement.

    `timeout` applies to the compilation of `process_count` workloads, and to each measurement.
    """
    for batch in itertools.batched(workloads, process_count):
        workers, deadline = [], time.monotonic() + timeout
        try:
            workers.extend(map(_Worker, batch))
            for worker in workers:
                worker.receive_figures(deadline, "compilation")
            for worker in workers:
                worker.measure(timeout)
                yield worker.result
        finally:
            for worker in workers:
                worker.stop()


def _serve(workload: Workload, connection: Connection) -> None:
    try:
        start_time = time.perf_counter()
        measure = workload()
        connection.send({"compile s": time.perf_counter() - start_time})
        connection.recv()
        connection.send(measure())
    except Exception:
        connection.send(traceback.format_exc(limit=-4))
