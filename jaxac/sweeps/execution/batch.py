"""The runs that one worker is computing."""

import functools
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxac.backend import memory
from jaxac.backend.debugging import call_with_debug_check
from jaxac.sweeps.execution import program
from jaxac.sweeps.execution.curves import store_rows
from jaxac.sweeps.execution.gathering import Block, gather_slots, take_slots
from jaxac.sweeps.execution.inputs import SlotInputs
from jaxac.sweeps.planning.groups import Group
from jaxac.sweeps.storage import checkpoints
from jaxac.sweeps.storage.table import Rows
from jaxac.training.engines import Engine
from jaxac.training.state import DIVERGENCE_MESSAGE

EMPTY = -1
MIN_UPDATE_SECONDS, MAX_UPDATE_RATE = 1.0, 10e6
"""Unfinished runs' rows are transferred at this interval, or at this many bytes a second."""


class ChunkResult(NamedTuple):
    finished_slots: np.ndarray
    run_metrics: Rows
    """`diverged` and `total_steps` of the runs in those slots."""
    step_count: int
    run_count: float
    """The work done, as a number of whole runs."""


class Batch:
    """`width` slots on each device. Each is empty or holds a run of the group.

    `curves` receives the runs' rows: for each metric to record, a matrix with a row per run index.
    A vectorised batch keeps a slot's rows on the device until its run ends or they fill half of
    the output. It passes each transfer to `submit`, which must call them in order.
    """

    def __init__(
        self,
        group: Group,
        curves: Rows,
        devices: tuple[Any, ...],
        width: int,
        is_vectorized: bool,
        engine: Engine = "xla",
        submit: Callable[[Callable[[], None]], Any] = lambda task: task(),
    ) -> None:
        self.group, self._devices, self._is_vectorized = group, devices, is_vectorized
        names, count = group.window_shapes.names, width * len(devices)
        self._curves = {names.index(name): x for name, x in curves.items() if name in names}
        self._submit, self._row_ends = submit, group.budget.compute_row_ends()
        self._row_capacity = program.get_row_capacity(is_vectorized)
        self._program, self._sharding = program.make_program(devices, is_vectorized, engine)

        self.run_indices, self._is_new = np.full(count, EMPTY), np.zeros(count, bool)
        self._step_counts = np.zeros(count, np.int64)
        self._progress, self._first_rows, self._stops, self._transfer_points = np.zeros(
            (4, count), np.uint32
        )
        self._update_time = time.monotonic()
        self._set_width(width)
        shapes = group.run_shapes, group.window_shapes, program.get_kept_rows(group, is_vectorized)
        self.runs, self._windows, self._rows = program.make_empty_slots(
            shapes, count, self._sharding
        )

    @property
    def is_occupied(self) -> np.ndarray:
        return self.run_indices != EMPTY

    def start_runs(self, run_indices: np.ndarray) -> np.ndarray:
        """Assigns runs to empty slots, and returns those slots."""
        slots = self._fill_order[~self.is_occupied[self._fill_order]][: len(run_indices)]
        self.run_indices[slots], self._is_new[slots] = run_indices, True
        self._step_counts[slots] = self._progress[slots] = 0
        self._set_first_rows(slots, np.zeros(1, int))
        self._inputs.assign_runs(self.run_indices)
        return slots

    def remove_runs(self, slots: np.ndarray) -> np.ndarray:
        """Empties `slots`, and returns the runs that they held."""
        run_indices, self.run_indices[slots], self._stops[slots] = self.run_indices[slots], EMPTY, 0
        return run_indices

    def make_inputs(self, step_limit: int) -> program.ChunkInput:
        # These are copies, since a transfer may read its source after the call has returned.
        limits = self._first_rows.copy(), self._stops.copy(), np.full_like(self._stops, step_limit)
        arrays = self._inputs.get_arrays()
        return program.ChunkInput(*arrays, self._is_new.copy(), *limits, self._rows)

    def advance_runs(self, step_limit: int) -> ChunkResult:
        """Takes about `step_limit` steps in each run, or fewer if it fills its output or ends."""
        inputs, is_occupied = self.make_inputs(step_limit), self.is_occupied
        (self.runs, self._windows), output = call_with_debug_check(
            lambda: self._program((self.runs, self._windows), inputs),
            lambda outputs: outputs[1].diverged,
            DIVERGENCE_MESSAGE,
        )
        rows, output = output.rows, jax.device_get(output._replace(rows=None))
        self._rows, self._is_new[:] = rows if self._is_vectorized else None, False

        # The program's count has 32 bits, and may wrap.
        step_counts = (output.step_count - self._step_counts.astype(np.uint32)) * is_occupied
        self._step_counts += step_counts
        total = self.group.budget.total
        progress = np.where(output.is_aborted, np.uint32(total), output.progress)
        run_count = ((progress - self._progress) * is_occupied).sum() / total
        self._progress = progress

        slots = np.flatnonzero(is_occupied & (progress >= self._transfer_points))
        row_counts = self._count_rows(output.progress[slots])
        self._transfer_rows(rows, slots, row_counts)
        self._set_first_rows(slots, row_counts)
        slots = slots[progress[slots] == total]
        metrics = {"diverged": output.diverged, "total_steps": self._step_counts}
        metrics = {name: x[slots, None] for name, x in metrics.items()}
        return ChunkResult(slots, metrics, int(step_counts.sum()), float(run_count))

    def estimate_remaining_steps(self) -> float:
        """Returns the mean over the runs, at their steps per unit of progress so far."""
        is_occupied = self.is_occupied
        progress, total = self._progress[is_occupied].mean(), self.group.budget.total
        steps_per_unit = self._step_counts[is_occupied].mean() / max(progress, 1)
        return float(max(steps_per_unit, 1) * (total - progress))

    def copy_slots(self, arrays: Any, slots: np.ndarray) -> list[Block]:
        """Unless the batch is vectorised, the blocks are valid only until the next chunk."""
        if self._is_vectorized:
            return gather_slots(arrays, slots, self._devices)
        return [Block(arrays, slots, np.arange(len(slots)))]

    def compact_slots(self, width: int) -> None:
        """Moves each device's runs to its first slots, and keeps `width` slots."""
        is_empty = ~self.is_occupied.reshape(-1, self.width)
        local_slots = np.argsort(is_empty, axis=1, kind="stable")[:, :width]
        slots = (local_slots + self.width * np.arange(len(local_slots))[:, None]).ravel()
        arrays = self.runs, self._windows, self._rows
        self.runs, self._windows, self._rows = take_slots(
            arrays, local_slots.ravel(), self._devices
        )
        self.run_indices, self._is_new = self.run_indices[slots], self._is_new[slots]
        self._step_counts, self._progress = self._step_counts[slots], self._progress[slots]
        self._first_rows, self._stops = self._first_rows[slots], self._stops[slots]
        self._transfer_points = self._transfer_points[slots]
        if width != self.width:
            self._set_width(width)
        self._inputs.assign_runs(self.run_indices)

    def update_curves(self, slots: np.ndarray) -> None:
        """Transfers the rows that a vectorised batch still keeps. It changes no later chunk."""
        if self._is_vectorized:
            self._transfer_rows(self._rows, slots, self._count_rows(self._progress[slots]))
        self._update_time = time.monotonic()

    def update_curves_if_due(self) -> None:
        """For those who watch the sweep."""
        seconds = max(MIN_UPDATE_SECONDS, memory.count_bytes(self._rows) / MAX_UPDATE_RATE)
        if time.monotonic() - self._update_time >= seconds:
            self.update_curves(self._find_started_slots())

    def start_checkpoint(self, slots: np.ndarray | None = None) -> checkpoints.GetCheckpoint:
        """Copies the runs in `slots`, by default all that have started.

        Call the returned function once the transfers that have been submitted are complete.
        """
        slots = self._find_started_slots() if slots is None else slots
        run_indices, row_counts = self.run_indices[slots], self._count_rows(self._progress[slots])
        self.update_curves(slots)
        blocks = self.copy_slots((self.runs, self._windows), slots)
        step_counts, names = self._step_counts[slots], self._windows.names

        def finish_checkpoint() -> tuple[np.ndarray, Rows]:
            arrays = {"total_steps": step_counts}
            while blocks:  # Each block's memory is released once the host has its copy.
                (runs, windows), positions, indices = blocks.pop()
                for name, x in checkpoints.get_checkpoint(runs, windows, positions).items():
                    if name not in arrays:
                        arrays[name] = np.empty((len(slots), *x.shape[1:]), x.dtype)
                    arrays[name][indices] = x
            is_complete = np.arange(row_counts.max(initial=0)) < row_counts[:, None]
            for column, curves in self._curves.items():
                rows = np.where(is_complete, curves[run_indices, : is_complete.shape[1]], np.nan)
                arrays[checkpoints.CURVE_PREFIX + names[column]] = rows
            return run_indices, arrays

        return finish_checkpoint

    def restore_checkpoint(self, slots: np.ndarray, saved: Rows) -> None:
        """Resumes the runs in `slots`. If a shape or a dtype has changed, they start again."""
        budget = self.group.budget
        saved = checkpoints.migrate_checkpoint(saved, budget)
        if not (states := checkpoints.insert_checkpoint(self.runs, self._windows, slots, saved)):
            return
        self.runs, self._windows = jax.device_put(states, self._sharding, may_alias=False)
        for column, curves in self._curves.items():
            name = checkpoints.CURVE_PREFIX + self._windows.names[column]
            if (rows := saved.get(name)) is not None:
                curves[self.run_indices[slots], : rows.shape[1]] = rows
        self._step_counts[slots], self._is_new[slots] = saved["total_steps"], False
        self._progress[slots] = saved[f"run.{budget.unit}s"]
        self._set_first_rows(slots, self._count_rows(self._progress[slots]))

    def _find_started_slots(self) -> np.ndarray:
        return np.flatnonzero(self.is_occupied & ~self._is_new)

    def _set_width(self, width: int) -> None:
        self.width, count = width, width * len(self._devices)
        self._fill_order = np.arange(count).reshape(-1, width).T.ravel()  # Round robin.
        self._inputs = SlotInputs(
            self.group, count, self._sharding if self._is_vectorized else None
        )

    def _count_rows(self, progress: np.ndarray) -> np.ndarray:
        """Returns how many rows are complete at `progress`."""
        return np.searchsorted(self._row_ends, progress.astype(np.int64), "right")

    def _set_first_rows(self, slots: np.ndarray, first_rows: np.ndarray) -> None:
        """Starts the slots' output at `first_rows`, and sets the progress at which to fetch it."""
        ends, capacity = self._row_ends, self._row_capacity
        stops = ends.take(first_rows + capacity - 1, mode="clip")
        self._first_rows[slots], self._stops[slots] = first_rows, stops
        if self._is_vectorized:
            halves = ends.take(first_rows + capacity // 2 - 1, mode="clip")
            self._transfer_points[slots] = np.where(stops == ends[-1], stops, halves)

    def _transfer_rows(self, rows: Any, slots: np.ndarray, row_counts: np.ndarray) -> None:
        """`row_counts` is the number of complete rows of each slot's run."""
        if self._curves and len(slots):
            first_rows = self._first_rows[slots].astype(np.int64)
            arguments = self.copy_slots(rows, slots), self.run_indices[slots], first_rows
            self._submit(
                functools.partial(store_rows, self._curves, *arguments, row_counts - first_rows)
            )
