"""Expands a grid into labelled cells, each with its own agent and environment."""

import functools
import itertools
import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from jaxac.backend import memory
from jaxac.core import Struct
from jaxac.core.env import NO_STEP_LIMIT
from jaxac.core.fields import suggest_name
from jaxac.core.struct import iterate_fields
from jaxac.serialization.trained import SPEC_NAME
from jaxac.sweeps.planning import labels
from jaxac.sweeps.planning.bases import Agents, Envs, EvalEnvs, Names, make_attributes, make_bases
from jaxac.sweeps.planning.sampling import is_distribution, list_axis_values
from jaxac.training.metrics import EPISODE_METRICS, EVALUATION_METRICS, RUN_METRICS
from jaxac.training.state import Setup

Grid = Mapping[str, Any] | Sequence[Mapping[str, Any]] | None
Cell = tuple[Setup, dict[str, str]]
"""A setup, and the dotted path that each key of its setting resolved to."""

RESERVED_NAMES = {"agent", "setting", "seed", "episode", "step", "finished", SPEC_NAME} | {
    *EPISODE_METRICS,
    *EVALUATION_METRICS,
    *RUN_METRICS,
}
_CELL_BYTES = 3000


@dataclass(frozen=True)
class Plan:
    """The cells of a sweep, in the row-major order of `sizes`."""

    setups: list[Setup]
    sizes: dict[str, int]
    coords: dict[str, tuple[str, np.ndarray]]
    attrs: dict[str, Any]
    bases: dict[Names, Setup]
    """For each agent and task, the arguments before the grid is applied."""

    @property
    def max_steps(self) -> int:
        """The longest episode of any task, which a default window must hold.

        A swept `max_steps` counts as 1, so that no run depends on the other values of the axis.
        """
        attributes = (names.get_attribute_name("env.max_steps") for names in self.bases)
        limits = (self.attrs.get(name, 1) for name in attributes)
        return max(1000 if limit == NO_STEP_LIMIT else limit for limit in limits)

    def describe_setting(
        self, index: int, keys: Collection[str]
    ) -> tuple[dict[str, Any], dict[str, Any], tuple[str, ...]]:
        """Describes one of a list of settings, as if the list set `keys`.

        Returns the value of each key, the attributes of all other fields, and a prefix of the
        attributes that each key replaces.
        """
        setups = dict(zip(self.bases, self.setups[index :: self.sizes["setting"]], strict=True))
        attrs, swept_prefixes = dict[str, Any](), []
        for names, setup in setups.items():
            paths = {path for key in keys if (path := _resolve_path(setup, key))}
            attrs |= make_attributes(names, setup, paths)
            swept_prefixes += [f"{names.get_attribute_name(path)}." for path in paths]
        return {key: _get_shared_value(setups, key) for key in keys}, attrs, tuple(swept_prefixes)


def expand_grid(agent: Agents, env: Envs, eval_env: EvalEnvs, grid: Grid) -> Plan:
    """Checks a grid, and applies each of its settings to each agent and task."""
    bases = make_bases(agent, env, eval_env)
    grid = list(grid) if isinstance(grid, Iterator) else grid
    bases = dict(zip(bases, _declare_options(list(bases.values()), grid), strict=True))
    coords = {
        dimension: (dimension, np.array(list(dict.fromkeys(column)), object))
        for dimension, column in zip(Names._fields, zip(*bases, strict=True), strict=True)
        if None not in column
    }
    if grid is None or isinstance(grid, Mapping):
        rows, axes = _expand_product(list(bases.values()), grid or {})
    else:
        rows, axes = _expand_list(bases, grid)
    if "env" in coords and "env" in axes:
        raise ValueError(
            "'env' cannot be a grid key when env is a dict, since each makes the coordinate env; "
            f"add the grid's environments to the dict, which has {coords['env'][1].tolist()}"
        )
    coords |= axes

    attrs: dict[str, Any] = {}
    for (names, base), row in zip(bases.items(), rows, strict=True):
        attrs |= make_attributes(names, base, {path for _, paths in row for path in paths.values()})
    sizes = {dimension: len(values) for dimension, values in coords.values()}
    return Plan([setup for row in rows for setup, _ in row], sizes, coords, attrs, bases)


