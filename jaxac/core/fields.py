"""Field annotations, and the checks that they imply."""

import difflib
import functools
import math
import numbers
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from types import NoneType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import jax
import numpy as np

from jaxac.core.annotations import iterate_alternatives
from jaxac.core.printing import format_number

_MAX_INT32 = 2**31 - 1


@dataclass(frozen=True)
class Range:
    """The finite numbers that a field accepts, as in `Annotated[float, Range(0, 1)]`."""

    low: float = -math.inf
    high: float = math.inf
    exclude_low: bool = False

    def admits(self, value: Any) -> bool:
        above = value > self.low if self.exclude_low else value >= self.low
        return bool(np.all(np.isfinite(value) & above & (value <= self.high)))

    def __str__(self) -> str:
        left = "(" if self.exclude_low or self.low == -math.inf else "["
        right = ")" if self.high == math.inf else "]"
        return f"in {left}{format_number(self.low)}, {format_number(self.high)}{right}"


Finite = Annotated[float, Range()]
Fraction = Annotated[float, Range(0, 1)]
NonNegative = Annotated[float, Range(0)]
Positive = Annotated[float, Range(0, exclude_low=True)]
Count = Annotated[int, Range(1)]


@dataclass(frozen=True)
class Field:
    """The constraints that an annotation puts on a value."""

    kind: Any
    """The annotation's outermost type, or `Union` if it has several apart from None."""
    arguments: tuple[Any, ...]
    """The type's arguments. Those of a `Union` are a `Field` for each member."""
    limits: tuple[Range, ...] = ()
    optional: bool = False

    @classmethod
    def from_annotation(cls, annotation: Any) -> "Field":
        members, optional = [], False
        for member, metadata in iterate_alternatives(annotation):
            if member is None or member is NoneType:
                optional = True
            else:
                limits = tuple(x for x in metadata if isinstance(x, Range))
                members.append(cls(get_origin(member) or member, get_args(member), limits))
        field = members[0] if len(members) == 1 else cls(Union, tuple(members))
        return replace(field, optional=optional)

    @property
    def members(self) -> tuple["Field", ...]:
        """The alternatives of a union, or this field alone."""
        return self.arguments if self.kind is Union else (self,)

    @property
    def static(self) -> bool:
        """Whether the value is part of the compiled program, and not an input to it."""
        return all(x.kind in (int, bool, str, tuple, Literal, Callable) for x in self.members)

    def __str__(self) -> str:
        return self._describe(depth=3)

    def _describe(self, depth: int) -> str:
        """`depth` limits the nesting of tuples, which a recursive alias does not."""
        if self.kind is Union:
            text = ", or ".join(member._describe(depth) for member in self.members)
        elif self.kind is Literal:
            text = " or ".join(map(repr, self.arguments))
        elif self.kind is tuple and self.arguments and depth:
            items = [_get_field(x)._describe(depth - 1) for x in self.arguments if x is not ...]
            is_variadic = self.arguments[-1] is ...
            text = f"a tuple, each {items[0]}" if is_variadic else f"a tuple ({'; '.join(items)})"
        else:
            descriptions = {float: "a number", int: "a whole number", bool: "True or False"}
            descriptions[Callable] = "a function"  # type: ignore[index]
            text = descriptions.get(
                self.kind, f"of type {getattr(self.kind, '__name__', self.kind)}"
            )
        limits = " and ".join(map(str, self.limits))
        return f"{text} {limits}".rstrip() + ", or None" * self.optional

    def check_value(self, name: str, value: Any) -> Any:
        """Returns `value` as a built-in type, or raises an error that includes `name`."""
        if value is None and self.optional:
            return None
        if isinstance(value, jax.core.Tracer):
            if self.static:
                raise TypeError(f"{name} shapes the compiled program, so it cannot be traced")
            return value
        if self.kind is Union:
            return self._check_union_value(name, value)
        try:
            converted = self._convert_value(name, value)
            is_in_range = all(x.admits(np.asarray(converted, float)) for x in self.limits)
        except (TypeError, OverflowError):
            hint = f" (did you mean {value.__name__}()?)" if isinstance(value, type) else ""
            raise TypeError(f"{name} must be {self}, not {value!r}{hint}") from None
        if not is_in_range or (self.kind is Literal and converted not in self.arguments):
            raise ValueError(f"{name} must be {self}, not {converted!r}")
        # A count with no upper limit of its own still has to fit the programs' 32-bit counters.
        is_count = self.kind is int and {x.high for x in self.limits} == {math.inf}
        if is_count and converted > _MAX_INT32:
            raise ValueError(f"{name} must be at most {_MAX_INT32:,} (int32), not {converted:,}")
        return converted

    def _check_union_value(self, name: str, value: Any) -> Any:
        """Tries the member with the type of `value` first, so that `int | float` keeps 2.0."""
        error_type: type[Exception] = TypeError
        for member in sorted(self.members, key=lambda member: member.kind is not type(value)):
            try:
                return member.check_value(name, value)
            except TypeError:
                continue
            except ValueError:
                error_type = ValueError
        raise error_type(f"{name} must be {self}, not {value!r}")

    def _convert_value(self, name: str, value: Any) -> Any:
        if isinstance(value, np.generic | np.ndarray | jax.Array) and value.ndim == 0:
            # By way of its shortest decimal, so that float32's 0.001 is not 0.0010000000475.
            value = float(str(np.float32(value))) if value.dtype == np.float32 else value.item()
        if self.kind is float:
            array = np.asarray(value)
            if array.dtype.kind not in "iuf":
                raise TypeError
            return array.astype(float) if array.ndim else float(value)
        if self.kind is int:
            if isinstance(value, bool) or not isinstance(value, numbers.Real) or value % 1:
                raise TypeError
            return int(value)  # type: ignore[call-overload]
        if self.kind is tuple:
            return self._convert_tuple(name, value)
        # Arrays and other containers pass: only flags, names, functions and parts are checked.
        strict = self.static or hasattr(self.kind, "__dataclass_fields__")
        if strict and self.kind is not Literal and not isinstance(value, self.kind):
            raise TypeError
        return value

    def _convert_tuple(self, name: str, value: Any) -> tuple[Any, ...]:
        items, annotations = tuple(value), self.arguments or (Any, ...)
        if annotations[-1] is ...:
            annotations = annotations[:1] * len(items)
        if isinstance(value, str) or len(items) != len(annotations):
            raise TypeError
        return tuple(map(functools.partial(check_value, name), annotations, items))


def check_value(name: str, annotation: Any, value: Any) -> Any:
    """Checks an argument as a field with that annotation is checked, and returns it converted."""
    return _get_field(annotation).check_value(name, value)


_get_field = functools.cache(Field.from_annotation)


def suggest_name(name: str, known: Iterable[str]) -> str:
    """Returns a hint for an unknown `name`: the closest of `known`, or all of them."""
    by_lower = {candidate.lower(): candidate for candidate in known}
    if close := difflib.get_close_matches(name.lower(), by_lower, n=1):
        return f"did you mean {by_lower[close[0]]!r}?"
    return f"choose from {', '.join(by_lower.values())}" if by_lower else "it has none"
