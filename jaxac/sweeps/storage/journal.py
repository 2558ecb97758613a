"""What a running sweep writes: a log of finished runs, and checkpoints of the others."""

import contextlib
import math
import os
import threading
import time
import uuid
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from jaxac.serialization import checksums
from jaxac.serialization.files import encode_archive, write_archive
from jaxac.sweeps.storage import final_states
from jaxac.sweeps.storage.archives import decode_arrays
from jaxac.sweeps.storage.checkpoints import GetCheckpoint
from jaxac.sweeps.storage.final_states import FinalStates, Location
from jaxac.sweeps.storage.locking import LockedDirectory
from jaxac.sweeps.storage.table import Rows

DIRECTORY_NAME = "journal"
LENGTH_SIZE = 8
MIN_INTERVAL_RATIO = 25
"""The interval between a worker's checkpoints is at least this multiple of the last one's time."""


class Journal:
    """One process's files. Their names are unique, so no other process writes to them."""

    def __init__(
        self,
        directory: LockedDirectory,
        sweep_id: str,
        run_ids: np.ndarray,
        interval_seconds: float,
        states: FinalStates | None = None,
    ) -> None:
        """`run_ids` holds the ID of each run, by its index."""
        self._directory, self._name = directory.path / DIRECTORY_NAME, _make_name()
        self._check_ownership, self._sweep_id = directory.check_ownership, sweep_id
        self._run_ids, self._interval_seconds = run_ids, interval_seconds
        self._pending: list[Rows] = []
        self._log_size, self._final_states = 0, states
        self.keeps_final_states = bool(states and states.is_writable)
        self._final_locations = states.find_states() if states else {}
        self._lock = threading.Lock()
        now = time.monotonic()
        self._save_times: dict[int, tuple[float, float]] = defaultdict(lambda: (now, now))
        """For each worker, when its last save started and ended."""
        self.reload_checkpoints()

    def add_finished(self, run_indices: np.ndarray, rows: Rows) -> None:
        with self._lock:
            self._pending.append({"key": self._run_ids[run_indices], **rows})

    def is_save_due(self, worker_index: int) -> bool:
        start_time, end_time = self._save_times[worker_index]
        now = time.monotonic()
        min_interval = MIN_INTERVAL_RATIO * (min(end_time, now) - start_time)
        return now - start_time >= max(self._interval_seconds, min_interval)

    def start_save(self, worker_index: int) -> None:
        self._save_times[worker_index] = time.monotonic(), math.inf

    def finish_save(self, worker_index: int, get_checkpoint: GetCheckpoint) -> None:
        """Logs all finished runs, and saves the checkpoint of one worker's unfinished runs."""
        self.flush()  # First, since the old checkpoint may be the only copy of a finished run.
        run_indices, arrays = get_checkpoint()
        path = self._directory / f"{self._checkpoint_name}-{worker_index}.state"
        write_archive(path, {"key": self._run_ids[run_indices], **arrays}, self._sweep_id)
        self._save_times[worker_index] = self._save_times[worker_index][0], time.monotonic()

    def save_final_states(self, get_checkpoint: GetCheckpoint) -> None:
        """Saves runs that have spent their budget, so that a larger budget can continue them."""
        assert self._final_states
        run_indices, arrays = get_checkpoint()
        self._check_ownership()
        self._final_states.write_states(
            {"key": self._run_ids[run_indices], **arrays}, self._sweep_id
        )

    def retain_checkpoints(self) -> None:
        """Later checkpoints go to new files, so that they do not replace the current ones."""
        self._checkpoint_name = _make_name()

    def reload_checkpoints(self) -> None:
        """Lets runs resume from this process's checkpoints too."""
        self.retain_checkpoints()
        self._checkpoints = self._final_locations | _find_checkpoints(
            self._directory, self._sweep_id
        )

    def flush(self) -> None:
        self._check_ownership()
        path = self._directory / f"{self._name}.log"
        with self._lock, open(path, "r+b" if self._log_size else "wb") as file:
            file.seek(self._log_size)  # After the last whole record, to overwrite a failed one.
            if self._pending:
                rows = {k: np.concatenate([x[k] for x in self._pending]) for k in self._pending[0]}
                record = encode_archive(rows, self._sweep_id)
                file.writelines([len(record).to_bytes(LENGTH_SIZE), record])
            file.flush()
            os.fsync(file.fileno())
            self._log_size, self._pending = file.tell(), []

    def has_checkpoint(self, run_indices: np.ndarray) -> np.ndarray:
        return np.isin(self._run_ids[run_indices], np.array(list(self._checkpoints), np.uint64))

    def get_saved_progress(self, run_indices: np.ndarray, unit: str) -> np.ndarray:
        """Returns the steps or episodes in each run's checkpoint, or 0."""
        locations = map(self._checkpoints.get, self._run_ids[run_indices].tolist())
        return np.array([getattr(x, f"{unit}_count", 0) for x in locations])

    def read_checkpoints(self, run_indices: np.ndarray) -> Iterator[tuple[np.ndarray, Rows]]:
        """Yields, for each file, positions in `run_indices` and the checkpoints of those runs."""
        if not self._checkpoints:
            return
        pairs_by_path = defaultdict(list)
        for position, run_id in enumerate(self._run_ids[run_indices].tolist()):
            if location := self._checkpoints.get(run_id):
                pairs_by_path[location.path].append((position, location.row_index))
        for path, pairs in pairs_by_path.items():
            positions, row_indices = np.transpose(pairs)
            if arrays := _read_checkpoint(path, self._sweep_id):
                arrays = {k: x[row_indices] for k, x in arrays.items() if k != "key"}
                if self._final_states and path.parent == self._final_states.directory:
                    arrays = self._final_states.convert_states(arrays)
                yield positions, arrays


