"""A sweep's results while they are computed: a Dataset, viewed as one row per run."""

import functools
import hashlib
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np
import xarray as xr

from jaxac.serialization.trained import SPEC_NAME

type Rows = dict[str, np.ndarray]
"""For each variable, an array with a row per run."""
type Layout = dict[str, tuple[dict[str, int], np.dtype]]
"""For each variable, the dimensions that it has within a run, and its dtype."""


class ResultsWithStates(xr.Dataset):
    """Results with `keep_states`. Each array of a state has a dimension of its own."""

    __slots__ = ()

    def to_dataframe(self, *args: Any, **options: Any) -> Any:
        """Omits the states, since a data frame has a row for each combination of dimensions."""
        curves = _drop_states(self)
        return xr.Dataset.to_dataframe(curves if len(curves) else self, *args, **options)


class Table:
    """Each run has an index in this table, and an ID that is the same in any table."""

    def __init__(self, results: xr.Dataset) -> None:
        runs = results["diverged"]
        if "finished" not in results:
            results = results.assign(finished=xr.ones_like(runs))
        self._results, self.dimensions = results, runs.dims
        variables = results.data_vars.variables
        self.rows = {str(name): x.values.reshape(runs.size, -1) for name, x in variables.items()}
        self.finished = self.rows["finished"][:, 0]

    @functools.cached_property
    def run_ids(self) -> np.ndarray:
        return self._compute_ids(self.dimensions)

    @functools.cached_property
    def _id_order(self) -> np.ndarray:
        return np.argsort(self.run_ids)

    @classmethod
    def make_empty(
        cls, labelled: xr.Dataset, dimensions: tuple[Any, ...], layout: Layout
    ) -> "Table":
        """Returns a table in which no run has finished."""
        variables = {}
        for name, (inner_sizes, dtype) in (layout | {"finished": ({}, np.dtype(bool))}).items():
            sizes = {axis: labelled.sizes[axis] for axis in dimensions} | inner_sizes
            fill_value = np.nan if dtype.kind == "f" else 0
            variables[name] = tuple(sizes), np.full(tuple(sizes.values()), fill_value, dtype)
        return cls(labelled.assign(variables))

    @property
    def layout(self) -> Layout:
        outer_count = len(self.dimensions)
        return {
            str(name): ({str(axis): x.sizes[axis] for axis in x.dims[outer_count:]}, x.dtype)
            for name, x in self._results.items()
        }

    @property
    def attrs(self) -> dict[Any, Any]:
        return self._results.attrs

    @property
    def unit(self) -> str:
        return get_unit(self._results)

    def list_curves(self) -> list[str]:
        return [str(name) for name, x in self._results.items() if self.unit in x.dims]

    def copy_results(self) -> xr.Dataset:
        """Returns the curves and the flags so far, always with `finished`, and without states."""
        finished = self._results["finished"].copy()  # First, so that a finished run is whole.
        return _drop_states(self._results).copy(deep=True).assign(finished=finished)

    @property
    def results(self) -> xr.Dataset:
        """The Dataset, which has the variable `finished` only while a run is missing."""
        results = self._results.drop_vars("finished") if self.finished.all() else self._results
        if SPEC_NAME in results:
            return ResultsWithStates(results.data_vars, results.coords, results.attrs)
        return results

    def compute_cell_ids(self) -> np.ndarray:
        """Returns an ID for each combination of an agent and a setting."""
        return self._compute_ids(name for name in self.dimensions if name != "seed")

    def get_finished_cells(self) -> np.ndarray:
        """Returns, in the order of `compute_cell_ids`, whether any seed has finished."""
        return self.finished.reshape(-1, self._results.sizes["seed"]).any(1)

    def _compute_ids(self, dimensions: Iterable[Any]) -> np.ndarray:
        ids = np.zeros(1, np.uint64)
        for name in dimensions:
            hashes = [hash_text(f"{name}={label}") for label in get_labels(self._results, name)]
            ids = np.bitwise_xor.outer(ids, np.array(hashes, np.uint64)).ravel()
        return ids

    def drop_variables(self, names: Collection[str]) -> None:
        self._results = self._results.drop_vars(names)
        self.rows = {name: x for name, x in self.rows.items() if name not in names}

    def add_scratch_curves(self, names: Iterable[str]) -> None:
        """Adds entries to `rows` that the results do not have."""
        shape = len(self.finished), self._results.sizes[self.unit]
        self.rows |= {name: np.full(shape, np.nan, np.float32) for name in names}

    def get_rows(self, run_indices: np.ndarray) -> Rows:
        return {name: rows[run_indices] for name, rows in self.rows.items()}

    def finish_runs(self, run_indices: np.ndarray, rows: Mapping[str, np.ndarray]) -> None:
        """Stores `rows`, in which a variable may be missing or padded differently."""
        for name in rows.keys() & self.rows.keys():
            size = min(rows[name].shape[1], self.rows[name].shape[1])
            self.rows[name][run_indices, :size] = rows[name][:, :size]
        self.finished[run_indices] = True

    def find_failed_runs(self) -> np.ndarray:
        """Returns whether each run's simulator has failed. A diagnostic may have the same name."""
        flags = self.rows.get("failed")
        return np.zeros_like(self.finished) if flags is None or flags.dtype != bool else flags[:, 0]

    def clear_failed_runs(self, run_ids: np.ndarray) -> None:
        """Makes those of some runs that have failed unfinished, so that they are computed again."""
        run_indices = np.flatnonzero(self.find_failed_runs() & np.isin(self.run_ids, run_ids))
        for rows in self.rows.values():
            rows[run_indices] = np.nan if rows.dtype.kind == "f" else 0

    def merge_rows(self, run_ids: np.ndarray, rows: Mapping[str, np.ndarray]) -> None:
        """Stores those of some finished runs whose IDs are in this table."""
        run_indices, is_match = self.find_runs(run_ids)
        self.finish_runs(run_indices[is_match], {name: x[is_match] for name, x in rows.items()})

    def find_runs(self, run_ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns an index for each ID, and whether this table has that ID at all."""
        positions = np.searchsorted(self.run_ids, run_ids, sorter=self._id_order)
        run_indices = self._id_order.take(positions, mode="clip")
        return run_indices, self.run_ids[run_indices] == run_ids

    def merge_table(self, other: "Table") -> None:
        if other is self:  # A new directory's table is the request's own.
            return
        for run_indices in np.array_split(np.flatnonzero(other.finished), 8):  # Bounds the copies.
            self.merge_rows(other.run_ids[run_indices], other.get_rows(run_indices))


def merge_layouts(layouts: list[Layout]) -> Layout:
    """Returns a layout that can hold each of `layouts`."""
    merged: Layout = {}
    for name, (sizes, dtype) in (item for layout in layouts for item in layout.items()):
        old_sizes, old_dtype = merged.get(name, (sizes, dtype))
        sizes = {axis: max(size, old_sizes[axis]) for axis, size in sizes.items()}
        merged[name] = sizes, np.result_type(dtype, old_dtype)
    return merged


def _drop_states(results: xr.Dataset) -> xr.Dataset:
    return results.drop_dims([name for name in results.dims if str(name).endswith("[]")])


def get_unit(results: xr.Dataset) -> str:
    return "step" if "step" in results.coords else "episode"


def get_labels(results: xr.Dataset, name: Any) -> list[str]:
    """Returns an axis as text, which stays the same when values of another type are added."""
    return [str(label) for label in results[name].values.tolist()]


def hash_text(text: str) -> int:
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest())
