"""Writes a sweep's curves as TensorBoard event files, with a directory for each run."""

import itertools
import time
import urllib.parse
from pathlib import Path
from typing import Any

import numpy as np
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.summary.writer.record_writer import RecordWriter

from jaxac.sweeps.storage.table import Table, get_labels, hash_text

MAX_NAME_LENGTH = 100


class TensorBoardWriter:
    def __init__(self, directory: Path, table: Table) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        self._directory, results = directory, table.results
        self._file_name = f"events.out.tfevents.{time.time():.6f}"  # They are read in sorted order.
        self._axes = [
            [_make_directory_name(name, label) for label in get_labels(results, name)]
            for name in table.dimensions
        ]
        self._row_ends = results[table.unit].values.tolist()
        self._row_counts = np.zeros(len(table.finished), int)
        self._is_written = np.zeros(len(table.finished), bool)

    def __call__(self, table: Table) -> None:
        """Appends the rows that are new since the last call."""
        is_finished, names = table.finished.copy(), table.list_curves()
        for index in np.flatnonzero(~self._is_written) if names else ():
            start = self._row_counts[index]
            rows = np.stack([table.rows[name][index, start:] for name in names], 1)
            count = np.flatnonzero(~np.isnan(rows).all(1)).max(initial=-1) + 1
            if count:
                self._write_rows(index, names, start, rows[:count])
                self._row_counts[index] += count
        self._is_written = is_finished

    def _write_rows(self, index: Any, names: list[str], start: int, rows: np.ndarray) -> None:
        positions = np.unravel_index(index, [*map(len, self._axes)])
        directory = self._directory.joinpath(*map(list.__getitem__, self._axes, positions))
        directory.mkdir(parents=True, exist_ok=True)
        now = time.time()
        # A session's start replaces the points that an interrupted call wrote.
        header: list[Any] = [
            {"file_version": "brain.Event:2"},
            {"session_log": {"status": SessionLog.START}},
        ]
        points: Any = (
            {"step": step, "summary": {"value": _list_values(names, row)}}
            for step, row in zip(self._row_ends[start:], rows.tolist(), strict=False)
        )
        with (directory / self._file_name).open("ab") as file:
            writer = RecordWriter(file)
            for fields in itertools.chain([] if start else header, points):
                writer.write(Event(wall_time=now, **fields).SerializeToString())


def _list_values(names: list[str], row: list[float]) -> list[dict[str, Any]]:
    return [{"tag": k, "simple_value": x} for k, x in zip(names, row, strict=True) if x == x]


def _make_directory_name(dimension: Any, label: str) -> str:
    name = urllib.parse.quote(f"{dimension}={label}", safe=" =,()+#")
    if len(name) > MAX_NAME_LENGTH:
        return f"{name[: MAX_NAME_LENGTH - 17]}#{hash_text(name):016x}"
    return name
