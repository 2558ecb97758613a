"""One worker's loop over one group: refill the batch, advance it, and pass on its results."""

import contextlib
import functools
import gc
import threading
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxac.backend import memory
from jaxac.sweeps.execution import costs, program, widths
from jaxac.sweeps.execution.background import TaskQueue
from jaxac.sweeps.execution.batch import Batch, ChunkResult
from jaxac.sweeps.execution.gathering import Block
from jaxac.sweeps.execution.placement import Placement, count_runs_per_device
from jaxac.sweeps.execution.queues import RunQueue
from jaxac.sweeps.planning.groups import Group
from jaxac.sweeps.planning.recording import Recording
from jaxac.sweeps.storage.journal import Journal
from jaxac.sweeps.storage.table import Rows, Table
from jaxac.training.loop import BLOCK_SIZE

CHUNK_SECONDS = 0.25
"""The target duration of a chunk on a CPU, which bounds the delay in handling Ctrl-C."""
MIN_STEP_LIMIT = 32
VECTORIZED_STEP_LIMIT = 2 * BLOCK_SIZE
"""The length of a vectorised chunk on a CPU: whole blocks of noise, which keeps runs aligned."""
MAX_CPU_SLOTS, MAX_CPU_BATCH_BYTES = 64, 2**20
MAX_PENDING_TRANSFERS = 4

in_process_lock = threading.RLock()
"""Held by the one worker that may run simulators in this process."""


