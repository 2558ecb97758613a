"""Parses the keywords of `sweep`, `select` and the report, from flags or from a study file."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from jaxac.cli import parsing, registry
from jaxac.cli.components import convert_value
from jaxac.cli.numbers import parse_count, parse_seconds
from jaxac.core.fields import check_value, suggest_name

type Parser = Callable[[str, Any], Any]
"""Takes a key or a flag, for messages, and its value."""


def normalize_keys(table: Any, known_keys: Any) -> dict[str, Any]:
    """Returns `table` with the spelling of `known_keys`, and rejects any other key."""
    if not isinstance(table, Mapping):
        raise TypeError(f"expected a table of keys, not {convert_value(table)!r}")
    normalized = {}
    for key, value in table.items():
        if not (name := registry.match_name(key, known_keys)):
            kind = "table" if isinstance(value, Mapping) else "key"
            raise ValueError(f"unknown {kind} {key!r}; {suggest_name(key, known_keys)}")
        if name in normalized:
            raise ValueError(f"the key {name} is given twice")
        normalized[name] = value
    return normalized


def parse_table(table: Any, parsers: Mapping[str, Parser]) -> dict[str, Any]:
    return {key: parsers[key](key, x) for key, x in normalize_keys(table, parsers).items()}


def parse_integer(name: str, value: Any) -> int:
    return parse_count(name, str(convert_value(value) if isinstance(value, list) else value))


def _parse_integers(name: str, value: Any) -> Any:
    """Parses nested lists of whole numbers, or a table from one to another."""
    if isinstance(value, Mapping):
        return {parse_integer(name, key): parse_integer(name, x) for key, x in value.items()}
    if isinstance(value, list):
        return [_parse_integers(name, x) for x in value]
    return parse_integer(name, value)


def _parse_flag(name: str, value: Any) -> bool:
    return check_value(name, bool, parsing.FLAGS.get(str(value).lower(), convert_value(value)))


def _parse_name(name: str, value: Any) -> str:
    return check_value(name, str, value).strip().replace("-", "_")


def _parse_names(name: str, value: Any) -> list[str]:
    items = value if isinstance(value, list) else parsing.split_items(check_value(name, str, value))
    return [_parse_name(name, item) for item in items]


def _parse_path(name: str, value: Any) -> Path:
    """Returns an absolute path. A flag's is a `Path` already, and keeps any backslash."""
    if isinstance(value, bool | list | dict) or value == "":
        raise TypeError(f"{name} must be a directory's path, not {convert_value(value)!r}")
    path = value if isinstance(value, Path) else Path(str(value).replace("\\", "/"))
    if not isinstance(value, Path) and path.parts[:1] and path.parts[0].endswith(":"):
        raise ValueError(f"{name} is {value}, on a Windows drive that this system does not have")
    return path.expanduser().absolute()


def _parse_seeds(name: str, value: Any) -> Any:
    return parsing.parse_seeds(
        f"[{' '.join(map(str, value))}]" if isinstance(value, list) else str(value), name
    )


def _parse_time(name: str, value: Any) -> Any:
    text = "-".join(map(str, value)) if isinstance(value, list) else str(value)
    return parsing.parse_time_selection(text, name)


_COUNT_KEYS = "episodes steps eval_every eval_episodes window_size record_every width workers"
SWEEP_PARSERS: dict[str, Parser] = {
    **dict.fromkeys(_COUNT_KEYS.split(), parse_integer),
    **dict.fromkeys(["keep_states", "assume_same_code", "progress"], _parse_flag),
    **dict.fromkeys(["out", "tensorboard"], _parse_path),
    "seeds": _parse_seeds,
    "metrics": _parse_names,
    "checkpoint_seconds": lambda name, value: parse_seconds(name, str(value)),
    "engine": lambda name, value: _parse_name(name, value).lower(),
}
SCORE_PARSERS: dict[str, Parser] = {
    "metric": _parse_name,
    "at": _parse_time,
    "minimize": _parse_flag,
    "reference_scores": lambda name, value: convert_value(value),
}
SELECT_PARSERS = SCORE_PARSERS | {
    "stages": _parse_integers,
    "budgets": _parse_integers,
    "per_task": _parse_flag,
}
REPORT_PARSERS = SCORE_PARSERS | {"plots": _parse_path, "latex": _parse_flag}
