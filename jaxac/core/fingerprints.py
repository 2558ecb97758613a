"""Hashes that identify code and data by content. They are the same in every process."""

import dataclasses
import dis
import functools
import hashlib
import inspect
import io
import os
import random
import re
import sys
import types
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal

_MODEL_SUFFIXES = ".xml", ".mjcf", ".urdf", ".sdf"
"""A path with one of these suffixes is a simulator's model, so its file is hashed too."""
_STATEFUL_TYPES = np.random.Generator, np.random.RandomState, random.Random, io.IOBase
"""These differ in every process, so only their type is hashed."""
_CLASS_METADATA = {"__doc__", "__firstlineno__", "__annotate_func__", "__annotations_cache__"}


def compute_fingerprint(function: Callable[..., Any], *args: Any) -> str:
    """Returns a hash of the computation that `function` traces to, its constants included.

    It depends on the shapes and dtypes of `args`, and on the version of JAX.

    >>> double, add = (lambda x: 2 * x), (lambda x: 2 + x)
    >>> compute_fingerprint(double, 1.0) == compute_fingerprint(lambda y: 2 * y, 5.0)
    True
    >>> compute_fingerprint(double, 1.0) == compute_fingerprint(add, 1.0)
    False
    """
    # The partial is a new object, so that JAX does not return an earlier trace.
    return ContentHasher().hash_value(jax.make_jaxpr(functools.partial(function))(*args))


def remove_addresses(text: str) -> str:
    return re.sub(r" at 0x[0-9a-fA-F]+", "", text)


def is_library_code(definition: Any) -> bool:
    """Whether a module, a class or a function is part of Python, jaxac or an installed package."""
    return _is_known_by_name(definition) or bool(
        {"site-packages", "dist-packages"} & {*_get_source_path(definition).parts}
    )


class ContentHasher:
    """Hashes Python objects and jaxprs.

    A user's function is its bytecode, its defaults, its closure and the globals that it reads, so
    comments and docstrings have no effect. An installed package's is its name and its source file.
    """

    def __init__(self) -> None:
        self.has_user_code = False
        self._visited: dict[int, tuple[Any, str]] = {}

    def hash_value(self, value: Any) -> str:
        if id(value) not in self._visited:
            self._visited[id(value)] = value, "cycle"  # The reference keeps the ID unique.
            digest = hashlib.sha256()
            for part in self._list_parts(value):
                digest.update(part if type(part) is bytes else self.hash_value(part).encode())
            self._visited[id(value)] = value, digest.hexdigest()[:32]
        return self._visited[id(value)][1]

    def _list_parts(self, value: Any) -> Iterator[Any]:
        """Yields bytes, and the objects that `value` consists of."""
        yield type(value).__name__.encode()
        if value is None or type(value) in (bool, int, float, complex, str, bytes, range):
            yield repr(value).encode()
            if type(value) is str and value.endswith(_MODEL_SUFFIXES) and os.path.isfile(value):
                yield Path(value).read_bytes()
        elif isinstance(value, os.PathLike):
            yield os.fspath(value)
        elif isinstance(value, jax.Array | np.ndarray | np.generic):
            is_key = jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key)
            array = np.asarray(jax.random.key_data(value) if is_key else value)  # type: ignore[arg-type]
            yield f"{value.dtype}{value.shape}".encode()
            yield array.tolist() if array.dtype == object else array.tobytes()
        elif type(value) in (list, tuple):
            yield from (self.hash_value(item).encode() for item in value)
        elif type(value) in (set, frozenset):
            yield from sorted(self.hash_value(item).encode() for item in value)
        elif type(value) in (dict, types.MappingProxyType):
            yield from value.items()
        elif isinstance(value, Jaxpr | ClosedJaxpr):
            yield from _list_jaxpr_parts(value)
        elif isinstance(value, types.CodeType):
            yield from _list_code_parts(value)
        elif isinstance(value, type | types.FunctionType | types.ModuleType):
            yield from self._list_definition_parts(value)
        else:
            yield from _list_instance_parts(value)

    def _list_definition_parts(self, definition: Any) -> Iterator[Any]:
        is_library = is_library_code(definition)
        self.has_user_code |= not is_library
        if is_library or inspect.ismodule(definition):
            yield _get_module_name(definition), getattr(definition, "__qualname__", None)
        path = _get_source_path(definition)
        if (is_library or path.suffix in (".so", ".pyd")) and not _is_known_by_name(definition):
            yield _hash_file(path)
        if inspect.isfunction(definition):
            yield definition.__defaults__, definition.__kwdefaults__
            for cell in definition.__closure__ or ():
                yield [cell.cell_contents] if cell != types.CellType() else []
            if not is_library:
                yield definition.__code__
                yield _read_globals(definition)
        elif inspect.isclass(definition) and not is_library:
            yield definition.__bases__
            yield {k: x for k, x in vars(definition).items() if _defines_behavior(k, x)}


