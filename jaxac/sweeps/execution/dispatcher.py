"""Assigns the groups' queues to worker threads, each with the kind of worker that it needs."""

import itertools
from typing import Any

from jaxac.sweeps.execution.failures import FailureLog
from jaxac.sweeps.execution.placement import PROCESS_BYTES, Placement, count_default_processes
from jaxac.sweeps.execution.queues import RunQueue
from jaxac.sweeps.execution.worker import Worker, in_process_lock
from jaxac.training.state import Setup


def start_processes_early(setups: list[Setup], seed_count: int, workers: int | None) -> None:
    """Lets the worker processes of Gymnasium runs import JAX while this process traces."""
    if workers != 0 and (setups := [x for x in setups if x.list_simulators()]):
        from jaxac.sweeps.execution.host_worker import start_processes  # It imports Gymnasium.

        count = workers or count_default_processes(PROCESS_BYTES)
        start_processes(setups[0], min(count, len(setups) * seed_count))


class Dispatcher:
    """Each thread takes the groups in JAX first, and then those on the host."""

    def __init__(
        self, queues: list[RunQueue], placement: Placement, failures: FailureLog, **shared: Any
    ) -> None:
        """`shared` holds the other fields of each `Worker`."""
        self._placement, self._failures, self._shared = placement, failures, shared
        self._host_queues = [x for x in queues if x.group.setups[0].on_host]
        device_queues = [x for x in queues if not x.group.setups[0].on_host]
        host_part = placement.host_part or placement
        host_count = min(host_part.worker_count, sum(map(len, self._host_queues)))
        device_count = placement.worker_count if device_queues else 0
        self._parts = (device_queues, device_count), (self._host_queues, host_count)
        self._is_sequential = host_count == host_part.width == 1
        self.thread_count = max(device_count, host_count, 1)
        self._finished_counter = itertools.count(1)

    def drain_queues(self, index: int) -> None:
        """Does the work of one thread."""
        for queues, count in self._parts:
            if index < count:
                # Threads start on different groups, so that they compile in parallel.
                first = index * len(queues) // count
                for queue in queues[first:] + queues[:first]:
                    self._drain_queue(index, queue, self._is_sequential)
        if next(self._finished_counter) == self.thread_count:
            for queue in self._host_queues:  # Runs remain if a constructor has raised.
                self._drain_queue(index, queue, is_exclusive=True)

    def _drain_queue(self, index: int, queue: RunQueue, is_exclusive: bool) -> None:
        if not len(queue) or self._shared["stop_event"].is_set():
            return
        setup, placement = queue.group.setups[0], self._placement.get_part(queue.group)
        fields: Any = self._shared | {"index": index, "queue": queue, "placement": placement}
        if setup.list_simulators():
            from jaxac.sweeps.execution.host_worker import HostWorker  # It imports Gymnasium.

            HostWorker(**fields, failures=self._failures, is_exclusive=is_exclusive).drain_queue()
        elif setup.on_host:
            with in_process_lock, setup.open_host_session():
                Worker(**fields).drain_queue()
        else:
            Worker(**fields).drain_queue()
