"""A constructor's arguments as fields, so that a grid or `replace` can set them."""

import inspect
from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium.envs.registration import EnvSpec

from jaxac.core.fields import Field


class OptionField(Field):
    """Only the constructor checks its value, which is part of the compiled program."""

    @property
    def static(self) -> bool:
        return True

    def check_value(self, name: str, value: Any) -> Any:
        return value


def convert_option(value: Any, current: Any) -> Any:
    """Returns a number as a built-in type, and as a float if `current` is one."""
    value = value.item() if isinstance(value, np.number | np.bool_) else value
    return float(value) if type(value) is int and isinstance(current, float) else value


def get_option_values(spec: EnvSpec) -> dict[str, Any]:
    """Returns each argument that `spec` passes or that its constructor names, with its value."""
    defaults: dict[str, Any] = {}
    for parameter in _iterate_parameters(spec.entry_point):
        is_named = parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
        if is_named and parameter.default is not parameter.empty:
            defaults.setdefault(parameter.name, parameter.default)
    return defaults | spec.kwargs


def _iterate_parameters(factory: Any) -> Iterator[inspect.Parameter]:
    """A constructor with `**kwargs` is assumed to pass them to that of its base class."""
    classes = factory.__mro__[:-1] if isinstance(factory, type) else ()
    functions = [vars(cls)["__init__"] for cls in classes if "__init__" in vars(cls)]
    for function in functions or [factory]:
        try:
            parameters = inspect.signature(function).parameters.values()
        except ValueError:  # A compiled constructor may have no signature.
            return
        yield from parameters
        if not any(x.kind is x.VAR_KEYWORD for x in parameters):
            return
