"""Formats settings for `print`."""

import textwrap
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

MAX_LINE_LENGTH = 88


def format_number(value: float) -> str:
    """Returns the shortest text that parses to `value`."""
    return str(value).removesuffix(".0")


def format_value(value: Any) -> str:
    if isinstance(value, np.ndarray | jax.Array) and not isinstance(value, jax.core.Tracer):
        formatter: Any = {"float_kind": "{:g}".format}
        return np.array2string(np.asarray(value), separator=", ", formatter=formatter, threshold=8)
    if isinstance(value, str):
        return repr(value)
    if callable(value) and hasattr(value, "__qualname__"):
        return value.__qualname__.removesuffix(".<locals>.schedule").rpartition(".")[2]
    return str(value)


def format_call(name: str, keywords: Mapping[str, Any]) -> str:
    """Formats a call on one line if it fits, and otherwise with one line per keyword."""
    items = [f"{key}={format_value(value)}" for key, value in keywords.items()]
    line = f"{name}({', '.join(items)})"
    if len(line) <= MAX_LINE_LENGTH and "\n" not in line:
        return line
    return f"{name}(\n" + textwrap.indent("".join(f"{item},\n" for item in items), "    ") + ")"
