"""Shows a running sweep's curves: to the user's functions, and as the progress bar's status."""

import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import xarray as xr

from jaxac.sweeps.storage.table import Table

INTERVAL_SECONDS = 1.0
MIN_INTERVAL_RATIO = 20
"""The interval between two updates is at least this multiple of the last one's duration."""
MAX_AVERAGED_RUNS = 1000

type Listener = Callable[[Table], Any]


class Monitor:
    def __init__(self, table: Table, listeners: Sequence[Listener]) -> None:
        self._table, self._listeners = table, listeners
        self.status = ""
        self.start()

    def start(self) -> None:
        """The runs that are finished now do not count in `status`."""
        self._was_finished, self._next_time = self._table.finished.copy(), time.monotonic()

    def poll(self) -> None:
        if (start_time := time.monotonic()) < self._next_time:
            return
        if self.update_status():
            self.notify_listeners()
            duration = time.monotonic() - start_time
            self._next_time = start_time + max(INTERVAL_SECONDS, MIN_INTERVAL_RATIO * duration)

    def notify_listeners(self) -> None:
        for listener in self._listeners:
            listener(self._table)

    def update_status(self) -> bool:
        """Averages the latest return of the runs in progress, and returns whether there are any."""
        table, is_finished = self._table, self._table.finished.copy()
        has_rows = is_finished.copy()
        for name in table.list_curves():
            has_rows |= ~np.isnan(table.rows[name][:, 0])
        run_indices = np.flatnonzero(has_rows & ~self._was_finished)[-MAX_AVERAGED_RUNS:]
        self._was_finished = is_finished
        for name in [x for x in ("episode_return", "eval_return") if x in table.rows][:1]:
            curves = table.rows[name][run_indices]
            curves = curves[np.isfinite(curves).any(1), ::-1]
            if len(latest := curves[np.arange(len(curves)), np.isfinite(curves).argmax(1)]):
                self.status = f"{name} {latest.mean(dtype=float):.4g}"
        return bool(len(run_indices))


def make_callback_listener(callback: Callable[[xr.Dataset], Any]) -> Listener:
    return lambda table: callback(table.copy_results())