def count_slots(placement: Placement, group: Group) -> int:
    """Returns how many runs of a group one worker keeps on a device."""
    if placement.is_vectorized or group.setups[0].on_host:
        return placement.widths[group]
    return int(np.clip(MAX_CPU_BATCH_BYTES // group.run_bytes, 1, MAX_CPU_SLOTS))


@dataclass
class Worker:
    index: int
    queue: RunQueue
    placement: Placement
    recording: Recording
    stop_event: threading.Event
    report_progress: Callable[[float], Any]
    table: Table | None
    journal: Journal | None

    def __post_init__(self) -> None:
        self._group, self._is_on_host = self.queue.group, self.placement.has_host_env
        self._cost = None if self._is_on_host else self.placement.step_costs.get(self._group)
        self._can_save = not self._is_on_host or bool(self._group.setups[0].list_simulators())
        variables, table = self.recording.variables, self.table
        self._curves = {name: table.rows[x] for name, x in variables.items()} if table else {}
        self._taken_runs: list[np.ndarray] = []
        self._finished_count = self._finished_step_count = 0

    def drain_queue(self) -> None:
        """Computes the queue's runs. After an allocation failure, it halves the batch's width."""
        placement, group = self.placement, self._group
        needs_fit = self._cost and placement.is_vectorized and not placement.has_explicit_width
        while not self.stop_event.is_set():
            try:
                if needs_fit:
                    self._fit_width()
                    needs_fit = False
                return self._run_batch()
            except (RuntimeError, ValueError) as error:
                if not memory.is_allocation_failure(error):
                    raise
                if (width := placement.widths[group]) == 1:
                    raise MemoryError(
                        "the device's memory cannot hold a batch of width=1; lower batch_size, "
                        f"buffer_size, hidden or the number of features ({error})"
                    ) from error
            gc.collect()  # The traceback's frames held the batch's arrays.
            placement.widths[group] = width // 2
            message = f"width={width:,} ran out of memory; continuing with width={width // 2:,}"
            warnings.warn(message, stacklevel=1)
            self._requeue_unfinished_runs()

    def _fit_width(self) -> None:
        placement, group, devices = self.placement, self._group, self.placement.devices

        def measure_bytes(width: int) -> int:
            placement.widths[group] = width  # To be halved, if compiling runs out of memory.
            return widths.measure_batch_bytes(group, devices, width, placement.engines[group])

        free_bytes = memory.get_free_bytes(devices)
        limits = placement.widths[group], count_runs_per_device(group, len(devices))
        placement.widths[group] = widths.fit_width(
            measure_bytes, free_bytes, group.run_bytes, *limits
        )

    def _requeue_unfinished_runs(self) -> None:
        """The failed call consumed their states, so they resume from a checkpoint or restart."""
        run_indices, self._taken_runs = np.concatenate([np.zeros(0, int), *self._taken_runs]), []
        if self.table:
            run_indices = run_indices[~self.table.finished[run_indices]]
        for curves in self._curves.values():
            curves[run_indices] = np.nan
        if self.journal:
            self.journal.reload_checkpoints()
        self.queue.return_runs(run_indices)

    def _run_batch(self) -> None:
        """Refills one batch from the queue and advances it, until both are empty."""
        placement, group, journal = self.placement, self._group, self.journal
        is_vectorized = placement.is_vectorized
        with (
            TaskQueue(MAX_PENDING_TRANSFERS * is_vectorized) as transfers,
            TaskQueue(int(is_vectorized)) as saves,
        ):
            with self.queue.compile_lock:
                layout = placement.devices, count_slots(placement, group), is_vectorized
                engine = placement.engines[group]
                batch = self._make_batch(
                    group, self._curves, *layout, engine, transfers.submit_task
                )
            lock: Any = self.queue.compile_lock  # For the first chunk: only one worker compiles.
            is_timed = self._is_on_host or not is_vectorized
            min_step_limit = 1 if self._is_on_host else MIN_STEP_LIMIT
            step_limit = min_step_limit if is_timed else VECTORIZED_STEP_LIMIT
            is_stopping = False
            while not is_stopping and (occupied_count := self._refill_batch(batch)):
                if self._cost and is_vectorized:
                    step_limit = self._prepare_device_chunk(batch, saves)
                with lock:
                    start_time = time.perf_counter()
                    result = batch.advance_runs(step_limit)
                lock = contextlib.nullcontext()
                if is_timed:
                    # The limit grows gradually, since steps cost far more after a warm-up.
                    rate = result.step_count / occupied_count / (time.perf_counter() - start_time)
                    step_limit = int(np.clip(rate * CHUNK_SECONDS, min_step_limit, 4 * step_limit))

                self._collect_finished_runs(batch, result, transfers)
                batch.update_curves_if_due()
                self.report_progress(result.run_count)
                is_stopping = self.stop_event.is_set()
                if journal and self._can_save:
                    self._save_if_due(batch, journal, transfers, saves, force=is_stopping)
                elif journal and len(result.finished_slots):
                    journal.flush()

    def _make_batch(self, *args: Any) -> Batch:
        return Batch(*args)

    def _count_target_runs(self, batch: Batch) -> int:
        """On a CPU, a worker takes fewer runs as the queue shortens, so that all end together."""
        if self.placement.is_vectorized:
            return len(batch.run_indices)
        share = -(-len(self.queue) // (2 * self.placement.worker_count - 1))
        return min(len(batch.run_indices), share)

    def _refill_batch(self, batch: Batch) -> int:
        """Returns the number of occupied slots."""
        queue, target_count = self.queue, self._count_target_runs(batch)
        occupied_count = int(np.count_nonzero(batch.is_occupied))
        if len(run_indices := queue.take_runs(target_count - occupied_count)):
            self._taken_runs.append(run_indices)
            slots = batch.start_runs(run_indices)
            checkpoints = self.journal.read_checkpoints(run_indices) if self.journal else ()
            for positions, saved in checkpoints:
                batch.restore_checkpoint(slots[positions], saved)
        return occupied_count + len(run_indices)

    def _prepare_device_chunk(self, batch: Batch, saves: TaskQueue) -> int:
        """Compacts the batch if that saves time, and returns the chunk's step limit."""
        cost, budget = self.placement.step_costs[self._group], self._group.budget
        if not len(self.queue):
            can_compile = not self.placement.has_explicit_width
            if width := widths.choose_compacted_width(batch, cost, can_compile):
                saves.wait_for_tasks()  # Memory is reserved for one copy of the states.
                batch.compact_slots(width)
        # Runs with a budget in steps end together, and their chunk ends with them.
        if not len(self.queue) or budget.counts_steps:
            return cost.choose_step_limit(batch.width)
        if self._finished_count:
            run_steps = self._finished_step_count / self._finished_count
        else:
            run_steps = batch.estimate_remaining_steps()
        # A slot is idle from when its run ends, or fills its output, until the chunk ends.
        chunk_count = budget.row_count / (program.get_row_capacity(True) // 2)
        chunk_count = max(chunk_count, costs.MIN_CHUNKS_PER_RUN)
        return cost.choose_step_limit(batch.width, run_steps / chunk_count)

    def _collect_finished_runs(
        self, batch: Batch, result: ChunkResult, transfers: TaskQueue
    ) -> None:
        slots, journal = result.finished_slots, self.journal
        kept_slots = np.delete(slots, np.flatnonzero(result.run_metrics.get("failed", ())))
        if journal and journal.keeps_final_states and self._can_save and len(kept_slots):
            get_checkpoint = batch.start_checkpoint(kept_slots)
            transfers.submit_task(functools.partial(journal.save_final_states, get_checkpoint))
        run_indices = batch.remove_runs(slots)
        self._finished_count += len(slots)
        self._finished_step_count += int(result.run_metrics["total_steps"].sum())
        if self.table and len(slots):
            states = self.recording.select_kept_arrays(self._group, batch.runs.agent_state)
            arguments = run_indices, result.run_metrics, batch.copy_slots(states, slots)
            transfers.submit_task(functools.partial(self._finish_runs, self.table, *arguments))

    def _finish_runs(
        self, table: Table, run_indices: np.ndarray, metrics: Rows, blocks: list[Block]
    ) -> None:
        for states, positions, indices in blocks:
            runs = run_indices[indices]
            rows = self.recording.get_state_rows(self._group, runs, states, positions)
            table.finish_runs(runs, rows | {name: x[indices] for name, x in metrics.items()})
            if self.journal:
                self.journal.add_finished(runs, table.get_rows(runs))

    def _save_if_due(
        self, batch: Batch, journal: Journal, transfers: TaskQueue, saves: TaskQueue, force: bool
    ) -> None:
        saves.wait_for_tasks(max_pending=1)  # Raises if the last save has failed.
        if force or journal.is_save_due(self.index):
            saves.wait_for_tasks()
            journal.start_save(self.index)
            save = functools.partial(journal.finish_save, self.index, batch.start_checkpoint())
            saves.submit_task(save, after=transfers.get_last_task())