def _list_jaxpr_parts(traced: Any) -> Iterator[Any]:
    jaxpr, numbers = getattr(traced, "jaxpr", traced), dict[Any, int]()
    describe_type = functools.cache(lambda aval: aval.str_short())

    def encode_atom(atom: Any) -> bytes:
        is_literal = isinstance(atom, Literal)
        number = "" if is_literal else numbers.setdefault(atom, len(numbers))
        content = np.asarray(atom.val).tobytes() if is_literal else b""
        return f"{describe_type(atom.aval)}{number};".encode() + content

    yield list(getattr(traced, "consts", ()))
    yield from map(encode_atom, [*jaxpr.constvars, *jaxpr.invars])
    for equation in jaxpr.eqns:
        if not equation.primitive.name.startswith("debug_"):
            yield equation.primitive.name.encode()
            yield from map(encode_atom, [*equation.invars, *equation.outvars])
            for name, parameter in sorted(equation.params.items()):
                yield from _list_parameter_parts(name, parameter)
    yield from map(encode_atom, jaxpr.outvars)


def _list_parameter_parts(name: str, value: Any) -> Iterator[Any]:
    """Names and derivative rules are omitted: a derivative that is used is in the jaxpr itself."""
    if name == "callback" or isinstance(value, Jaxpr | ClosedJaxpr | np.ndarray):
        yield value
    elif isinstance(value, tuple) and any(isinstance(x, Jaxpr | ClosedJaxpr) for x in value):
        yield from value
    elif name != "name" and not callable(value) and not hasattr(value, "call_wrapped"):
        yield remove_addresses(repr(value)).encode()


def _list_code_parts(code: types.CodeType) -> Iterator[Any]:
    yield code.co_argcount, code.co_kwonlyargcount, code.co_exceptiontable
    for instruction in dis.get_instructions(code):
        # A constant by its value, since a docstring shifts the indices.
        yield instruction.opname, instruction.argval


def _list_instance_parts(value: Any) -> Iterator[Any]:
    yield type(value)
    if isinstance(value, _STATEFUL_TYPES):
        return
    if isinstance(value, types.MethodType):
        yield value.__func__, value.__self__
    elif isinstance(value, property):
        yield value.fget, value.fset
    elif isinstance(value, functools.cached_property):
        yield value.func
    elif isinstance(value, staticmethod | classmethod):
        yield value.__func__
    elif callable(value) and "__wrapped__" in getattr(value, "__dict__", ()):  # As from `jax.jit`.
        yield value.__wrapped__
    elif dataclasses.is_dataclass(value):
        yield [getattr(value, field.name, None) for field in dataclasses.fields(value)]
    else:
        try:
            reduced = value.__reduce_ex__(4)
        except Exception:  # A lock, a socket or a native handle has no content.
            return
        yield [list(x) if isinstance(x, Iterator) else x for x in reduced]


def _read_globals(function: types.FunctionType) -> dict[str, Any]:
    """Returns the globals that a function names, and those of the user's modules among them."""
    codes = [function.__code__]
    for code in codes:
        codes += filter(inspect.iscode, code.co_consts)
    instructions = [x for code in codes for x in dis.get_instructions(code)]
    global_names = [x.argval for x in instructions if x.opname in ("LOAD_GLOBAL", "LOAD_NAME")]
    attribute_names = [x.argval for x in instructions if x.opname == "LOAD_ATTR"]
    namespaces: list[tuple[str, Mapping[str, Any]]] = [("", function.__globals__)]
    values = {}
    for prefix, namespace in namespaces:
        for name in filter(namespace.__contains__, attribute_names if prefix else global_names):
            values[prefix + name] = value = namespace[name]
            is_user_module = inspect.ismodule(value) and not is_library_code(value)
            if is_user_module and all(vars(value) is not x for _, x in namespaces):
                namespaces.append((f"{prefix}{name}.", vars(value)))
    return values


def _defines_behavior(name: str, member: Any) -> bool:
    """Whether a member of a class is a method or a constant, and not the interpreter's record."""
    is_method = inspect.isfunction(member) or isinstance(member, staticmethod | classmethod)
    return name not in _CLASS_METADATA and (is_method or not name.startswith(("__", "_abc_")))


def _get_module_name(definition: Any) -> str:
    if inspect.isfunction(definition):  # `functools.wraps` overwrites `__module__`.
        return str(definition.__globals__.get("__name__"))
    return str(definition.__name__ if inspect.ismodule(definition) else definition.__module__)


def _get_source_path(definition: Any) -> Path:
    return Path(getattr(sys.modules.get(_get_module_name(definition)), "__file__", None) or "")


def _is_known_by_name(definition: Any) -> bool:
    package = _get_module_name(definition).partition(".")[0]
    return package == "jaxac" or package in sys.stdlib_module_names


@functools.cache
def _hash_file(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()
