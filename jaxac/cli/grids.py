"""The `grid`, `settings` and `search` tables of a study file."""

from collections.abc import Mapping
from typing import Any

import jaxac
from jaxac.cli import components, keywords, registry
from jaxac.cli.messages import locate_errors
from jaxac.core.fields import Count, Finite, check_value
from jaxac.sweeps.planning.grid import Grid, list_settings

TABLE_NAMES = "grid", "settings", "search"
DISTRIBUTION_NAMES = "uniform", "loguniform"


def parse_grid_tables(tables: Mapping[str, Any], prefix: str = "") -> Grid:
    """Returns the listed and the sampled settings, each with every combination of the axes."""
    settings: list[dict[str, Any]] = []
    if "settings" in tables:
        with locate_errors(f"[[{prefix}settings]]"):
            if not isinstance(tables["settings"], list) or not tables["settings"]:
                raise TypeError("expected one or more tables, each under a header in two brackets")
            settings += (components.convert_options(_check_table(x)) for x in tables["settings"])
    if "search" in tables:
        with locate_errors(f"[{prefix}search]"):
            settings += _sample_settings(_check_table(tables["search"]))
    with locate_errors(f"[{prefix}grid]"):
        options = components.flatten_options(_check_table(tables.get("grid", {})))
        axes = {path: _parse_axis(path, value) for path, value in options.items()}
        if shared_keys := [key for key in axes if any(key in x for x in settings)]:
            raise ValueError(f"{shared_keys[0]} is also a key of settings or search")
    return apply_axes(settings or None, axes)


def apply_axes(grid: Grid, axes: Mapping[str, list[Any]]) -> Grid:
    """Returns `grid` with further axes, which replace its own values of their keys."""
    if grid is None or isinstance(grid, Mapping):
        return {**(grid or {}), **axes}
    return [{**setting, **values} for setting in grid for values in list_settings(axes)]


def _check_table(value: Any) -> Mapping[str, Any]:
    if not isinstance(value, Mapping):
        raise TypeError(f"expected a table of options, not {components.convert_value(value)!r}")
    return value


def _parse_axis(path: str, value: Any) -> list[Any]:
    items = value if isinstance(value, list) else [value]
    if path.endswith("hidden") and any(isinstance(item, int) for item in items):
        raise ValueError(
            f"{path} = {value} is ambiguous; write a list of layer sizes for each setting, as in "
            "[[64, 64], [128]]"
        )
    return [components.convert_option(path, item) for item in items]


def _sample_settings(table: Mapping[str, Any]) -> list[dict[str, Any]]:
    options = {key: x for key, x in table.items() if key.lower() not in ("count", "seed")}
    controls = {
        key.lower(): keywords.parse_integer(key, table[key]) for key in table if key not in options
    }
    if "count" not in controls:
        raise ValueError(f"count, the number of settings, is required; the keys are {[*table]}")
    distributions, integer_keys = {}, []
    leaf_keys = components.TYPE_KEY, *DISTRIBUTION_NAMES, "integer"
    for path, value in components.flatten_options(options, leaf_keys).items():
        owner, _, name = path.rpartition(".")
        if owner in registry.find_fields() and not registry.is_component_field(owner):
            path, value = owner, {name: value}  # A number has no fields, so `name` is misspelt.
        if isinstance(value, Mapping) and components.TYPE_KEY not in value:
            with locate_errors(path):
                distributions[path], is_integer = _parse_distribution(path, value)
            integer_keys += [path] * is_integer
        else:
            distributions[path] = _parse_axis(path, value)
    count, seed = check_value("count", Count, controls["count"]), controls.get("seed", 0)
    return jaxac.sample_settings(distributions, count, seed=seed, integer_keys=integer_keys)


def _parse_distribution(path: str, table: Mapping[str, Any]) -> tuple[Any, bool]:
    """Returns a distribution between two bounds, and whether to round its samples."""
    from scipy import stats

    table = keywords.normalize_keys(table, [*DISTRIBUTION_NAMES, "integer"])
    is_integer = check_value("integer", bool, table.pop("integer", registry.is_integer_field(path)))
    if len(table) != 1:
        raise ValueError(f"exactly one of uniform and loguniform is required; got {[*table]}")
    ((name, bounds),) = table.items()
    low, high = check_value(name, tuple[Finite, Finite], components.convert_value(bounds))
    if low >= high or (name == "loguniform" and low <= 0):
        condition = "0 < " * (name == "loguniform") + "low < high"
        raise ValueError(f"{name} must be [low, high] with {condition}; got [{low:g}, {high:g}]")
    if name == "loguniform":
        return stats.loguniform(low, high), is_integer
    if is_integer:  # Rounding would halve the probability of each bound.
        return stats.randint(*check_value(name, tuple[int, int], (low, high + 1))), False
    return stats.uniform(low, high - low), False
