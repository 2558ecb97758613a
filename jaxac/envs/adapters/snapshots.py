"""Records the arguments of `make` as they are at the call, since simulators are built later."""

import copy
import dis
import enum
import functools
import hashlib
import inspect
import numbers
import pathlib
import pickle
import types
from typing import Any

import numpy as np

from jaxac.core.fingerprints import is_library_code

_CONSTANT_TYPES = (
    *(types.NoneType, numbers.Number, str, bytes, range, enum.Enum, pathlib.PurePath),
    *(type, types.ModuleType, types.FunctionType, np.generic, np.dtype, np.ufunc),
)


def copy_options(options: dict[str, Any]) -> dict[str, Any]:
    """Returns deep copies. Callables are shared, and so are resources such as open files."""
    return {name: _copy_value(value) for name, value in options.items()}


def _copy_value(value: Any) -> Any:
    if callable(value):
        return value
    if type(value) is dict:
        return copy_options(value)
    try:
        return copy.deepcopy(value)
    except Exception:  # The type of the error depends on the resource.
        return value


def is_shared_state(value: Any) -> bool:
    """Returns whether `copy_options` shares a mutable part of `value`, as it does `log.append`."""
    if isinstance(value, dict | list | tuple):
        return any(map(is_shared_state, value.values() if isinstance(value, dict) else value))
    return _copy_value(value) is value and not _is_constant(value, set())


def _is_constant(value: Any, visited_ids: set[int]) -> bool:
    """A function is constant if it assigns no outer variable, and reads only constants."""
    if id(value) in visited_ids:
        return True
    visited_ids.add(id(value))
    if isinstance(value, tuple | frozenset):
        parts: Any = value
    elif isinstance(value, functools.partial):
        parts = [value.func, *value.args, *value.keywords.values()]
    elif inspect.isfunction(value) and not is_library_code(value):
        for instruction in dis.get_instructions(value):
            is_nonlocal = instruction.argval in value.__code__.co_freevars
            if instruction.opname == ("STORE_DEREF" if is_nonlocal else "STORE_GLOBAL"):
                return False
        variables = inspect.getclosurevars(value)
        parts = [*variables.nonlocals.values(), *variables.globals.values()]
        parts += value.__defaults__ or ()
    elif inspect.isbuiltin(value):
        parts = [value.__self__]
    else:
        return isinstance(value, _CONSTANT_TYPES)
    return all(_is_constant(part, visited_ids) for part in parts)


def bind_variables(factory: Any) -> Any:
    """Returns a lambda with its variables bound to their current values, or a copy of a partial.

    Otherwise all the lambdas from one loop would read the last value of the loop variable.
    """
    if isinstance(factory, functools.partial):
        arguments = map(_copy_value, factory.args)
        return functools.partial(factory.func, *arguments, **copy_options(factory.keywords))
    if not inspect.isfunction(factory) or factory.__name__ != "<lambda>":
        return factory
    cells = tuple(types.CellType(cell.cell_contents) for cell in factory.__closure__ or ())
    bound = types.FunctionType(
        factory.__code__, dict(factory.__globals__), None, factory.__defaults__, cells
    )
    bound.__kwdefaults__ = factory.__kwdefaults__
    return bound


def compute_digest(value: Any) -> bytes:
    """Returns a key within this process: data is hashed by content, and callables by identity."""

    class Hasher(pickle.Pickler):
        def persistent_id(self, item: Any) -> Any:
            return id(item) if callable(item) and not isinstance(item, functools.partial) else None

    digest = hashlib.sha256()
    hasher = Hasher(types.SimpleNamespace(write=digest.update))
    hasher.fast = True  # Its memo would distinguish equal objects from identical ones.
    try:
        hasher.dump(value)
    except Exception:  # `value` holds a resource or a cycle, so it equals only itself.
        return str(id(value)).encode()
    return digest.digest()
