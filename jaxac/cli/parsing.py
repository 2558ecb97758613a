"""Parses command-line arguments into grids, seeds and times."""

import ast
import contextlib
import re
from collections.abc import Iterable
from typing import Any, Literal

import jax

from jaxac.cli import imports, registry
from jaxac.cli.numbers import parse_count, parse_number
from jaxac.core import Struct

MAX_LISTED_SEEDS = 10**7
_LITERALS = {"true": True, "false": False, "none": None, "null": None}
FLAGS = {"yes": True, "on": True, "1": True, "no": False, "off": False, "0": False}
_RANGE_PATTERN = re.compile(r"([\d.,_ekm]*?)\s*(?:[-–:]|\.\.)\s*([\d.,_ekm]*)", re.IGNORECASE)


def parse_grid(options: Iterable[str]) -> dict[str, list[Any]]:
    # Joining the arguments first allows spaces, as in `actor_lr = 0.1, 0.2`.
    unparsed, *tokens = re.split(r"(?:^|[\s,])([A-Za-z_][\w.-]*)\s*=", " ".join(options))
    if unparsed:
        raise ValueError(f"each option must be NAME=VALUE or NAME=VALUE,VALUE; got {unparsed!r}")
    axes: dict[str, list[Any]] = {}
    for name, text in zip(tokens[::2], tokens[1::2], strict=True):
        if (key := normalize_path(name)) in axes:
            raise ValueError(
                f"option {key} is given twice, the second time as {text.strip()!r}; list its "
                "values once, separated by commas"
            )
        axes[key] = _parse_axis(key.rpartition(".")[2], text.strip())
    return axes


def normalize_path(path: str) -> str:
    """Returns a dotted path in the spelling of the built-in fields, where it names them."""
    fields = registry.find_fields()
    return ".".join(registry.match_name(x, fields) or x.replace("-", "_") for x in path.split("."))


def _parse_axis(name: str, text: str) -> list[Any]:
    if name.endswith("hidden"):
        items = split_items(text.translate(str.maketrans("[]", "()")))
        return [_parse_layer_sizes(name, item) for item in items]
    _check_commas(name, text)
    items = split_items(text.removeprefix("[").removesuffix("]"))
    return [parse_item(name, item) for item in items]


def parse_item(name: str, text: str) -> Any:
    """Parses one value of the field `name`, by the types that the built-in classes give it."""
    if imports.is_reference(text):
        value = imports.import_reference(text)
        return value() if isinstance(value, type) and issubclass(value, Struct) else value
    if name.endswith("hidden"):
        return _parse_layer_sizes(name, text)
    if name.endswith("_network") and text.lower() not in _LITERALS:
        return registry.create_component(text, "networks")
    if module := {"policy": "policies", "features": "features"}.get(name):
        return registry.create_component(text, module)
    if name == "optimizer":
        return registry.get_optimizer(text)
    fields = registry.find_fields().get(name, [])
    choices = [str(x) for field in fields if field.kind is Literal for x in field.arguments]
    if choice := registry.match_name(text, choices + dir(jax.nn) * (name == "activation")):
        return choice
    kinds = {field.kind for field in fields}
    if kinds == {int} and text[0].isdigit():
        return parse_count(name, text)
    return FLAGS[text.lower()] if kinds == {bool} and text.lower() in FLAGS else parse_value(text)


def _parse_layer_sizes(name: str, text: str) -> tuple[int, ...] | None:
    """Parses 64x64 or (64,64). A bare integer is rejected, because 64,64 denotes two settings."""
    if text.lower() == "none":
        return None
    if text.isdigit():
        raise ValueError(
            f"{name}={text} is ambiguous; write layer sizes as 64x64, or as '({text})' for one "
            "layer"
        )
    sizes = re.split(r"[-x×*,\s]+(?<!^-)", text.lower().removeprefix("(").removesuffix(")"))
    return tuple(parse_count(f"each layer size of {name}", size) for size in sizes if size)


def parse_value(text: str) -> Any:
    if text.lower() in _LITERALS:
        return _LITERALS[text.lower()]
    if (number := parse_number(text)) is not None:
        return number
    with contextlib.suppress(ValueError, SyntaxError, TypeError):
        return ast.literal_eval(text) if text[0] in "(['\"" else float(text)
    return text


def parse_seeds(text: str, name: str = "--seeds") -> int | list[int]:
    """Returns a count, or a list if `text` has a separator, a range or brackets."""
    _check_commas(name, text := text.strip())
    if re.fullmatch(r"[1-9],\d00", text):
        raise ValueError(
            f"{name} {text} is ambiguous; write {text.replace(',', '')} for a count, or "
            f"'[{text}]' for two seeds"
        )
    joined = re.sub(r"\s*([-–:]|\.\.)\s*", r"\1", text.strip("[]()"))
    items = [item for item in re.split(r"[,;\s]+", joined) if item]
    if items == [text] and not _RANGE_PATTERN.fullmatch(text):
        return parse_count(name, text)
    seeds: list[int] = []
    for item in items:
        first, last = _parse_range(name, item) or [parse_count(name, item)] * 2
        if first is None or last is None or len(seeds) + last - first >= MAX_LISTED_SEEDS:
            raise ValueError(
                f"{name} must list seeds and ranges such as 100-129, from 0 up and at most "
                f"{MAX_LISTED_SEEDS:,} in all; got {item!r}"
            )
        seeds += range(first, last + 1)
    return seeds


def parse_time_selection(text: str | None, name: str = "--at") -> int | slice | None:
    if text is None or text.lower() in ("last", "final", "end"):
        return None
    first, last = ends = _parse_range(name, text.strip()) or (None, None)
    if first is None and last is not None:
        raise ValueError(
            f"{name} must be a positive number, or a range such as 91-100; got {text!r}"
        )
    return parse_count(name, text) if first is None else slice(*ends)


def _parse_range(name: str, text: str) -> tuple[int | None, int | None] | None:
    """Returns the ends of an inclusive range, with None for an omitted one."""
    if not (match := _RANGE_PATTERN.fullmatch(text)):
        return None
    first, last = (parse_count(name, end) if end else None for end in match.groups())
    if first is not None and last is not None and first > last:
        raise ValueError(f"{name} has the descending range {text}; write {last}-{first}")
    return first, last


def _check_commas(name: str, text: str) -> None:
    """A list item with a leading zero shows that its comma is meant as part of a number."""
    if match := re.search(r"[\d.]+(?:[, ]0\d+)+\b(?!\.)", text):
        raise ValueError(
            f"{name} has {match[0]!r}, which would be several values; write a number without "
            "separators and with a decimal point, as in 10000, 10k or 0.001"
        )


def split_items(text: str) -> list[str]:
    """Splits `text` at the commas that are outside parentheses."""
    return [item.strip() for item in re.split(r",(?![^(]*\))", text) if item.strip()]
