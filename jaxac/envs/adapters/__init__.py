"""`make`: environments of other libraries."""

import dataclasses
import functools
import pickle
from collections.abc import Callable
from importlib import import_module
from typing import Any

from jaxac.core import Env
from jaxac.core.fields import suggest_name
from jaxac.core.fingerprints import remove_addresses
from jaxac.envs.adapters.snapshots import compute_digest, copy_options

LIBRARIES = ("gymnasium", "gymnax", "playground")
_class_cache: dict[tuple[str, bytes], tuple[type[Env], Any]] = {}
"""One class per name and content, so that equal environments share compiled programs."""


def make(name: str | Callable[..., Any], **options: Any) -> Env:
    """Returns an environment of Gymnasium, gymnax or MuJoCo Playground.

    Args:
        name: the library and its environment ID, as in `gymnasium:HalfCheetah-v5`,
            `gymnax:Pendulum-v1` or `playground:CartpoleBalance`; or a Gymnasium class, or a
            function that returns a new Gymnasium environment.
        options: `max_steps`, gymnax's parameters, and the library's constructor arguments. They
            are copied, so later changes to them have no effect.
    """
    library, task = _parse_name(name)
    adapter = _import_adapter(library)
    field_names = adapter.get_field_names(task, options) & options.keys()
    fields = {key: options.pop(key) for key in field_names}
    task_name = task if isinstance(task, str) else _get_callable_name(task)
    formatted_options = ", ".join(f"{key}={value!r}" for key, value in sorted(options.items()))
    formatted_options = remove_addresses(formatted_options)
    class_name = f"{library}:{task_name}" + f"[{formatted_options}]" * bool(formatted_options)
    source = adapter.resolve_source(task, copy_options(options), fields, f"{library}:{task_name}")
    return create_env(class_name, source, fields)


def create_env(class_name: str, source: Any, fields: dict[str, Any]) -> Env:
    """Returns an instance of the class for `source`."""

    def reduce_env(env: Env) -> tuple[Any, ...]:
        import cloudpickle  # It also serialises the lambdas and local classes in `source`.

        values = {x.name: getattr(env, x.name) for x in dataclasses.fields(env)}  # type: ignore[arg-type]
        return _unpickle_env, (class_name, cloudpickle.dumps(source), values)

    if (key := (class_name, compute_digest(source))) not in _class_cache:
        adapter = _import_adapter(class_name.partition(":")[0])
        base_class, members = adapter.make_class_spec(source)
        cls = type(class_name, (base_class,), members | {"__reduce__": reduce_env})
        _class_cache[key] = cls, source  # The digest contains the IDs of objects in `source`.
    return _class_cache[key][0](**fields)


def _unpickle_env(class_name: str, source: bytes, fields: dict[str, Any]) -> Env:
    return create_env(class_name, pickle.loads(source), fields)


def _parse_name(name: Any) -> tuple[str, Any]:
    """Returns the library, and the task's ID or factory."""
    if isinstance(name, Env) or (isinstance(name, type) and issubclass(name, Env)):
        raise TypeError(
            "name is a jaxac.Env, which needs no adapter; pass an instance to train or sweep"
        )
    if callable(name):
        return "gymnasium", name
    if not isinstance(name, str):
        raise TypeError(
            f"name must be a string, a Gymnasium class, or a function that returns a new "
            f"environment, because each run constructs its own; got an instance of "
            f"{type(name).__name__}"
        )
    library, separator, task = (part.strip() for part in name.partition(":"))
    if not separator:
        raise ValueError(
            f"name must have the format 'library:task', as in 'gymnasium:{name}'; got {name!r}"
        )
    if (library := library.lower()) not in LIBRARIES:
        raise ValueError(
            f"unknown library {library!r} in name={name!r}; {suggest_name(library, LIBRARIES)}"
        )
    return library, task


def _import_adapter(library: str) -> Any:
    try:
        return import_module(f"jaxac.envs.adapters.from_{library}")
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"the {library} adapter requires the module {error.name}; install jaxac with its "
            f"extra, as in pip install '.[{library}]'"
        ) from error


def _get_callable_name(function: Any) -> str:
    if isinstance(function, functools.partial):
        return _get_callable_name(function.func)
    return getattr(function, "__name__", type(function).__name__)
