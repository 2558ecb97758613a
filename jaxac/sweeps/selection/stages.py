"""Runs the sweeps of one search: the rungs, the stages, and the held-out seeds."""

import contextlib
import itertools
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from jaxac.analysis.normalization import ReferenceScores
from jaxac.analysis.ranking import rank_settings
from jaxac.analysis.scoring import At
from jaxac.sweeps.api import sweep
from jaxac.sweeps.execution import hosts
from jaxac.sweeps.planning.compatibility import CONFLICT_TEXT
from jaxac.sweeps.planning.grid import Grid, list_settings
from jaxac.sweeps.selection.halving import Rung
from jaxac.sweeps.selection.searches import Search
from jaxac.sweeps.storage.table import get_unit
from jaxac.training.budget import Budget

FIRST_STAGE_SEED = 2**31
"""The first seed of the selection stages. The final runs use seeds from 0."""


class Outcome(NamedTuple):
    setting: dict[str, Any]
    results: xr.Dataset
    """The held-out runs, which keep the search's dimensions of size 1."""
    stages: list[xr.Dataset]


@dataclass(frozen=True)
class Protocol:
    """The checked arguments of `select` that are the same for every search."""

    stages: tuple[tuple[int, int], ...]
    rungs: list[Rung]
    budget: Budget
    seed_count: int
    metric: str | None
    at: At
    minimize: bool | None
    reference_scores: ReferenceScores
    root: Path | None
    options: dict[str, Any]

    def run_search(self, search: Search) -> Outcome:
        candidates, next_seed = list_settings(search.grid or [{}]), FIRST_STAGE_SEED
        stage_results: list[xr.Dataset] = []
        for number, (seed_count, keep_count) in enumerate(self.stages if search.grid else (), 1):
            seeds = range(next_seed, next_seed := next_seed + seed_count)
            if number == 1 and self.rungs:
                stage_results, indices = self._run_rungs(search, seeds, keep_count)
                candidates = [candidates[index] for index in indices]
            else:
                grid = candidates if number > 1 else search.grid
                options = {"seeds": seeds, "keep_states": False}
                stage_results.append(self._run_sweep(search, f"stage{number}", grid, options))
            rows = self._rank_rows(search, stage_results[-1], self.at)
            candidates = [candidates[row] for row in rows[:keep_count]]
        results = self._run_sweep(search, "winner", candidates[:1], {"seeds": self.seed_count})
        stage_results = [search.squeeze_results(x) for x in stage_results]
        return Outcome(candidates[0], results.isel(setting=0), stage_results)

    def _run_rungs(
        self, search: Search, seeds: range, min_count: int
    ) -> tuple[list[xr.Dataset], np.ndarray]:
        """Returns the survivors' results at each budget, and the indices of the last survivors."""
        total, rung_results = self.budget.total, list[xr.Dataset]()
        with contextlib.ExitStack() as stack:
            options: dict[str, Any] = {"seeds": seeds, "keep_states": True}
            if not self.root:
                options["out"] = stack.enter_context(tempfile.TemporaryDirectory(prefix="jaxac-"))

            def train_until(budget: int, **where: xr.DataArray) -> xr.Dataset:
                overrides = options | where | {f"{self.budget.unit}s": budget}
                return _drop_states(self._run_sweep(search, "stage1", search.grid, overrides))

            rung_results.append(results := train_until(self.rungs[0].budget))
            others = "agent", "seed", *["env"] * search.has_named_tasks
            axes = {k: results[k].values for k in results["diverged"].dims if k not in others}
            cells = xr.DataArray(coords=axes, dims=list(axes))
            indices = np.arange(cells.size)
            for rung in self.rungs:
                rows = self._rank_rows(search, rung_results[-1], rung.scale_at(self.at, total))
                indices = np.sort(indices[rows[: rung.count_survivors(len(indices), min_count)]])
                mask = np.isin(np.arange(cells.size), indices).reshape(cells.shape)
                results = train_until(rung.next_budget, where=cells.copy(data=mask))
                rung_results.append(_take_settings(results, cells.sizes, indices))
        return rung_results, indices

    def _rank_rows(self, search: Search, results: xr.Dataset, at: At) -> np.ndarray:
        if "env" in results.coords and not search.has_named_tasks:
            results = results.rename(env="env (key)")  # Its values compete, as on any other axis.
        return rank_settings(results, self.metric, at, self.minimize, self.reference_scores)[1]

    def _run_sweep(self, search: Search, name: str, grid: Grid, overrides: dict) -> xr.Dataset:
        path = search.relative_path / name
        options = self.options | {
            "eval_env": search.eval_env,
            "out": self.root and self.root / path,
        }
        if options.get("tensorboard"):
            options["tensorboard"] = Path(options["tensorboard"]) / path
        options |= overrides
        try:
            return sweep(search.agent, search.env, grid, **options)
        except FileExistsError as error:
            is_first = name == "stage1" or not search.grid
            if not self.root or is_first or CONFLICT_TEXT not in str(error):
                raise
        # The first stage is compatible, so a larger grid or other stages changed the candidates.
        hosts.run_on_leader(lambda: _archive_directory(options["out"]))
        return sweep(search.agent, search.env, grid, **options)


def _drop_states(results: xr.Dataset) -> xr.Dataset:
    curves = results.drop_dims([name for name in results.dims if str(name).endswith("[]")])
    return xr.Dataset(curves.data_vars, curves.coords, curves.attrs)


def _take_settings(
    results: xr.Dataset, sizes: Mapping[Any, int], indices: np.ndarray
) -> xr.Dataset:
    """Returns some cells of a grid along the dimension `setting`, labelled by flat index."""
    positions = np.unravel_index(indices, [*sizes.values()])
    indexers = {name: xr.Variable("setting", x) for name, x in zip(sizes, positions, strict=True)}
    taken = results.drop_vars("finished", errors="ignore").isel(indexers)
    dimensions = ", ".join(map(str, [*taken["diverged"].dims, get_unit(taken)]))
    return taken.assign_coords(setting=indices).assign_attrs(dimensions=dimensions)


def _archive_directory(directory: Path) -> None:
    paths = (directory.with_name(f"{directory.name}-previous{i}") for i in itertools.count(1))
    directory.rename(next(path for path in paths if not path.exists()))
