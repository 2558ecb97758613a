"""The built-in classes, presets and fields, by their command-line names."""

import functools
import re
import unicodedata
from collections.abc import Iterable
from typing import Any

import jaxac
from jaxac.core import Struct
from jaxac.core.fields import Field, suggest_name

MODULES = "agents", "envs", "policies", "features"
COMPONENT_MODULES = "policies", "features", "networks"


def match_name(text: str, names: Iterable[str]) -> str | None:
    """Returns the one of `names` that is `text`, ignoring case, hyphens and underscores."""

    def normalize(name: str) -> str:
        name = unicodedata.normalize("NFKC", name)
        return re.sub(r"[-_\s]", "", name).lower().replace("+", "plus")

    matches = [name for name in names if normalize(name) == normalize(text)]
    return text if text in matches else next(iter(matches), None)


def find_classes(*modules: str) -> dict[str, type[Struct]]:
    """Returns the concrete classes of the given jaxac `modules`, keyed by command-line name."""
    classes_by_name = {}
    for module in (getattr(jaxac, name) for name in modules):
        for name in module.__all__:
            cls = getattr(module, name)
            if isinstance(cls, type) and issubclass(cls, Struct) and Struct not in cls.__bases__:
                classes_by_name[re.sub("(?<=[a-z])(?=[A-Z])|(?=Plus)", "-", name).lower()] = cls
    return classes_by_name


@functools.cache
def find_fields() -> dict[str, list[Field]]:
    """Returns, for each field name, every type that a built-in class accepts for it."""
    fields: dict[str, list[Field]] = {}
    for cls in find_classes(*MODULES).values():
        for name, field in cls.field_specs.items():
            fields.setdefault(name, []).extend(field.members)
    return fields


def is_integer_field(path: str) -> bool:
    return {field.kind for field in find_fields().get(path.rpartition(".")[2], [])} == {int}


def is_component_field(name: str) -> bool:
    return any(hasattr(field.kind, "field_specs") for field in find_fields().get(name, []))


def create_component(name: str, *modules: str) -> Any:
    """Returns a default instance of the class `name`, or an environment of another library."""
    if ":" in name and "envs" in modules:
        return jaxac.envs.make(name)
    return find_class(name, *modules)()


def find_class(name: str, *modules: str) -> type[Struct]:
    classes = find_classes(*modules)
    if match := match_name(name.removesuffix("()"), classes):
        return classes[match]
    hint = suggest_name(name, classes)
    if "envs" in modules and re.search(r"-v\d+$", name):
        hint = f"for the Gymnasium environment, write gymnasium:{name}"
    raise ValueError(f"unknown name {name!r} in {' or '.join(modules)}; {hint}")


def create_agent(name: str) -> Any:
    kind, _, preset = name.partition(":")
    if kind.lower() != "preset":
        return create_component(name, "agents")
    presets = {x.replace("_", "-").lower(): x for x in jaxac.presets.__all__}
    if not (match := match_name(preset, presets)):
        raise ValueError(f"unknown preset {preset!r}; {suggest_name(preset, presets)}")
    return getattr(jaxac.presets, presets[match])


def get_optimizer(name: str) -> Any:
    optimizers = jaxac.fitting.OPTIMIZERS
    if not (match := match_name(name.removeprefix("optax."), optimizers)):
        raise ValueError(f"unknown optimizer {name!r}; {suggest_name(name, optimizers)}")
    return optimizers[match]
