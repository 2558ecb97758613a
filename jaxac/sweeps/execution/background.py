"""Runs the host's work beside the next chunk."""

import contextlib
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Self

from jaxac.sweeps.execution import configuration


class TaskQueue:
    """Calls functions in order: on one thread, or at once if `max_pending` is 0.

    Asynchronous dispatch is not enough, since on a GPU a call of a program with a `while` loop
    may return only when the loop ends. After an error, the remaining tasks are skipped.
    """

    def __init__(self, max_pending: int) -> None:
        self._max_pending, self._pending = max_pending, deque[Future[None]]()
        self._executor, self._options = ThreadPoolExecutor(1), configuration.get_thread_options()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: Any, *_: Any) -> None:
        with self._executor, contextlib.suppress(*[Exception] if error_type else []):
            self.wait_for_tasks()

    def get_last_task(self) -> Future[None] | None:
        return self._pending[-1] if self._pending else None

    def submit_task(self, task: Callable[[], None], after: Future[None] | None = None) -> None:
        """`after` is another queue's task, which must succeed first."""
        if not self._max_pending:
            return task()
        self.wait_for_tasks(self._max_pending - 1)
        prerequisites = [x for x in (self.get_last_task(), after) if x]

        def run_task() -> None:
            for prerequisite in prerequisites:
                prerequisite.result()
            with configuration.apply_options(self._options):
                task()

        self._pending.append(self._executor.submit(run_task))

    def wait_for_tasks(self, max_pending: int = 0) -> None:
        """Waits until at most `max_pending` tasks remain. It raises a finished task's error."""
        while self._pending and (len(self._pending) > max_pending or self._pending[0].done()):
            self._pending[0].result()
            self._pending.popleft()
