"""Batches of runs on Gymnasium, each slot of which has a runner for its simulators."""

from typing import Any

import jax
import numpy as np

from jaxac.backend.cpu import executables
from jaxac.envs.adapters.from_gymnasium import runners
from jaxac.envs.adapters.from_gymnasium.callbacks import is_simulator_callback
from jaxac.envs.adapters.from_gymnasium.checkpoints import restore_instance, save_instance
from jaxac.envs.adapters.from_gymnasium.runners import ProcessRunner, Runner
from jaxac.envs.adapters.from_gymnasium.transfer import TransferError
from jaxac.envs.adapters.from_gymnasium.vectorization import activate_runners
from jaxac.sweeps.execution import program
from jaxac.sweeps.execution.batch import Batch, ChunkResult
from jaxac.sweeps.planning.groups import Group
from jaxac.sweeps.storage.checkpoints import GetCheckpoint
from jaxac.sweeps.storage.table import Rows

RECORD_NAME = "simulator_record"
"""In a checkpoint: the JSON of each run's `EpisodeRecord`, padded with zeros."""
_HANDLE_NAME = "run.episode.env_state.handle"
SHORT_CHUNK_RUN_COUNT, SHORT_CHUNK_ROW_COUNT = 4, 16
"""A crash loses its chunk. A worker's first runs, and as many after a crash, therefore start with
a chunk for each row. Doing so in every run would slow a sweep of short runs."""


class HostBatch(Batch):
    """The program runs in this process. Unless it is vectorised, so do the simulators."""

    def __init__(self, slot_runners: list[Runner], group: Group, *args: Any) -> None:
        super().__init__(group, *args)
        self.runners, self._trains_on_host = slot_runners, group.setups[0].env.on_host

    def start_runs(self, run_indices: np.ndarray) -> np.ndarray:
        slots = super().start_runs(run_indices)
        for slot in slots:
            self.runners[slot].prepare_run()
        return slots

    def advance_runs(self, step_limit: int) -> ChunkResult:
        if self._is_vectorized:
            with activate_runners(self.runners):
                result = super().advance_runs(step_limit)
                jax.effects_barrier()
        else:
            result = super().advance_runs(step_limit)
        failed = self.find_failed_slots()[result.finished_slots, None]
        flags = {"failed": failed, "diverged": failed | result.run_metrics["diverged"]}
        return result._replace(run_metrics=result.run_metrics | flags)

    def find_failed_slots(self) -> np.ndarray:
        return np.array([x.failure is not None for x in self.runners]) & self.is_occupied

    def fetch_states(self) -> None:
        """Brings `runs` up to date."""

    def start_checkpoint(self, slots: np.ndarray | None = None) -> GetCheckpoint:
        """It omits the runs that have failed."""
        slots = self._find_started_slots() if slots is None else slots
        records = dict.fromkeys(slots.tolist(), b"")
        if len(slots):
            self.fetch_states()
        for slot in records if self._trains_on_host else ():
            instance_id = int(np.asarray(self.runs.episode.env_state.handle)[slot, 0])
            records[slot] = self.runners[slot].call_function(save_instance, instance_id)
        slots = slots[~self.find_failed_slots()[slots]]
        get_checkpoint = super().start_checkpoint(slots)
        padded = np.array([records[slot] for slot in slots], bytes)[:, None].view(np.uint8)

        def add_records() -> tuple[np.ndarray, Rows]:
            run_indices, arrays = get_checkpoint()
            return run_indices, arrays | {RECORD_NAME: padded}

        return add_records

    def restore_checkpoint(self, slots: np.ndarray, saved: Rows) -> None:
        """A run whose replay reaches another observation starts its current episode again."""
        if self._trains_on_host:
            has_record = saved[RECORD_NAME].any(1)
            slots, saved = slots[has_record], {k: x[has_record] for k, x in saved.items()}
            for slot, record in zip(slots, saved[RECORD_NAME], strict=True):
                self.runners[slot].send_call(restore_instance, record.tobytes().rstrip(b"\0"))
            for index, slot in enumerate(slots):
                handle, is_reproduced = self.runners[slot].receive_result() or (0, False)
                saved[_HANDLE_NAME][index] = handle
                saved["run.episode.is_over"][index] |= not is_reproduced
        super().restore_checkpoint(slots, saved)


class RemoteBatch(HostBatch):
    """One slot. This process compiles the program; a worker process runs it and holds its state."""

    def __init__(self, slot_runners: list[Runner], group: Group, *args: Any) -> None:
        super().__init__(slot_runners, group, *args)
        (runner,), states = slot_runners, (self.runs, self._windows)
        assert isinstance(runner, ProcessRunner)
        function, _ = program.make_program(self._devices, False, keep_unused=True)
        lowered = function.lower(states, self.make_inputs(0))
        runner.executable, runner.callbacks = executables.export_executable(lowered, *self._devices)
        if not all(map(is_simulator_callback, runner.callbacks)):
            raise TransferError("the agent has a callback of its own, such as jax.debug.print")
        self._runner, self._program = runner, self._call_program
        self._run_count = 0
        """The runs that have started since the last crash."""

    def start_runs(self, run_indices: np.ndarray) -> np.ndarray:
        self._run_count += 1
        slots = super().start_runs(run_indices)
        self._sent_arguments: dict[int, bytes] = {}
        shapes = executables.list_array_types((self.runs, self._windows))
        self._runner.call_function(runners.allocate_arrays, shapes)
        return slots

    def advance_runs(self, step_limit: int) -> ChunkResult:
        # The first step is a chunk of its own, which shows whether a crash was immediate.
        is_first_step = self._is_new[0] and self._run_count <= SHORT_CHUNK_RUN_COUNT
        return super().advance_runs(1 if is_first_step else step_limit)

    def fetch_states(self) -> None:
        if arrays := self._runner.call_function(runners.get_arrays):
            states = executables.convert_from_numpy(arrays, (self.runs, self._windows))
            self.runs, self._windows = jax.device_put(states, self._sharding)

    def restore_checkpoint(self, slots: np.ndarray, saved: Rows) -> None:
        super().restore_checkpoint(slots, saved)
        arrays = executables.convert_to_numpy((self.runs, self._windows))
        self._runner.call_function(runners.set_arrays, arrays)

    def _call_program(self, states: Any, inputs: Any) -> tuple[Any, program.ChunkOutput]:
        arguments = dict(enumerate(jax.tree.leaves(inputs)))
        contents, previous = {i: x.tobytes() for i, x in arguments.items()}, self._sent_arguments
        changed = {i: x for i, x in arguments.items() if contents[i] != previous.get(i)}
        self._sent_arguments = contents
        if results := self._runner.call_function(runners.call_program, changed):
            output = program.ChunkOutput(*results)
        else:  # The run ends as it was before this chunk.
            self._run_count = 0
            rows = np.zeros((1, self._row_capacity, len(self._windows.names)))
            step_count, true = self._step_counts.astype(np.uint32), np.ones(1, bool)
            output = program.ChunkOutput(rows, self._progress, step_count, true, true)
        return states, output

    def _set_first_rows(self, slots: np.ndarray, first_rows: np.ndarray) -> None:
        super()._set_first_rows(slots, first_rows)
        if self._run_count <= SHORT_CHUNK_RUN_COUNT and all(first_rows < SHORT_CHUNK_ROW_COUNT):
            self._stops[slots] = self._row_ends.take(first_rows, mode="clip")