def _make_name() -> str:
    return uuid.uuid4().hex[:12]


def has_files(directory: Path) -> bool:
    return any((directory / DIRECTORY_NAME).glob("*"))


def has_checkpoints(directory: Path) -> bool:
    return any((directory / DIRECTORY_NAME).glob("*.state")) or final_states.has_files(directory)


def iterate_checkpoints(directory: Path, sweep_id: str) -> Iterator[Rows]:
    """Yields the arrays of each intact file. Several may hold the same run."""
    for path in sorted((directory / DIRECTORY_NAME).glob("*.state")):
        if (arrays := _read_checkpoint(path, sweep_id)) and len(arrays["key"]):
            yield arrays


def read_logs(directory: Path) -> list[bytes]:
    logs = []
    for path in sorted((directory / DIRECTORY_NAME).glob("*.log")):
        with contextlib.suppress(FileNotFoundError):
            logs.append(path.read_bytes())
    return logs


def decode_log(log: bytes, sweep_id: str) -> Iterator[Rows]:
    """Yields the intact records of that sweep. A crash may have truncated the last one."""
    offset = 0
    while (start := offset + LENGTH_SIZE) < len(log):
        end = start + int.from_bytes(log[offset:start])
        if end <= len(log) and (rows := decode_arrays(log[start:end], sweep_id)):
            yield rows
            offset = end
        elif (marker_offset := log.find(checksums.MARKER, start)) >= 0:
            offset = marker_offset + checksums.TRAILER_SIZE  # The length may be what is damaged.
        else:
            return


def prune_files(directory: Path, sweep_id: str, finished_ids: np.ndarray) -> None:
    """Deletes the logs, which must have been merged, and the checkpoints that no run needs."""
    directory, finished = directory / DIRECTORY_NAME, set(finished_ids.tolist())
    locations = _find_checkpoints(directory, sweep_id)
    needed = {location.path for run_id, location in locations.items() if run_id not in finished}
    for pattern in "*.log", "*.state", "*.partial":
        for path in set(directory.glob(pattern)) - needed:
            path.unlink(missing_ok=True)
    with contextlib.suppress(OSError):  # It may still hold checkpoints.
        directory.rmdir()


def _find_checkpoints(directory: Path, sweep_id: str) -> dict[int, Location]:
    """Returns, by run ID, the checkpoint with the most steps."""
    locations: dict[int, Location] = {}
    for path in sorted(directory.glob("*.state")):
        with contextlib.suppress(KeyError):  # The file is damaged, or holds no run.
            arrays = _read_checkpoint(path, sweep_id, *final_states.INDEX_NAMES)
            for run_id, location in final_states.list_locations(path, arrays):
                locations[run_id] = max(locations.get(run_id, location), location)
    return locations


def _read_checkpoint(path: Path, sweep_id: str, *names: str) -> Rows:
    with contextlib.suppress(FileNotFoundError):
        return decode_arrays(path.read_bytes(), sweep_id, *names)
    return {}