def list_axes(grid: Mapping[str, Any]) -> dict[str, list[Any]]:
    return {key: list_axis_values(key, values) for key, values in grid.items()}


def list_settings(grid: Any) -> list[Any]:
    """Returns each setting of a grid, in the order of its cells."""
    if not isinstance(grid, Mapping):
        return list(grid)
    axes = list_axes(grid).values()
    count = math.prod(map(len, axes))
    memory.require_host_memory(
        f"{count:,} settings", count * _CELL_BYTES, "shorten an axis of the grid"
    )
    return [dict(zip(grid, row, strict=True)) for row in itertools.product(*axes)]


def restrict_grid(bases: list[Setup], grid: Any) -> Grid:
    """Returns `grid` without the keys that `bases` lack, and without the resulting duplicates."""
    settings = list_settings(grid)
    bases = _declare_options(bases, settings)
    used_keys = [{k for base in bases for k in _apply_setting(base, x)[1]} for x in settings]
    if not (all_keys := set[str]().union(*used_keys)):
        return None
    if isinstance(grid, Mapping):
        return {key: axis for key, axis in grid.items() if key in all_keys}
    unique_settings: dict[Any, dict[str, Any]] = {}
    for setting, keys in zip(settings, used_keys, strict=True):
        values = {key: x for key, x in setting.items() if key in keys}
        # A label may not distinguish two functions or components.
        identity = frozenset(
            (key, repr(x) if isinstance(x, Real | str | tuple) else id(x))
            for key, x in values.items()
        )
        unique_settings.setdefault(identity, values)
    return list(unique_settings.values())


def _declare_options(bases: list[Setup], grid: Any) -> list[Setup]:
    """Gives a field to each constructor argument that a key names, unless an agent has that key."""
    settings = grid if isinstance(grid, Iterable) and not isinstance(grid, Mapping) else [grid]
    keys = {str(key) for x in settings if isinstance(x, Mapping) for key in x}
    fields = {path.rpartition(".")[2] for x in bases for path, _, _ in iterate_fields(x.agent)}
    names = [key.removeprefix("env.") for key in keys - fields]
    eval_names = [key.removeprefix("eval_env.") for key in keys if "." in key]
    return [
        base.replace(
            env=base.env.declare_options(names),
            eval_env=base.eval_env and base.eval_env.declare_options(eval_names),
        )
        for base in bases
    ]


def _expand_product(bases: list[Setup], grid: Mapping[str, Any]) -> tuple[list[list[Cell]], dict]:
    axes = list_axes(grid)
    settings = list_settings(axes)
    rows = [[_apply_setting(base, setting) for setting in settings] for base in bases]
    _check_keys_are_used(axes, [cell for row in rows for cell in row])

    coords = {}
    for k, (key, values) in enumerate(axes.items()):
        # Each value is labelled as its field holds it, so that 1 and 1.0 are the same.
        field_values = {}
        indices = itertools.product(*(range(len(axis)) for axis in axes.values()))
        for index, cells in zip(indices, zip(*rows, strict=True), strict=True):
            for setup, paths in cells:
                if index[k] not in field_values and key in paths:
                    field_values[index[k]] = _get_field(setup, paths[key])
        label_values = [
            v if isinstance(v, Struct) else field_values[i] for i, v in enumerate(values)
        ]
        coords[key] = (key, labels.make_coordinate(label_values))
        if len(set(coords[key][1])) < len(values):
            raise ValueError(f"the axis {key!r} repeats a value: {coords[key][1].tolist()}")
    return rows, coords


def _expand_list(bases: dict[Names, Setup], grid: Any) -> tuple[list[list[Cell]], dict]:
    settings = list(grid) if isinstance(grid, Iterable) else []
    if not settings or not all(isinstance(setting, Mapping) for setting in settings):
        raise TypeError(f"grid must be a dict of axes or a list of one or more dicts, not {grid!r}")
    rows = [[_apply_setting(base, setting) for setting in settings] for base in bases.values()]
    columns = list(zip(*rows, strict=True))
    for setting, cells in zip(settings, columns, strict=True):
        _check_keys_are_used(setting, cells)

    coords = {"setting": ("setting", np.arange(len(settings)))}
    setups = [dict(zip(bases, (setup for setup, _ in cells), strict=True)) for cells in columns]
    for key in dict.fromkeys(key for setting in settings for key in setting):
        values = [_get_shared_value(named_setups, key) for named_setups in setups]
        coords[key] = ("setting", labels.make_coordinate(values))
    return rows, coords


