"""The checkpoints with which runs ended, and from which a larger budget continues them."""

import contextlib
import uuid
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxac.serialization.files import write_archive
from jaxac.sweeps.storage.checkpoints import CURVE_PREFIX
from jaxac.sweeps.storage.rebinning import combine_windows
from jaxac.sweeps.storage.table import Rows
from jaxac.training.budget import COUNT_PREFIX, Budget
from jaxac.training.metrics import EVALUATION_METRICS

DIRECTORY_NAME = "states"
INDEX_NAMES = "key", "total_steps", "run.episodes"
_LENGTH_PREFIX = "length."
"""Precedes the name of an array whose trailing zeros are omitted, as a buffer's unused rows are."""
_MIN_TRIMMED_LENGTH = 1000


class Location(NamedTuple):
    """Where a run's checkpoint is."""

    step_count: int
    episode_count: int
    path: Path
    row_index: int


@dataclass(frozen=True)
class FinalStates:
    """A directory's final states, as a sweep with `budget` uses them."""

    directory: Path
    budget: Budget
    episode_limit: int
    """The highest `max_steps` that does not exceed the budget, or 0."""
    is_writable: bool

    def write_states(
        self, arrays: Rows, sweep_id: str, window: tuple[int, int] | None = None
    ) -> None:
        """`window` is the total and the window size that the runs had, if not the budget's."""
        total, size = window or (self.budget.total, self.budget.window_size)
        arrays = arrays | {"budget": np.tile([total, size], (len(arrays["key"]), 1))}
        self.directory.mkdir(exist_ok=True)
        write_archive(self.directory / f"{uuid.uuid4().hex}.state", _trim_zeros(arrays), sweep_id)

    def find_states(self) -> dict[int, Location]:
        """Returns, by run ID, the latest state from which the run equals an uninterrupted one."""
        return _find_latest(self.directory, self._can_continue)

    def convert_states(self, arrays: Rows) -> Rows:
        """Returns checkpoints without the last row and evaluation that only their budget had."""
        arrays, budget = _restore_zeros(arrays), self.budget
        (total, size), progress = arrays.pop("budget")[0], arrays[f"run.{budget.unit}s"]
        if size != budget.window_size and arrays["window_index"].any():
            arrays = combine_windows(arrays, size, budget)
        row_ends, period = budget.compute_row_ends(), budget.eval_every or 1
        for name, curves in arrays.items():
            if name.startswith(CURVE_PREFIX):
                ends = row_ends[: curves.shape[1]]
                is_kept = ends <= progress[:, None]
                if name.removeprefix(CURVE_PREFIX) in EVALUATION_METRICS:
                    is_kept &= (ends % period == 0) | (ends == budget.total)
                arrays[name] = np.where(is_kept, curves[:, : len(ends)], np.nan)
        for name in arrays.keys() & {f"window.{name}" for name in EVALUATION_METRICS}:
            arrays[name][(total < budget.total) & (progress % period > 0)] = 0
        return arrays

    def prune_files(self) -> None:
        """Deletes the files in which every run has a later state."""
        needed = {x.path for x in _find_latest(self.directory, lambda _: True).values()}
        for path in {*self.directory.glob("*.state"), *self.directory.glob("*.partial")} - needed:
            path.unlink(missing_ok=True)

    def _can_continue(self, archive: Any) -> np.ndarray:
        budget, progress = self.budget, archive[f"run.{self.budget.unit}s"].astype(np.int64)
        totals, window_sizes = archive["budget"].T
        can_continue = totals < budget.total
        if budget.eval_every:  # An evaluation that this budget lacks may have ended the run.
            is_extra = (progress == totals) & (progress % budget.eval_every > 0)
            can_continue &= ~(is_extra & archive["run.diverged"])
        if budget.counts_steps:
            index = np.minimum((progress - 1) // budget.window_size, budget.window_count - 1)
            factors, remainders = np.divmod(budget.window_size, window_sizes)
            has_counts = any(name.startswith(CURVE_PREFIX + COUNT_PREFIX) for name in archive)
            is_nested = (remainders == 0) & (
                (factors == 1) | (budget.records_counts and has_counts)
            )
            old_index = archive["window_index"]
            is_same = index == old_index // np.maximum(factors, 1)
            can_continue &= np.where(is_nested, is_same, (index == 0) & (old_index == 0))
            if (is_short := totals < self.episode_limit).any():
                # A row within the first episode is extrapolated only if the budget could end it.
                lengths = archive.get(f"{CURVE_PREFIX}episode_length", np.full((1, 1), np.inf))
                first_end = np.minimum(window_sizes, budget.window_size)
                is_estimated = (lengths[:, :1] >= first_end[:, None]).any(1)
                is_estimated &= progress >= budget.compute_row_ends()[0]
                can_continue &= ~(is_short & is_estimated)
        return can_continue | (totals == budget.total)


def has_files(directory: Path) -> bool:
    return any((directory / DIRECTORY_NAME).glob("*.state"))


def list_locations(path: Path, arrays: Any) -> Iterator[tuple[int, Location]]:
    """Yields the ID and the location of each run in one file's arrays."""
    columns = (arrays[name].tolist() for name in INDEX_NAMES)
    for row_index, (run_id, step_count, episode_count) in enumerate(zip(*columns, strict=True)):
        yield run_id, Location(step_count, episode_count, path, row_index)


def _find_latest(directory: Path, is_usable: Any) -> dict[int, Location]:
    """It reads only small arrays. A file's checksum is verified when its runs resume."""
    locations: dict[int, Location] = {}
    errors = FileNotFoundError, zipfile.BadZipFile, KeyError, ValueError, EOFError
    for path in sorted(directory.glob("*.state")):
        with contextlib.suppress(*errors), path.open("rb") as file, np.load(file) as archive:
            mask = np.broadcast_to(is_usable(archive), archive["key"].shape)
            for run_id, location in list_locations(path, archive):
                if mask[location.row_index]:
                    locations[run_id] = max(locations.get(run_id, location), location)
    return locations


def _trim_zeros(arrays: Rows) -> Rows:
    trimmed = dict(arrays)
    for name, x in arrays.items():
        if name.startswith("run.") and x.ndim > 2 and x.shape[1] >= _MIN_TRIMMED_LENGTH:
            is_used = np.ascontiguousarray(x).reshape(*x.shape[:2], -1).view(np.uint8).any((0, 2))
            trimmed[name] = x[:, : np.flatnonzero(is_used).max(initial=-1) + 1]
            trimmed[_LENGTH_PREFIX + name] = np.full(len(x), x.shape[1])
    return trimmed


def _restore_zeros(trimmed: Rows) -> Rows:
    arrays = {name: x for name, x in trimmed.items() if not name.startswith(_LENGTH_PREFIX)}
    for name, x in arrays.items():
        if (lengths := trimmed.get(_LENGTH_PREFIX + name)) is not None:
            arrays[name] = np.zeros((len(x), lengths[0], *x.shape[2:]), x.dtype)
            arrays[name][:, : x.shape[1]] = x
    return arrays
