"""Whether a request may use the runs of a saved sweep."""

import contextlib
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
import xarray as xr

from jaxac.serialization.migrations import get_implied_label
from jaxac.sweeps.planning import labels
from jaxac.sweeps.planning.fingerprints import ROLES, Code, Fingerprinter
from jaxac.sweeps.planning.grid import Plan
from jaxac.sweeps.planning.groups import Group
from jaxac.sweeps.storage import journal
from jaxac.sweeps.storage.directory import Fingerprint, SavedSweep, read_sweep_if_any
from jaxac.sweeps.storage.merging import PROVENANCE, get_owner, list_owners
from jaxac.sweeps.storage.table import Table, get_unit, hash_text

CONFLICT_TEXT = "holds a different sweep"
_NOT_SET = "not set"


class Request:
    """What identifies a call of `sweep`: its settings and its code."""

    def __init__(
        self,
        plan: Plan,
        table: Table,
        groups: list[Group],
        canonical_cells: np.ndarray,
        fingerprinter: Fingerprinter,
        assumes_same_code: bool,
    ) -> None:
        self._plan, self._table, self.assumes_same_code = plan, table, assumes_same_code
        self._codes: dict[int, Code] = {}
        self._cell_indices: dict[int, int] = {}
        cell_ids = table.compute_cell_ids()
        for group in groups:
            cells = np.flatnonzero(np.isin(canonical_cells, group.cell_indices))
            for role in ROLES:
                code = fingerprinter.identify_code(group.setups[0], role)
                keys = (cell_ids[cells] ^ np.uint64(hash_text(role))).tolist()
                self._codes |= dict.fromkeys(keys, code)
                self._cell_indices |= zip(keys, cells.tolist(), strict=True)

        # The arguments themselves reveal an edit where the two sweeps have no cell in common.
        for (agent_name, env_name), base in plan.bases.items():
            with contextlib.suppress(Exception):  # They may work only with the grid's values.
                for role in ROLES:
                    code = fingerprinter.identify_code(base, role)
                    parts = (base.env, base.eval_env) if role == "env" else (base,)
                    structure = [*map(labels.make_label, jax.tree.map(np.shape, parts))]
                    key = f"{role == 'agent' and agent_name}{structure}{env_name or ''}"
                    self._codes[hash_text(key)] = code

    @property
    def fingerprints(self) -> dict[int, Fingerprint]:
        return {key: code.fingerprint for key, code in self._codes.items()}

    def read_compatible_sweep(self, directory: Path) -> SavedSweep | None:
        """Returns the directory's sweep, if it has any runs. It raises if that is another sweep."""
        if not (saved := read_sweep_if_any(directory)):
            return None
        if difference := find_difference(saved.table.results, self._table.results, self._plan):
            raise FileExistsError(
                f"{directory} {CONFLICT_TEXT}: {difference}; "
                "choose another directory, or delete that one"
            )
        if not saved.table.finished.any() and not journal.has_checkpoints(directory):
            return None
        if not self.assumes_same_code and (change := self._find_code_change(saved)):
            raise FileExistsError(
                f"{directory} {CONFLICT_TEXT}: {change}; choose another directory, or pass "
                "assume_same_code=True if it still computes the same results"
            )
        return saved

    def _find_code_change(self, saved: SavedSweep) -> str | None:
        # A directory without an ID may hold checkpoints that have no fingerprints.
        has_runs = saved.table.get_finished_cells() | (not saved.sweep_id)
        is_saved = np.isin(self._table.compute_cell_ids(), saved.table.compute_cell_ids()[has_runs])
        for key, code in self._codes.items():
            old = saved.fingerprints.get(key)
            if old and old.code_hash == code.fingerprint.code_hash:
                continue
            if old and old.versions_hash == code.fingerprint.versions_hash:
                return f"the code or a constant of {code.description} has changed"
            is_shared = old or (key in self._cell_indices and is_saved[self._cell_indices[key]])
            if is_shared and not code.is_builtin:
                return (
                    f"the code of {code.description} cannot be compared, since the sweep was saved "
                    "with another version of jaxac, JAX, optax or Python"
                )
        return None


def find_difference(saved: xr.Dataset, requested: xr.Dataset, plan: Plan) -> str | None:
    """Describes a difference other than in the seeds, agents, tasks or values along an axis."""
    for name, old, new in _iterate_values(saved, requested, plan):
        if old == _NOT_SET:
            old = get_implied_label(saved.attrs, name) or old
        # A saved label may lack the braces that show a function's closure or an array's hash.
        if old != new and not new.startswith(old + "{"):
            return f"{name} is {old} there and {new} here"
    return None


def _iterate_values(
    saved: xr.Dataset, requested: xr.Dataset, plan: Plan
) -> Iterator[tuple[str, str, str]]:
    """Yields the name, the saved value and the requested value of all that must be equal."""
    shared_owners = {None, *list_owners(saved) & list_owners(requested)}

    def select_shared(attrs: Mapping[str, Any], results: xr.Dataset) -> dict[str, str]:
        owners = list_owners(results)
        return {
            name: str(value)
            for name, value in attrs.items()
            if name not in PROVENANCE and get_owner(name, owners) in shared_owners
        }

    def pair_values(old: dict[str, str], new: dict[str, str]) -> list[tuple[str, str, str]]:
        return [(name, old.get(name, _NOT_SET), new.get(name, _NOT_SET)) for name in new | old]

    old, new = (select_shared(x.attrs, x) | _describe_axes(x) for x in (saved, requested))
    yield "the set of dimensions", old.pop("dimensions"), new.pop("dimensions")
    if "setting" not in saved.dims:
        yield from pair_values(old, new)
        return

    # The two lists may set different keys, so each setting is described by the saved list's keys.
    columns = {str(k): x.values.tolist() for k, x in saved.coords.items() if x.dims == ("setting",)}
    del columns["setting"]
    shared = {name: x for name, x in new.items() if name not in plan.attrs}
    for index in range(min(saved.sizes["setting"], requested.sizes["setting"])):
        values, attrs, swept_names = plan.describe_setting(index, columns)
        for key, value in values.items():
            if (label := columns[key][index]) != value:
                old_text = re.sub(labels.HASH_SUFFIX, "", str(label))
                yield f"{key} in setting {index}", old_text, str(labels.make_label(value))
        unswept = {k: x for k, x in old.items() if not f"{k}.".startswith(swept_names)}
        yield from pair_values(unswept, select_shared(attrs, requested) | shared)


def _describe_axes(results: xr.Dataset) -> dict[str, str]:
    unit = get_unit(results)
    return {
        "dimensions": ", ".join(sorted(results.attrs["dimensions"].split(", "))),
        f"the axis {unit}": np.array2string(results[unit].values, threshold=6),
    }