def _get_shared_value(setups: dict[Names, Setup], key: str) -> Any:
    """Returns the value that the agents or the tasks of one setting have, or a list if they differ.

    The list has one item for each agent that has the key, and a (name, value) pair for each task.
    """
    values, items = [], dict[Any, Any]()
    for names, setup in setups.items():
        if path := _resolve_path(setup, key):
            values.append(value := _get_field(setup, path))
            if names.env is None or path.startswith("agent"):
                items["agent", names.agent] = value
            else:
                items["env", names.env] = names.env, value
    is_shared = len({labels.make_label(x) for x in values}) == 1
    return values[0] if is_shared else list(items.values()) or np.nan


def _apply_setting(setup: Setup, setting: Mapping[str, Any]) -> Cell:
    """Sets each field that `setup` has: components first, so that other keys reach their fields."""
    paths: dict[str, str] = {}
    for key in sorted(setting, key=lambda key: not isinstance(setting[key], Struct)):
        if path := _resolve_path(setup, key):
            if is_distribution(setting[key]):
                raise TypeError(
                    f"the grid has a distribution for {key!r}; draw a list of settings first, with "
                    "grid=jaxac.sample_settings(distributions, count)"
                )
            if path in paths.values():
                raise ValueError(f"the grid sets {path} twice")
            try:
                setup, paths[key] = _set_field(setup, path, setting[key]), path
            except TypeError as error:
                if type(setting[key]) is float and type(_get_field(setup, path)) is int:
                    error.add_note(f"sample_settings rounds a sample with integer_keys=[{key!r}]")
                raise
    return setup, paths


def _resolve_path(setup: Setup, key: str) -> str | None:
    """Returns the dotted path that ends in `key`, if there is one."""
    if not isinstance(key, str):
        raise TypeError(f"a grid key must be the name of a field, not {key!r}")
    if key in RESERVED_NAMES:
        raise ValueError(
            f"{key!r} has a meaning of its own in the results, so it cannot be a grid key; "
            "agents and seeds are arguments of sweep, and a field of that name needs a dotted path"
        )
    paths = [path for path, _, _ in iterate_fields(setup) if f".{path}".endswith(f".{key}")]
    paths = [path for path in paths if path == key or not path.startswith("eval_env.")]
    if len(paths) > 1:
        raise ValueError(f"the grid key {key!r} is ambiguous; write {' or '.join(paths)}")
    return paths[0] if paths else None


def _check_keys_are_used(keys: Iterable[str], cells: Sequence[Cell]) -> None:
    for key in keys:
        if not any(key in paths for _, paths in cells):
            setups = [*{(type(x.agent), type(x.env)): x for x, _ in cells}.values()]
            known = [
                path for setup in setups for path, _, _ in iterate_fields(setup) if "." in path
            ]
            known += [f"env.{name}" for setup in setups for name in setup.env.list_options()]
            names = known if "." in key else [path.rpartition(".")[2] for path in known]
            parts = [part for setup in setups for part in (setup.agent, setup.env)]
            owners = " or ".join(dict.fromkeys(type(part).__name__ for part in parts))
            hint = suggest_name(key, names)
            if any(isinstance(getattr(part, key, None), Real) for part in parts):
                hint = f"to make it one, annotate it in its class, as in `{key}: float = ...`"
            raise ValueError(f"{key!r} is not an option of {owners}; {hint}")


def _get_field(struct: Struct, path: str) -> Any:
    return functools.reduce(getattr, path.split("."), struct)


def _set_field(struct: Any, path: str, value: Any) -> Any:
    name, _, rest = path.partition(".")
    if rest:
        value = _set_field(getattr(struct, name), rest, value)
    return struct.replace(**{name: value})
