"""Splits the arguments of `select` into searches, each of which selects one setting."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

import xarray as xr

from jaxac.sweeps.planning.bases import Agents, Envs, EvalEnvs, Names, make_bases
from jaxac.sweeps.planning.grid import Grid, Plan, expand_grid, list_axes, restrict_grid


@dataclass(frozen=True)
class Search:
    """The arguments of one agent's sweeps, on all tasks or on one."""

    names: Names
    """`env` is None unless the search is for one of several tasks."""
    agent: Agents
    env: Envs
    eval_env: EvalEnvs
    grid: Grid
    """None if there is nothing to tune."""

    @property
    def labels(self) -> dict[str, str]:
        """The label of each dimension that distinguishes the searches."""
        return {key: name for key, name in self.names._asdict().items() if name is not None}

    @property
    def relative_path(self) -> Path:
        return Path(*(f"{key}={quote(name, safe='')}" for key, name in self.labels.items()))

    @property
    def has_named_tasks(self) -> bool:
        return isinstance(self.env, Mapping)

    def make_plan(self, grid: Grid) -> Plan:
        return expand_grid(self.agent, self.env, self.eval_env, grid)

    def squeeze_results(self, results: xr.Dataset) -> xr.Dataset:
        return results.squeeze(list(self.labels))


def make_searches(
    agent: Agents, env: Envs, eval_env: EvalEnvs, grid: Any, per_task: bool
) -> list[Search]:
    """Checks the arguments, and returns a search for each agent, or for each agent and task."""
    bases = make_bases(agent, env, eval_env)
    if per_task and not isinstance(env, Mapping):
        raise ValueError(f"per_task=True requires a dict for env; got {type(env).__name__}")
    grids = _assign_grids(agent, env, eval_env, grid)
    if all(x is None for x in grids.values()):
        raise TypeError(f"select requires a non-empty grid; got grid={grid!r}")

    searches = []
    for names in dict.fromkeys(x if per_task else x._replace(env=None) for x in bases):
        search_grid = grids[names.agent]
        if search_grid and names != (None, None):
            setups = [x for key, x in bases.items() if names in (key, key._replace(env=None))]
            search_grid = restrict_grid(setups, search_grid)
        arguments = (
            _select_name(agent, names.agent),
            *(_select_name(x, names.env) for x in (env, eval_env)),
        )
        searches.append(Search(names, *arguments, search_grid))
    return searches


def nest_values(searches: list[Search], values: Sequence[Any]) -> Any:
    """Returns a value for each search, in a level of dicts for each of the searches' labels."""
    root: dict[Any, Any] = {}
    for search, value in zip(searches, values, strict=True):
        *parents, name = None, *search.labels.values()
        node = root
        for parent in parents:
            node = node.setdefault(parent, {})
        node[name] = value
    return root[None]


def _assign_grids(agent: Agents, env: Envs, eval_env: EvalEnvs, grid: Any) -> dict[Any, Grid]:
    """Returns each agent's grid, or None for an agent that has nothing to tune."""
    names = list(agent) if isinstance(agent, Mapping) else [None]
    if not _has_grid_per_agent(agent, grid):
        return dict.fromkeys(names, _check_grid(agent, env, eval_env, grid))
    if grid.keys() != {*names}:
        raise ValueError(
            f"a grid for each agent requires the keys {names}, with None for an agent that is not "
            f"tuned; got {list(grid)}"
        )
    return {k: _check_grid(_select_name(agent, k), env, eval_env, grid[k]) for k in names}


def _has_grid_per_agent(agent: Agents, grid: Any) -> bool:
    """An axis is never a dict, and an agent's name may also be the name of a field."""

    def is_listed_grid(value: Any) -> bool:
        is_list = isinstance(value, list | tuple)
        return value is None or (is_list and all(isinstance(x, Mapping) for x in value))

    if not isinstance(agent, Mapping) or not isinstance(grid, Mapping):
        return False
    return any(
        isinstance(x, Mapping) or (k in agent and is_listed_grid(x)) for k, x in grid.items()
    )


def _check_grid(agent: Agents, env: Envs, eval_env: EvalEnvs, grid: Any) -> Grid:
    """Returns `grid`, with lists in place of iterators."""
    if isinstance(grid, Mapping):
        grid = list_axes(grid)
    elif isinstance(grid, Iterable):
        grid = list(grid)
    if isinstance(grid, dict | list) and not grid:
        return None
    expand_grid(agent, env, eval_env, grid)
    return grid


def _select_name(value: Any, name: str | None) -> Any:
    return {name: value[name]} if name is not None and isinstance(value, Mapping) else value
