"""A worker for a group on Gymnasium: it chooses where the simulators run, and logs failures."""

import contextlib
import dataclasses
import multiprocessing
import warnings
from typing import Any

import numpy as np

from jaxac.backend.processes import ProcessCrashError
from jaxac.envs.adapters.from_gymnasium.runners import ProcessRunner, Runner, reserve_processes
from jaxac.envs.adapters.from_gymnasium.transfer import TransferError
from jaxac.sweeps.execution.background import TaskQueue
from jaxac.sweeps.execution.batch import Batch, ChunkResult
from jaxac.sweeps.execution.failures import FailureLog
from jaxac.sweeps.execution.host_batches import HostBatch, RemoteBatch
from jaxac.sweeps.execution.worker import Worker, in_process_lock
from jaxac.training.state import Setup


class _InstanceConflictError(Exception):
    """A constructor has raised, as it does if another run holds the simulator's port or licence."""


@dataclasses.dataclass
class HostWorker(Worker):
    failures: FailureLog
    is_exclusive: bool
    """Whether no other run may be in progress."""

    def drain_queue(self) -> None:
        """If a constructor raises beside other runs, it returns with its runs requeued."""
        if self.placement.process_limit and not self.queue.is_in_process:
            try:
                check_transferable(self._group.setups[0], self.placement.has_explicit_workers)
                return self._drain_with_runners(ProcessRunner, self.stop_event)
            except TransferError as error:
                self._requeue_unfinished_runs()
                self._warn_about_fallback(error)
        with in_process_lock:
            self._drain_with_runners(Runner)

    def _warn_about_fallback(self, error: TransferError) -> None:
        with self.queue.compile_lock:
            was_in_process, self.queue.is_in_process = self.queue.is_in_process, True
        if not was_in_process:
            warnings.warn(
                f"{self._group.setups[0].list_simulators()[0].name} runs in the calling process, "
                f"on one core and without crash isolation, because {error}; pass workers=0 to "
                "choose that without this warning",
                stacklevel=1,
            )

    def _drain_with_runners(self, runner_class: Any, *args: Any) -> None:
        simulators, width = (
            self._group.setups[0].list_simulators(),
            self.placement.widths[self._group],
        )
        self._runners: list[Runner] = [runner_class(simulators, *args) for _ in range(width)]
        self._is_remote = runner_class is ProcessRunner and not self.placement.is_vectorized
        with contextlib.ExitStack() as stack:
            for runner in self._runners:
                stack.callback(runner.close)
            for runner in self._runners[: 1 if self.is_exclusive else len(self.queue)]:
                runner.start_process()
            try:
                with self._group.setups[0].open_host_session():
                    super().drain_queue()
            except _InstanceConflictError:
                self._requeue_unfinished_runs()
            except ProcessCrashError:  # Stopping kills a process that does not reply.
                if not self.stop_event.is_set():
                    raise

    def _make_batch(self, *args: Any) -> Batch:
        batch_class = RemoteBatch if self._is_remote else HostBatch
        return batch_class(self._runners[: self.placement.widths[self._group]], *args)

    def _count_target_runs(self, batch: Batch) -> int:
        return 1 if self.is_exclusive else batch.width

    def _collect_finished_runs(self, batch: Any, result: ChunkResult, transfers: TaskQueue) -> None:
        slots = result.finished_slots
        if self.recording.keep_states and len(slots):
            batch.fetch_states()
        for index in np.flatnonzero(result.run_metrics["failed"]):
            failure = batch.runners[slots[index]].failure
            if failure.kind == "crash" and self.stop_event.is_set():
                raise ProcessCrashError
            if failure.kind == "constructor_exception" and not self.is_exclusive:
                raise _InstanceConflictError
            step_count = result.run_metrics["total_steps"][index, 0]
            self.failures.add_failure(batch.run_indices[slots[index]], step_count, failure)
            if self.journal:
                self.journal.retain_checkpoints()
        super()._collect_finished_runs(batch, result, transfers)
        if self.journal and len(slots):  # A crash of this process must not lose a finished run.
            transfers.submit_task(self.journal.flush)


def check_transferable(setup: Setup, can_copy_shared_objects: bool = False) -> None:
    if multiprocessing.current_process().daemon:
        raise TransferError("this process is daemonic, so it cannot start others")
    for simulator in () if can_copy_shared_objects else setup.list_simulators():
        if names := simulator.list_shared_objects():
            raise TransferError(
                f"it shares {', '.join(names)} with this process (a positive value of workers "
                "gives each process a copy instead)"
            )


def start_processes(setup: Setup, count: int) -> None:
    with contextlib.suppress(TransferError):  # A worker reports it.
        check_transferable(setup)
        reserve_processes(count)
