"""Agents' settings as JSON values. Decoding builds only built-in classes, or a template's."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxac import agents, features, fitting, networks, policies
from jaxac.agents.neural.sac import SquashedGaussian
from jaxac.backend.keys import is_key
from jaxac.core import Struct
from jaxac.serialization.dtypes import decode_array, encode_array
from jaxac.serialization.migrations import get_implied_options, move_schedules

_COMPONENTS = networks.MLP, networks.BatchNormMLP, networks.Ensemble, SquashedGaussian
_CLASSES = {part.__name__: part for part in _COMPONENTS} | {
    name: getattr(module, name)
    for module in (agents, features, policies)
    for name in module.__all__
}


class MissingTemplateError(ValueError):
    """A setting has a class or a function that is neither built in nor in `like`."""


def encode_setting(value: Any) -> Any:
    """Returns a JSON value. It holds every number, and only the name of a class or a function."""
    if isinstance(value, Struct):
        name, cls = type(value).__name__, type(value)
        fields = {field: encode_setting(getattr(value, field)) for field in cls.field_specs}
        return {"class": name, "own": _CLASSES.get(name) is not cls, "fields": fields}
    if type(value) is tuple:
        return list(map(encode_setting, value))
    if type(value) is list:
        return {"list": encode_setting(tuple(value))}
    if type(value) is dict:
        return {"dict": encode_setting(tuple(value.items()))}
    if isinstance(value, np.ndarray | np.generic | jax.Array):
        return _encode_numbers(value)
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": str(value)}
    if value is None or isinstance(value, int | float | str):
        return value
    if names := [name for name, function in fitting.OPTIMIZERS.items() if function is value]:
        return {"optimizer": names[0]}
    if names := [name for name, function in networks.ACTIVATIONS.items() if function is value]:
        return {"activation": names[0]}
    children, structure = _flatten_one_level(value)
    if not jax.tree_util.treedef_is_leaf(structure):
        return {"node": type(value).__name__, "children": encode_setting(tuple(children))}
    return {"object": getattr(value, "__name__", "an object")}


def decode_setting(value: Any, like: Any) -> Any:
    """The inverse of `encode_setting`. What JSON cannot hold comes from the same path in `like`."""
    match value:
        case [*items]:
            templates = [*like] if isinstance(like, tuple | list) else []
            decoded = tuple(map(decode_setting, items, templates + [None] * len(items)))
            # jaxac 0.4.0 and earlier stored a NamedTuple as a plain one.
            return like._make(decoded) if hasattr(like, "_make") else decoded
        case {"list": items}:
            return list(decode_setting(items, like))
        case {"dict": pairs}:
            by_key = like if isinstance(like, dict) else {}
            items = {decode_setting(key, None): x for key, x in pairs}
            return {key: decode_setting(x, by_key.get(key)) for key, x in items.items()}
        case {"array": _}:
            return _decode_numbers(value)
        case {"float": text}:
            return float(text)
        case {"optimizer": name}:
            return fitting.OPTIMIZERS[name]
        case {"activation": name}:
            return networks.ACTIVATIONS[name]
        case {"object": _} if like is not None:
            return like
        case {"node": name, "children": items} if type(like).__name__ == name:
            children, structure = _flatten_one_level(like)
            if len(children) != len(items):
                raise ValueError(
                    f"the saved {name} has {len(items)} fields, and like's has {len(children)}"
                )
            return structure.unflatten(decode_setting(items, children))
        case {"class": name, "own": is_own, "fields": fields} if (
            not is_own or type(like).__name__ == name
        ):
            fields = move_schedules(fields, like)
            values = {k: decode_setting(x, getattr(like, k, None)) for k, x in fields.items()}
            cls: Any = type(like) if is_own else _CLASSES[name]
            return cls(**get_implied_options(values, cls) | values)
        case {"class": name} | {"node": name} | {"object": name}:
            raise MissingTemplateError(
                f"this agent uses {name}, which is not built in; pass like=, an agent that has it"
            )
    return value


def needs_template(value: Any) -> bool:
    """Returns whether decoding `value` requires `like`."""
    try:
        decode_setting(encode_setting(value), None)
    except MissingTemplateError:
        return True
    return False


def convert_to_lists(array: np.ndarray) -> Any:
    """`tolist`, with the strings "inf", "-inf" and "nan" for the numbers that JSON lacks."""
    if array.dtype.kind != "f" or np.isfinite(array).all():
        return array.tolist()
    return np.where(np.isfinite(array), array.astype(object), array.astype(str)).tolist()


def _encode_numbers(array: Any) -> dict[str, Any]:
    if is_key(array):
        implementation = str(jax.random.key_impl(array))
        return _encode_numbers(jax.random.key_data(array)) | {"key_impl": implementation}
    stored = encode_array(np.asarray(array))
    fields = {"dtype": str(array.dtype), "shape": stored.shape, "jax": isinstance(array, jax.Array)}
    return {"array": convert_to_lists(stored), **fields}


def _decode_numbers(fields: dict[str, Any]) -> Any:
    if "dtype" not in fields:  # As jaxac 0.4.0 and earlier wrote it.
        return np.array(fields["array"])
    stored_dtype = encode_array(np.zeros(0, jnp.dtype(fields["dtype"]))).dtype
    stored = np.array(fields["array"], stored_dtype).reshape(fields["shape"])
    array = decode_array(stored, fields["dtype"])
    if "key_impl" in fields:
        return jax.random.wrap_key_data(jnp.asarray(array), impl=fields["key_impl"])
    return jnp.asarray(array) if fields["jax"] else array


def _flatten_one_level(node: Any) -> tuple[list[Any], Any]:
    return jax.tree.flatten(node, is_leaf=lambda x: x is not node)
