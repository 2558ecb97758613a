"""Resolves `module:Class` to a user's own agent, environment or component."""

import functools
import importlib
import pkgutil
import sys
from pathlib import Path
from typing import Any

from jaxac.core.fields import suggest_name
from jaxac.envs.adapters import LIBRARIES

_PREFIXES = "preset", *LIBRARIES


def is_reference(name: str) -> bool:
    prefix, _, attribute = name.rpartition(":")
    is_name = all(part.isidentifier() for part in attribute.strip().split("."))
    return bool(prefix) and is_name and prefix.partition(":")[0].strip().lower() not in _PREFIXES


def import_reference(reference: str) -> Any:
    """Returns the object that `module:name` or `directory/module.py:name` refers to.

    The current directory, or the given one, precedes the installed packages.
    """
    module_name, _, attribute = (part.strip() for part in reference.rpartition(":"))
    path = Path(module_name.replace("\\", "/")).expanduser()
    module_name, directory = path.name.removesuffix(".py"), str(path.parent.resolve())
    sys.path[:] = [directory, *(entry for entry in sys.path if entry != directory)]
    try:
        module = importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        if not f"{module_name}.".startswith(f"{error.name}."):
            raise  # The module exists, and one of its imports does not.
        local_names = [x.name for x in pkgutil.iter_modules([directory, sys.path[-1]])]
        hint = suggest_name(module_name, [*_PREFIXES, *local_names])
        raise ModuleNotFoundError(
            f"no module {module_name!r} for {reference!r}, in the study's directory, the current "
            "directory or the installed packages" + f"; {hint}" * hint.endswith("?")
        ) from None
    try:
        return functools.reduce(getattr, attribute.split("."), module)
    except AttributeError:
        hint = suggest_name(attribute, [x for x in vars(module) if not x.startswith("_")])
        location = getattr(module, "__file__", None) or module_name
        raise ValueError(f"{location} does not define {attribute!r}; {hint}") from None
