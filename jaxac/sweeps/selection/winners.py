"""Combines the held-out runs of several searches."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import xarray as xr

from jaxac.serialization.files import replace_atomically
from jaxac.sweeps.planning.bases import make_attributes
from jaxac.sweeps.planning.grid import Plan
from jaxac.sweeps.storage.directory import RESULTS_NAME
from jaxac.sweeps.storage.table import Table, get_labels, get_unit, merge_layouts

DIRECTORY_NAME = "winners"


def combine_results(datasets: Sequence[xr.Dataset], plans: list[Plan]) -> xr.Dataset:
    """Returns one Dataset, as if from a sweep of the configured agents. Each plan has one setting.

    The selected values are attributes, apart from those that differ between searches.
    """
    tables = [Table(results.reset_coords(drop=True)) for results in datasets]
    first, dimensions = datasets[0], tables[0].dimensions
    coords = {name: first[name].values for name in ("seed", get_unit(first))}
    for name in map(str, dimensions[:-1]):
        labels = dict.fromkeys(label for x in datasets for label in get_labels(x, name))
        coords[name] = np.array(list(labels), object)

    attrs = [results.attrs for results in datasets] + [
        make_attributes(names, setup, set())
        for plan in plans
        for names, setup in zip(plan.bases, plan.setups, strict=True)
    ]
    labelled = xr.merge([xr.Dataset(attrs=x) for x in attrs], combine_attrs="drop_conflicts")
    labelled.attrs["dimensions"] = ", ".join(map(str, [*dimensions, get_unit(first)]))
    layout = merge_layouts([table.layout for table in tables])
    combined = Table.make_empty(labelled.assign_coords(coords), dimensions, layout)
    for table in tables:
        combined.merge_table(table)
    return combined.results


def save_results(root: Path, results: xr.Dataset) -> None:
    """Writes a copy for `load`. It skips a read-only `root`, which has every run already."""
    if os.access(root, os.W_OK):
        (root / DIRECTORY_NAME).mkdir(exist_ok=True)
        with replace_atomically(root / DIRECTORY_NAME / RESULTS_NAME) as partial_path:
            partial_path.write_bytes(results.to_netcdf(engine="h5netcdf"))
