"""Applies a sweep's setting to an agent or an environment, rebuilding values from their labels."""

import ast
import contextlib
import functools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import jax
import numpy as np
import optax
import xarray as xr

from jaxac import fitting
from jaxac.core import Agent, Env, Struct
from jaxac.core.fields import Field
from jaxac.core.struct import GridKey, iterate_fields


class _SettingKey(GridKey):
    """`results.sel` needs labels as the values, so the keys carry what `replace` needs."""

    attrs: dict[str, Any]
    """The sweep's attributes, which describe the agents and the environment."""
    agent_name: str | None
    has_named_tasks: bool
    listed_labels: dict[str, Any]
    """The labels that the key `setting`, a position in a list, stands for."""

    def apply_setting[T: Struct](self, struct: T, setting: dict[Any, Any]) -> T:
        labels = {str(key): label for key, label in setting.items()}
        if labels.pop("setting", None) is not None:
            labels = self.listed_labels | labels
        if labels.pop("agent", None) is not None and isinstance(struct, Agent):
            self._check_agent(struct)
        root = "agent" if isinstance(struct, Agent) else "env" if isinstance(struct, Env) else ""
        if isinstance(struct, Env):
            declared = [x for name, x in self.attrs.items() if name.endswith(".declared_options")]
            struct = struct.declare_options(", ".join(declared).split(", "))  # type: ignore[assignment]
        is_swept = type(struct).__name__ in self.attrs.values()
        # Components come first, so that the other keys reach their fields, as in the sweep.
        for key in sorted(labels, key=lambda key: not _is_component(labels[key])):
            fields = [x for x in iterate_fields(struct) if f".{root}.{x[0]}".endswith(f".{key}")]
            if len(fields) != 1:
                # Another part of the sweep has this key, or else `replace` raises the error.
                struct = struct if is_swept and not fields else struct.replace(**{key: labels[key]})
            elif not self._is_list_of_defaults(labels[key], fields[0][2]):
                path, field, current = fields[0]
                struct = struct.replace(**{path: _decode_label(key, labels[key], field, current)})
        return struct

    def _check_agent(self, agent: Agent) -> None:
        prefix = f"agents.{self.agent_name}"
        values = {f"{prefix}.{path}": x for path, _, x in iterate_fields(agent)} | {prefix: agent}
        for name, value in values.items():
            label = type(value).__name__ if isinstance(value, Struct) else value
            if type(label) in (int, float, str) and self.attrs.get(name, label) != label:
                raise ValueError(
                    f"the setting is for the agent named {self.agent_name!r}, but {name} is "
                    f"{self.attrs[name]} in the sweep and {label} here; call replace on "
                    "named_agents[setting['agent']]"
                )

    def _is_list_of_defaults(self, label: Any, current: Any) -> bool:
        """A listed setting that omits a key is labelled with each agent's or task's value."""
        is_list = isinstance(label, str) and label.startswith("[")
        has_names = self.agent_name is not None or self.has_named_tasks
        return is_list and has_names and not hasattr(current, "shape")


def make_setting(
    results: xr.Dataset, labels: Mapping[Any, Any], listed_keys: Iterable[Any] = ()
) -> dict[str, Any]:
    """Returns `labels`, with keys that `Struct.replace` can apply. `results` has one setting."""
    context = {
        "attrs": dict(results.attrs),
        "agent_name": results["agent"].item() if "agent" in results.coords else None,
        "has_named_tasks": "env" in results.coords,
        "listed_labels": {key: results[key].item() for key in listed_keys},
    }
    setting: dict[str, Any] = {}
    for name, label in labels.items():
        vars(key := _SettingKey(name)).update(context)
        setting[key] = label
    return setting


def apply_labels[T: Struct](struct: T, results: xr.Dataset) -> T:
    """Returns `struct` with every scalar label of `results`, which has one setting, applied."""
    labels = {
        name: x.item()
        for name, x in results.coords.items()
        if not x.ndim and name not in ("env", "seed", "episode", "step")
    }
    return struct.replace(**make_setting(results, labels))


