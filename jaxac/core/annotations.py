"""Reduces a type annotation to its alternatives, through aliases and other wrappers."""

import sys
from collections.abc import Iterator, Mapping
from types import SimpleNamespace, UnionType
from typing import (
    Annotated,
    Any,
    Final,
    NewType,
    TypeAliasType,
    TypeVar,
    Union,
    get_args,
    get_origin,
    get_type_hints,
)


def iterate_alternatives(annotation: Any, *metadata: Any) -> Iterator[tuple[Any, tuple[Any, ...]]]:
    """Yields each member of a union, or the only type, with its `Annotated` metadata."""
    origin, arguments = get_origin(annotation) or annotation, get_args(annotation)
    if origin is Union or origin is UnionType or (origin is Final and arguments):
        for member in arguments:
            yield from iterate_alternatives(member, *metadata)
    elif origin is Annotated:
        yield from iterate_alternatives(*arguments, *metadata)
    elif isinstance(origin, NewType):
        yield from iterate_alternatives(origin.__supertype__, *metadata)
    elif isinstance(origin, TypeAliasType):
        bindings = dict(zip(origin.__type_params__, arguments, strict=False))
        yield from iterate_alternatives(_substitute(_evaluate_alias(origin), bindings), *metadata)
    else:
        yield annotation, metadata


def _evaluate_alias(alias: TypeAliasType) -> Any:
    """Returns the value of `alias`, with its strings evaluated in the module that defines it."""
    namespace = getattr(sys.modules.get(alias.__module__ or ""), "__dict__", {})
    holder = SimpleNamespace(__annotations__={"value": alias.__value__})
    return get_type_hints(holder, namespace, include_extras=True)["value"]


def _substitute(annotation: Any, bindings: Mapping[Any, Any]) -> Any:
    if isinstance(annotation, TypeVar):
        return bindings.get(annotation, Any)
    if bindings and (parameters := getattr(annotation, "__parameters__", ())):
        return annotation[tuple(bindings.get(parameter, Any) for parameter in parameters)]
    return annotation
