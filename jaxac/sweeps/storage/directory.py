"""A sweep's output directory. docs/results.md describes the format."""

import contextlib
import io
import os
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import xarray as xr

from jaxac.serialization import checksums
from jaxac.serialization.files import replace_atomically
from jaxac.sweeps.storage import final_states, journal
from jaxac.sweeps.storage.checkpoints import CURVE_PREFIX
from jaxac.sweeps.storage.locking import LockedDirectory
from jaxac.sweeps.storage.table import Rows, Table
from jaxac.training.metrics import avoid_reserved_names

FORMAT_VERSION = 1
RESULTS_NAME = "results.nc"
IDENTITY_GROUP = "identity[]"


class Fingerprint(NamedTuple):
    code_hash: int
    versions_hash: int
    """Identifies the versions of the libraries on which `code_hash` depends."""


@dataclass
class SavedSweep:
    table: Table
    sweep_id: str
    """Random, and empty in a directory of jaxac 0.4.0 or earlier."""
    fingerprints: dict[int, Fingerprint]


def load(path: str | os.PathLike[str]) -> xr.Dataset:
    """Returns the results that `sweep(..., out=path)` saved.

    Those of an unfinished sweep come with a warning, with the variable `finished`, and with each
    unfinished run's curves as of its last checkpoint.
    """
    saved = read_sweep(location := Path(path).expanduser())
    table = saved.table
    if missing := (~table.finished).sum():
        message = f"{path} is unfinished: {missing:,} of {table.finished.size:,} runs are missing"
        warnings.warn(message, stacklevel=2)
        directory = location.parent if location.name == RESULTS_NAME else location
        for arrays in journal.iterate_checkpoints(directory, saved.sweep_id):
            _add_partial_curves(table, arrays)
    return table.results


def _add_partial_curves(table: Table, checkpoint: Rows) -> None:
    run_indices, is_match = table.find_runs(checkpoint["key"])
    is_match &= ~table.finished[run_indices]
    curve_names = table.list_curves()
    for key, rows in checkpoint.items():
        metric = key.removeprefix(CURVE_PREFIX)
        name = metric if metric in curve_names else avoid_reserved_names(metric, [metric])
        if key != metric and name in curve_names:
            # The directory may have been extended since `table` was read.
            curves = table.rows[name][:, : rows.shape[1]]
            rows, indices = rows[is_match, : curves.shape[1]], run_indices[is_match]
            curves[indices] = np.where(np.isnan(rows), curves[indices], rows)


def read_sweep(path: Path) -> SavedSweep:
    """Returns all the finished runs in a directory, even while a sweep writes to it."""
    file = path if path.is_file() else path / RESULTS_NAME
    if not file.exists():
        raise FileNotFoundError(f"{path} holds no sweep: {file} does not exist")
    if file.suffix == ".npz":
        raise ValueError(f"{file} is not a sweep; read a saved agent with jaxac.Trained.load")
    # The logs come first: a writer deletes them only once the results file includes them.
    logs = journal.read_logs(file.parent) if file.name == RESULTS_NAME else []
    with _open_results(file) as (results, identity):
        results = results.load()
        fingerprints = identity["fingerprints"].values.tolist() if identity else []
    saved = SavedSweep(
        Table(results),
        identity.attrs.get("sweep_id", ""),
        {key: Fingerprint(*hashes) for key, *hashes in fingerprints},
    )
    while logs:
        for rows in journal.decode_log(logs.pop(), saved.sweep_id):
            saved.table.merge_rows(rows["key"], rows)
    return saved


def read_sweep_if_any(directory: Path) -> SavedSweep | None:
    if (directory / RESULTS_NAME).exists():
        return read_sweep(directory)
    if journal.has_files(directory) or final_states.has_files(directory):
        raise FileExistsError(
            f"{directory} has a journal or states but no {RESULTS_NAME}; choose another directory"
        )
    return None


def read_header(directory: Path) -> xr.Dataset | None:
    """Returns the coordinates and the attributes of the directory's sweep, if it has one."""
    if not (directory / RESULTS_NAME).exists():
        return None
    with _open_results(directory / RESULTS_NAME) as (results, _):
        return results.drop_vars(results.data_vars).load()


@contextlib.contextmanager
def _open_results(file: Path) -> Iterator[tuple[xr.Dataset, xr.Dataset]]:
    """Checks a results file, and yields its root and its identity group without loading them."""
    content = file.read_bytes()
    is_intact = checksums.is_intact(content)
    damage = OSError(f"{file} is damaged: its checksum does not match; restore it from a backup")
    if not is_intact and checksums.has_trailer(content):
        raise damage
    try:
        groups = xr.open_groups(io.BytesIO(content), engine="h5netcdf")
    except (OSError, ValueError, KeyError, RuntimeError) as error:
        raise OSError(f"{file} cannot be read as a sweep's results: {error}") from error
    with groups["/"] as results:
        identity = groups.get(f"/{IDENTITY_GROUP}", xr.Dataset())
        if identity and not is_intact:
            raise damage
        version = results.attrs.get("format_version")
        if version is None:
            raise ValueError(f"{file} is a netCDF file, but not one that a sweep saved")
        if version > FORMAT_VERSION:
            raise ValueError(f"{file} has format version {version}; upgrade jaxac to read it")
        yield results, identity


def write_sweep(directory: LockedDirectory, saved: SavedSweep) -> None:
    """Replaces the results file with `saved`, which must include that file's runs and the logs'."""
    table = saved.table
    fingerprints = np.array([(key, *x) for key, x in saved.fingerprints.items()], np.uint64)
    identity = xr.Dataset(
        {"fingerprints": (("fingerprint[]", "hash[]"), fingerprints)},
        attrs={"sweep_id": saved.sweep_id},
    )
    tree = xr.DataTree.from_dict({"/": table.results, IDENTITY_GROUP: identity})
    directory.check_ownership()
    for abandoned_path in directory.path.glob(f"{RESULTS_NAME}.*.partial"):
        abandoned_path.unlink()
    with (
        # In memory first, since HDF5 does not recover from a failed write.
        tree.to_netcdf(engine="h5netcdf") as content,
        replace_atomically(directory.path / RESULTS_NAME) as partial_path,
    ):
        with partial_path.open("wb") as file:
            file.writelines([content, checksums.make_trailer(content)])
        directory.check_ownership()
    is_final = table.finished & ~table.find_failed_runs()  # A retry resumes from a checkpoint.
    journal.prune_files(directory.path, saved.sweep_id, table.run_ids[is_final])