def list_ignored_keys(results: xr.Dataset, keys: Iterable[str]) -> dict[str, list[str]]:
    """Returns, for each grid key, the named agents whose classes are known to lack it."""
    classes = {cls.__name__: cls for cls in _iterate_subclasses(Struct)}
    agent_classes = {name for name, cls in classes.items() if issubclass(cls, Agent)}
    labels = {key: str(x) for key, x in results.attrs.items() if key.startswith("agents.")}
    swept_components = {
        str(key).rpartition(".")[2]
        for key, x in results.coords.items()
        if x.dtype.kind in "OUT" and any(map(_is_component, {*x.values.flat}))
    }
    fields_by_agent = {}
    for prefix in (key for key, label in labels.items() if label in agent_classes):
        names = {label for key, label in labels.items() if f"{key}.".startswith(f"{prefix}.")}
        fields = {field for name in names & {*classes} for field in classes[name].field_specs}
        # The attributes do not give the class of a swept component, nor therefore its fields.
        if not fields & swept_components:
            fields_by_agent[prefix.removeprefix("agents.")] = fields
    ignored_keys = {}
    for key in keys:
        field = key.rpartition(".")[2]
        agent_names = [name for name, fields in fields_by_agent.items() if field not in fields]
        # A key that no agent is known to have can be the environment's.
        ignored_keys[key] = agent_names if len(agent_names) < len(fields_by_agent) else []
    return ignored_keys


def _decode_label(key: str, label: Any, field: Field, current: Any) -> Any:
    if not isinstance(label, str):
        return label
    try:
        return _decode_text(label, field, current)
    except (KeyError, SyntaxError, TypeError, ValueError) as error:
        raise ValueError(
            f"{key}={label!r} is a label from which the value cannot be rebuilt; pass the value "
            f"itself, as in replace(**setting | {{{key!r}: value}}), or use select, whose setting "
            "holds the values"
        ) from error


def _decode_text(text: str, field: Field, current: Any) -> Any:
    """Inverts a sweep's labels, in which strings are unquoted and functions are names."""
    if " #" in text and {member.kind for member in field.members} != {str}:
        raise ValueError("the label has the hash of a user-defined function")
    can_be_string = field.static and not _is_component(text)
    for decode in _decode_literal, float, *[str] * can_be_string:
        with contextlib.suppress(SyntaxError, TypeError, ValueError):
            return field.check_value("label", decode(text))
    return _decode_object(text, current)


def _decode_literal(text: str) -> Any:
    value = ast.literal_eval(text)
    return np.array(value) if isinstance(value, list) else value


def _decode_object(text: str, current: Any) -> Any:
    """Returns a component, or a library's function with any keywords bound."""
    call = ast.parse(text, mode="eval").body
    if not isinstance(call, ast.Call) or call.args:
        return _find_function(text)
    name = ast.unparse(call.func)
    texts = {str(x.arg): str(ast.get_source_segment(text, x.value)) for x in call.keywords}
    classes = {cls for cls in _iterate_subclasses(Struct) if cls.__name__ == name}
    if not classes:
        keywords = {key: _decode_literal(value) for key, value in texts.items()}
        return functools.partial(_find_function(name), **keywords)
    (cls,) = classes & {type(current)} or {x for x in classes if x.field_specs.keys() == {*texts}}
    values = {
        key: _decode_text(value, cls.field_specs[key], getattr(current, key, None))
        for key, value in texts.items()
    }
    return cls(**values)


def _find_function(name: str) -> Any:
    for function in fitting.OPTIMIZERS.get(name), *(getattr(x, name, 0) for x in (optax, jax.nn)):
        if callable(function):
            return function
    raise ValueError(f"{name} is not a function of jaxac, optax or jax.nn")


def _is_component(label: Any) -> bool:
    if not isinstance(label, str):
        return isinstance(label, Struct)
    return any(label.startswith(f"{cls.__name__}(") for cls in _iterate_subclasses(Struct))


def _iterate_subclasses(cls: type[Struct]) -> Iterator[type[Struct]]:
    for subclass in cls.__subclasses__():
        yield subclass
        yield from _iterate_subclasses(subclass)
