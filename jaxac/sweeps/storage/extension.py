"""Gives a saved sweep a larger budget, and keeps the earlier budget's results in a subdirectory."""

from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from jaxac.sweeps.storage import journal
from jaxac.sweeps.storage.directory import RESULTS_NAME, SavedSweep, write_sweep
from jaxac.sweeps.storage.final_states import FinalStates
from jaxac.sweeps.storage.locking import LockedDirectory, lock_directory
from jaxac.sweeps.storage.table import Table, get_unit


def get_total(results: xr.Dataset, unit: str) -> int:
    """Returns the budget of `results`, or 0 if it is in the other unit."""
    return int(results.attrs.get(f"{unit}s", 0))


def get_window_size(results: xr.Dataset) -> int:
    """It is exact unless `record_every` has left a single row."""
    if "step" not in results.coords:
        return 1
    size = int(results["step"][0]) // results.attrs["record_every"]
    return int(results.attrs.get("eval_every", max(size, 1)))


def find_earlier_directory(root: Path, unit: str, total: int) -> Path | None:
    """Returns the directory with the results for `total`, if a larger budget replaced them."""
    directory = _get_earlier_path(root, unit, total)
    return directory if (directory / RESULTS_NAME).exists() else None


def replace_budget(results: xr.Dataset, source: xr.Dataset) -> xr.Dataset:
    """Returns the labels of `results`, with the budget and the time axis of `source`."""
    unit = get_unit(source)
    shorter, longer = sorted([results, source], key=lambda x: get_total(x, unit))
    names = [f"{unit}s"]
    # `eval_every` is stored as at most the budget.
    if (
        shorter.attrs.get("eval_every")
        == get_total(shorter, unit)
        < longer.attrs.get("eval_every", 0)
    ):
        names.append("eval_every")
    coords: dict[Any, Any] = {name: x.variable for name, x in results.coords.items()}
    attrs = results.attrs | {name: source.attrs[name] for name in names}
    return xr.Dataset(coords=coords | {unit: source[unit].variable}, attrs=attrs)


def extend_sweep(
    directory: LockedDirectory, saved: SavedSweep, requested: xr.Dataset, states: FinalStates
) -> None:
    """Makes every run unfinished. After a crash in between, the earlier budget is still whole."""
    old, unit = saved.table.results, get_unit(requested)
    write_sweep(directory, saved)  # It merges the logs.
    with lock_directory(_get_earlier_path(directory.path, unit, get_total(old, unit))) as earlier:
        write_sweep(earlier, saved)
    for arrays in journal.iterate_checkpoints(directory.path, saved.sweep_id):
        if "window_index" in arrays:  # Those of jaxac 0.3.0 have sums for one budget alone.
            states.write_states(
                arrays, saved.sweep_id, (get_total(old, unit), get_window_size(old))
            )
    journal.prune_files(directory.path, saved.sweep_id, saved.table.run_ids)
    table = _extend_table(saved.table, requested)
    write_sweep(directory, SavedSweep(table, saved.sweep_id, saved.fingerprints))


def _extend_table(saved: Table, requested: xr.Dataset) -> Table:
    """The curves keep their earlier rows, for `load` to show."""
    unit, old = get_unit(requested), saved.results
    layout = {
        name: ({unit: requested.sizes[unit]} if unit in sizes else sizes, dtype)
        for name, (sizes, dtype) in saved.layout.items()
    }
    table = Table.make_empty(replace_budget(old, requested), saved.dimensions, layout)
    pairs = zip(old[unit].values, requested[unit].values, strict=False)
    count = np.cumprod([old_end == new_end for old_end, new_end in pairs]).sum()
    for name in saved.list_curves():
        table.rows[name][:, :count] = saved.rows[name][:, :count]
    return table


def _get_earlier_path(root: Path, unit: str, total: int) -> Path:
    return root / f"{unit}s-{total}"
