"""Finds the containers outside a simulator to which it appends, for its caller to read."""

import collections
import dis
import inspect
import itertools
from collections.abc import Iterator
from typing import Any

from jaxac.core.fingerprints import is_library_code
from jaxac.envs.adapters.from_gymnasium.wrappers import list_layers

_CONTAINER_TYPES = list, set, dict, collections.deque
_APPEND_NAMES = {"append", "appendleft", "extend", "add"}


def list_collector_names(env: Any) -> list[str]:
    """Names attributes such as `log.append`, and the global or class-level lists that grow."""
    layers = list_layers(env)
    attributes = [item for layer in layers for item in vars(layer).items()]
    candidates = [(name, x.__self__) for name, x in attributes if inspect.isbuiltin(x)]
    candidates += [item for layer in layers for item in _iterate_append_targets(layer)]
    own_ids = {id(x) for _, x in attributes}
    names = (k for k, x in candidates if isinstance(x, _CONTAINER_TYPES) and id(x) not in own_ids)
    return list(dict.fromkeys(names))


def _iterate_append_targets(layer: Any) -> Iterator[tuple[str, Any]]:
    """Yields the name and the value of each `name` in `name.append` or `self.name.append`."""
    classes = [cls for cls in type(layer).__mro__ if not is_library_code(cls)]
    for method in (x for cls in classes for x in vars(cls).values() if inspect.isfunction(x)):
        for load, access in itertools.pairwise(dis.get_instructions(method)):
            if access.opname != "LOAD_ATTR" or access.argval not in _APPEND_NAMES:
                continue
            if load.opname == "LOAD_GLOBAL":
                yield load.argval, method.__globals__.get(load.argval)
            elif load.opname == "LOAD_DEREF":
                yield load.argval, inspect.getclosurevars(method).nonlocals.get(load.argval)
            elif load.opname == "LOAD_ATTR" and load.argval not in vars(layer):
                yield load.argval, getattr(type(layer), load.argval, None)
