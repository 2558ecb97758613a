"""Feeds runs to the compiled programs: from a thread per CPU core, or one for all devices."""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any

import numpy as np

from jaxac.sweeps.execution import configuration
from jaxac.sweeps.execution.placement import Placement
from jaxac.sweeps.execution.queues import RunQueue
from jaxac.sweeps.execution.termination import EXIT_STATUS, Termination
from jaxac.sweeps.execution.worker import Worker
from jaxac.sweeps.planning.recording import Recording
from jaxac.sweeps.storage.journal import Journal
from jaxac.sweeps.storage.table import Table

POLL_SECONDS = 0.25
"""The interval between two checks for SIGTERM. The wait ends at once when the workers do."""


class Scheduler:
    def __init__(
        self, recording: Recording, placement: Placement, termination: Termination
    ) -> None:
        self.groups, self.recording = recording.groups, recording
        self.placement, self.termination = placement, termination
        self.stop_event = threading.Event()

    def compute_runs(
        self,
        run_indices: np.ndarray,
        report_progress: Callable[[float], Any],
        table: Table | None = None,
        journal: Journal | None = None,
        reduce_all: Callable[[bool], bool] = bool,
        poll: Callable[[], Any] = lambda: None,
    ) -> None:
        """Computes some runs.

        Args:
            run_indices: the runs.
            report_progress: receives the work of each chunk, as a number of whole runs.
            table: receives the results.
            journal: saves the work periodically, and holds earlier checkpoints.
            reduce_all: from whether this process is done, returns whether all processes are.
            poll: is called on this thread every `POLL_SECONDS`, while `table` gains rows.
        """
        if journal:
            run_indices = run_indices[
                np.argsort(~journal.has_checkpoint(run_indices), kind="stable")
            ]
        queues = [RunQueue(group, run_indices) for group in self.groups]
        options, worker_count = configuration.get_thread_options(), self.placement.worker_count
        shared = self.placement, self.recording, self.stop_event, report_progress, table, journal

        def run_worker(index: int) -> None:
            # Workers start on different groups, so that they compile in parallel.
            first = index * len(queues) // worker_count
            with configuration.apply_options(options):
                for queue in queues[first:] + queues[:first]:
                    if len(queue) and not self.stop_event.is_set():
                        with queue.group.setups[0].open_host_session():
                            Worker(index, queue, *shared).drain_queue()
            if journal:
                journal.flush()

        self.stop_event.clear()
        with ThreadPoolExecutor(worker_count) as pool:
            try:
                pending = {pool.submit(run_worker, index) for index in range(worker_count)}
                while not reduce_all(not pending):
                    if not reduce_all(not self.termination.is_requested):
                        self.termination.is_requested = True  # One host's signal stops all.
                        self.stop_event.set()
                        if journal:  # A worker may compile for longer than the grace period.
                            journal.flush()
                    done, pending = wait(pending, POLL_SECONDS, "FIRST_EXCEPTION")
                    for future in done:
                        future.result()
                    if pending:
                        poll()
            finally:
                self.stop_event.set()
        if not reduce_all(not self.termination.is_requested):
            raise SystemExit(EXIT_STATUS)
