"""The text that the commands output."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import xarray as xr

from jaxac.analysis.labels import format_setting
from jaxac.analysis.metrics import get_signs
from jaxac.analysis.normalization import ReferenceScores
from jaxac.analysis.ranking import rank_settings
from jaxac.analysis.scoring import At, get_time_dimension, select_window
from jaxac.cli import components, imports, registry
from jaxac.cli.parsing import split_items
from jaxac.core import Struct
from jaxac.core.struct import iterate_fields
from jaxac.sweeps.planning.labels import make_label


def format_summary(
    results: xr.Dataset,
    metric: str,
    at: At,
    minimize: bool | None = None,
    reference_scores: ReferenceScores = None,
    *,
    summary: Any,
    aggregates: Any = None,
) -> str:
    """Returns the tables of `analysis.summary` and `aggregate_scores`, and the best setting."""
    title = metric
    if dimension := get_time_dimension(results[metric]):
        window = select_window(results[metric], dimension, at)
        first, last = window[dimension].values[[0, -1]]
        title += (
            f" at {dimension} {last}"
            if first == last
            else f", averaged over {dimension}s {first} to {last}"
        )
    formatters = dict.fromkeys(["mean", "std", "median", "low", "high"], "{:.5g}".format)
    lines = [
        f"{title}; low and high bound the mean (95% t interval)",
        _format_table(summary, formatters=formatters),
    ]
    if "unscored" in summary or "failed" in summary or summary["diverged"].any():
        lines.append("A setting with diverged or unscored runs has no mean, and ranks lower.")
    if aggregates is not None:
        lines.append(f"\n{aggregates.columns.name} over all tasks (95% bootstrap intervals)")
        lines.append(_format_table(aggregates.format_intervals()))
    if len(summary) > results.sizes.get("env", 1) and summary["runs"].any():
        if reference_scores is None and np.isnan(get_signs(results, metric, minimize)).any():
            lines.append(f"To rank by {metric}, give jaxac report --minimize or --maximize.")
        else:
            runs, ranked_rows = rank_settings(results, metric, at, minimize, reference_scores)
            lines.append(f"Best: {format_setting(runs, ranked_rows[0], exact=True)}")
    return "\n".join(lines)


def _format_table(table: Any, **options: Any) -> str:
    table = table.reset_index(drop=table.index.names == [None]).rename_axis(columns=None)
    return table.to_string(index=False, **options)


def format_selected_settings(setting: Any, depth: int, prefix: str = "") -> Iterator[str]:
    """Yields a line for each of `select`'s settings, which are nested in `depth` dicts."""
    if depth:
        for name, value in setting.items():
            yield from format_selected_settings(
                value, depth - 1, f"{prefix}{', ' if prefix else ' for '}{name}"
            )
    else:
        options = " ".join(f"{key}={make_label(value)}" for key, value in setting.items())
        yield f"Selected{prefix}: {options or 'its own options'}"


def _find_class(name: str) -> type[Struct]:
    if not imports.is_reference(name):
        return type(registry.create_component(name, *registry.MODULES))
    value = imports.import_reference(name)
    if isinstance(value, type) and issubclass(value, Struct):
        return value
    return type(value if isinstance(value, Struct) else components.create_env(name))


def format_components(names: Iterable[str]) -> str:
    """Describes the named agents, environments, policies and features; by default, all of them."""
    modules = registry.MODULES
    known = {cls: (name, m) for m in modules for name, cls in registry.find_classes(m).items()}
    names = [name for argument in names for name in split_items(argument)]
    sections = []
    for cls in [_find_class(name) for name in names] or known:
        lines = [cls.__name__]
        if cls in known:
            name, module = known[cls]
            lines = [f"{name} ({module}.{cls.__name__}): {(cls.__doc__ or '').splitlines()[0]}"]
        for path, field, value in iterate_fields(cls()):
            is_component = isinstance(value, Struct)
            default = (
                type(value).__name__ if is_component else str(make_label(value)).replace(" ", "")
            )
            lines.append(f"  {f'{path}={default}':36}{'' if is_component else field}".rstrip())
        sections.append("\n".join(lines))
    return "\n\n".join(sections)
