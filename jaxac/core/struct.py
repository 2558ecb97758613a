"""Frozen dataclasses that are pytrees, and that check their values."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, Self, dataclass_transform, get_type_hints

import jax

from jaxac.core import printing
from jaxac.core.fields import Field, suggest_name


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class _StaticFunction:
    """A function in a field that is otherwise a leaf."""

    function: Callable[..., Any]


@dataclass_transform(frozen_default=True, kw_only_default=True)
class Struct:
    """The base of agents, their parts and environments.

    A subclass is a frozen dataclass and a pytree. Fields annotated as `int`, `bool`, `str`,
    `Literal`, `tuple`, `Callable` or a union of these are static; the others are leaves, so that
    one compiled program serves all their values. The constructor checks concrete values against
    the annotations, through any aliases. Tracers pass unchecked, and unflattening checks nothing.

    >>> from jaxac.core import Count, Positive
    >>> class Spring(Struct):
    ...     stiffness: Positive = 1.0
    ...     substeps: Count = 4
    >>> jax.tree.leaves(Spring(stiffness=3))
    [3.0]
    >>> Spring(stiffness=-1)
    Traceback (most recent call last):
    ValueError: Spring's stiffness must be a number in (0, inf), not -1.0
    """

    field_specs: ClassVar[dict[str, Field]]

    def __init_subclass__(cls) -> None:
        if "__init__" in vars(cls):
            raise TypeError(
                f"{cls.__name__} is frozen, so it cannot have an __init__; "
                "declare each option as an annotated field, such as `mass: float = 1.0`"
            )
        inherited = getattr(cls, "field_specs", {})
        for name in inherited.keys() & vars(cls).keys() - cls.__annotations__.keys():
            # A new default without an annotation, which dataclasses would silently ignore.
            cls.__annotations__[name] = get_type_hints(cls, include_extras=True)[name]
        dataclasses.dataclass(frozen=True, kw_only=True)(cls)
        # IPython would take the new `__repr__` over an inherited `_repr_pretty_`.
        cls._repr_pretty_ = Struct._repr_pretty_  # type: ignore[method-assign]
        hints = get_type_hints(cls, include_extras=True)
        names = [field.name for field in dataclasses.fields(cls)]  # type: ignore[arg-type]
        cls.field_specs = {name: Field.from_annotation(hints[name]) for name in names}
        static = [name for name in names if cls.field_specs[name].static]
        leaves = [name for name in names if name not in static]
        keys = [jax.tree_util.GetAttrKey(name) for name in leaves]

        # Those that hold a number or a function, such as a learning rate or its schedule.
        mixed = [k for k in leaves if any(x.kind is Callable for x in cls.field_specs[k].members)]

        def flatten(self: Struct) -> tuple[list[Any], tuple[Any, ...]]:
            values = vars(self)
            if functions := {k: _StaticFunction(values[k]) for k in mixed if callable(values[k])}:
                values = values | functions
            return [values[name] for name in leaves], tuple([values[name] for name in static])

        def flatten_with_keys(self: Struct) -> tuple[list[Any], tuple[Any, ...]]:
            children, constants = flatten(self)
            return list(zip(keys, children, strict=True)), constants

        def unflatten(constants: tuple[Any, ...], children: Any) -> Struct:
            self = object.__new__(cls)
            vars(self).update(zip(static + leaves, (*constants, *children), strict=True))
            for name in mixed:
                if isinstance(value := vars(self)[name], _StaticFunction):
                    vars(self)[name] = value.function
            return self

        jax.tree_util.register_pytree_with_keys(cls, flatten_with_keys, unflatten, flatten)

    def __new__(cls, *args: Any, **values: Any) -> Self:
        if args:
            raise TypeError(f"{cls.__name__} takes keywords only: {', '.join(cls.field_specs)}")
        for name in values.keys() - cls.field_specs.keys():
            hint = suggest_name(name, cls.field_specs)
            for owner in cls.field_specs:
                part = getattr(cls, owner, None)
                if isinstance(part, Struct) and name in part.field_specs:
                    hint = f"write {owner}={type(part).__name__}({name}=...)"
            raise TypeError(f"{cls.__name__} has no option {name!r}; {hint}")
        return super().__new__(cls)

    def __post_init__(self) -> None:
        values = vars(self)
        for name, field in self.field_specs.items():
            values[name] = field.check_value(f"{type(self).__name__}'s {name}", values[name])

    def __str__(self) -> str:
        """Leaves out the options that are unset, as they are by default."""
        values = {name: getattr(self, name) for name in self.field_specs}
        unset = [k for k, v in values.items() if v is None is getattr(type(self), k, 0)]
        shown = {name: value for name, value in values.items() if name not in unset}
        return printing.format_call(type(self).__name__, shown)

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))

    def replace(self, **changes: Any) -> Self:
        """Returns a checked copy with some fields changed.

        As in a grid, a component's field is named by any unique suffix of its dotted path.

        >>> from jaxac import agents
        >>> agents.STAC().replace(std=0.25).policy.std
        0.25
        """
        if labels := {key: x for key, x in changes.items() if isinstance(key, GridKey)}:
            others = {name: x for name, x in changes.items() if name not in labels}
            return next(iter(labels)).apply_setting(self, labels).replace(**others)
        fields = {name: changes.pop(name) for name in self.field_specs if name in changes}
        # Components come first, so that the other names reach the new components' fields.
        for name in sorted(changes, key=lambda name: not isinstance(changes[name], Struct)):
            values = {field: getattr(self, field) for field in self.field_specs} | fields
            owner, _, rest = _resolve_path(type(self).__name__, values, name).partition(".")
            fields[owner] = values[owner].replace(**{rest: changes[name]})
        return dataclasses.replace(self, **fields)  # type: ignore[type-var]


class GridKey(str):
    """A key of a sweep's setting, whose value may be a label, or belong to another struct."""

    def apply_setting[T: Struct](self, struct: T, setting: dict[Any, Any]) -> T:
        """Returns `struct` with its part of `setting`, which includes this key."""
        raise NotImplementedError


def _resolve_path(class_name: str, values: dict[str, Any], name: str) -> str:
    """Returns the path that ends in `name`, among the fields of the components in `values`."""
    paths = [
        path
        for owner, value in values.items()
        if isinstance(value, Struct)
        for path, _, _ in iterate_fields(value, f"{owner}.")
    ]
    matches = [name] if name in paths else [path for path in paths if path.endswith(f".{name}")]
    if len(matches) > 1:
        raise TypeError(
            f"{class_name}'s option {name!r} is ambiguous; write {' or '.join(matches)}"
        )
    if not matches:
        names = paths if "." in name else [*values, *(path.rpartition(".")[2] for path in paths)]
        raise TypeError(f"{class_name} has no option {name!r}; {suggest_name(name, names)}")
    return matches[0]


def iterate_fields(struct: Struct, prefix: str = "") -> Iterator[tuple[str, Field, Any]]:
    """Yields the dotted path, the spec and the value of each field, those of parts included."""
    for name, field in struct.field_specs.items():
        value = getattr(struct, name)
        yield prefix + name, field, value
        if isinstance(value, Struct):
            yield from iterate_fields(value, f"{prefix}{name}.")
