"""Settings as the numbers and text that a netCDF file can hold."""

import functools
import hashlib
import inspect
import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from numbers import Number
from typing import Any

import jax
import numpy as np
import optax

from jaxac.core import Struct
from jaxac.core.fingerprints import ContentHasher, is_library_code, remove_addresses
from jaxac.core.struct import iterate_fields
from jaxac.fitting import OPTIMIZERS

HASH_SUFFIX = r" #[0-9a-f]{8}$"


def make_label(value: Any) -> float | int | str:
    """Returns a number as it is, and anything else as text that identifies it."""
    if isinstance(value, int | float | str) and not isinstance(value, bool):
        return value
    if isinstance(value, Struct):
        fields = (f"{name}={make_label(getattr(value, name))}" for name in value.field_specs)
        return f"{type(value).__name__}({', '.join(fields)})"
    if isinstance(value, np.ndarray | jax.Array):
        if value.size <= 16:
            return str(value.tolist())
        return f"array{value.shape} {hashlib.sha256(value.tobytes()).hexdigest()[:16]}"
    if isinstance(value, functools.partial):
        arguments = [
            *map(make_label, value.args),
            *(f"{k}={make_label(v)}" for k, v in value.keywords.items()),
        ]
        return f"{make_label(value.func)}({', '.join(map(str, arguments))})"
    if hasattr(value, "__qualname__"):
        return str(value.__qualname__) + _format_closure(value)
    has_repr = type(value).__repr__ is not object.__repr__
    text = remove_addresses(repr(value)) if has_repr else f"<{type(value).__qualname__}>"
    # The repr of an array or of a user's pytree may round or omit its numbers.
    items = jax.tree.leaves(value, is_leaf=lambda x: type(x) not in (tuple, list, dict))
    hidden = jax.tree.leaves([x for x in items if not isinstance(x, Number)])
    numbers = [x for x in hidden if isinstance(x, Number | np.ndarray | jax.Array)]
    return text + (f"{{{ContentHasher().hash_value(numbers)[:16]}}}" if numbers else "")


def _format_closure(function: Any, depth: int = 3) -> str:
    """Formats the values in a closure, which are all that distinguishes two optax schedules."""

    def format_item(value: Any) -> str:
        if isinstance(value, list | tuple | dict):
            items = value.items() if isinstance(value, dict) else value
            return f"[{', '.join(map(format_item, items))}]"
        if inspect.isfunction(value):
            return value.__qualname__ + _format_closure(value, depth - 1)
        is_data = value is None or isinstance(value, Number | str | np.ndarray | jax.Array)
        return str(make_label(value)) if is_data else "_"

    captured = inspect.getclosurevars(function).nonlocals if inspect.isfunction(function) else {}
    return (
        f"{{{', '.join(f'{k}={format_item(v)}' for k, v in captured.items())}}}"
        if captured and depth
        else ""
    )


def make_coordinate(values: Sequence[Any]) -> np.ndarray:
    """Returns the labels of an axis: numbers or booleans if all are, and otherwise text.

    A hash follows a label that does not identify the functions in its value.
    """
    if all(isinstance(value, int | float) for value in values):
        return np.array(values)
    labels = [str(make_label(value)) for value in values]
    hashes_by_label, hashes, is_ambiguous = defaultdict(set), [], []
    for label, value in zip(labels, values, strict=True):
        hasher, functions = ContentHasher(), _list_functions(value)
        hashes.append(hasher.hash_value(functions)[:8])
        hashes_by_label[label].add(hashes[-1])
        is_anonymous = hasher.has_user_code and re.search("<(?!locals>)", label)
        is_ambiguous.append(is_anonymous or any(map(_has_library_name, functions)))
    labels = [
        f"{label} #{content_hash}" if needs_hash or len(hashes_by_label[label]) > 1 else label
        for label, content_hash, needs_hash in zip(labels, hashes, is_ambiguous, strict=True)
    ]
    return np.array(labels, object)


def _list_functions(value: Any) -> list[Any]:
    """Returns the classes and functions in a value, which its label only names."""
    if isinstance(value, Struct):
        return [type(value), *_list_functions(tuple(getattr(value, k) for k in value.field_specs))]
    if isinstance(value, functools.partial):
        return [value, value.func]
    if isinstance(value, tuple):
        return [function for item in value for function in _list_functions(item)]
    return [value] if callable(value) else []


def _has_library_name(function: Any) -> bool:
    """Whether a user's function would be taken for the one that `analysis.best` finds by name."""
    if not inspect.isfunction(function) or is_library_code(function):
        return False
    return function.__qualname__ in {*OPTIMIZERS, *dir(optax), *dir(jax.nn)}


def make_attributes(struct: Struct, prefix: str, swept: Collection[str]) -> dict[str, Any]:
    """Returns each field under its dotted path, apart from those at or under a swept path."""
    attributes: dict[str, Any] = {prefix: type(struct).__name__}
    for path, _, value in iterate_fields(struct):
        if not any(f"{path}.".startswith(f"{axis}.") for axis in swept):
            text = type(value).__name__ if isinstance(value, Struct) else make_label(value)
            attributes[f"{prefix}.{path}"] = text
    return attributes
