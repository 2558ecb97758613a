"""Copies simulators to a worker process, with what they need of the parent's state."""

import contextlib
import importlib
import inspect
import io
import os
import pickle
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import cloudpickle
import gymnasium
import jax

from jaxac.backend.processes import ENVIRONMENT
from jaxac.core.fingerprints import ContentHasher, is_library_code
from jaxac.envs.adapters.from_gymnasium.simulator import Simulator, resolve_entry_point

_JAX_OPTIONS = (
    "jax_enable_x64",
    "jax_default_prng_impl",
    "jax_threefry_partitionable",
    "jax_random_seed_offset",
    "jax_default_matmul_precision",
)
_pickle_lock = threading.Lock()
"""cloudpickle's set of modules to pickle by value is global."""


class TransferError(Exception):
    """A simulator cannot run in a worker process. The message gives the reason."""


class Package(NamedTuple):
    content: bytes
    """The simulators, the callbacks, and the user's definitions that they import by name."""
    definitions_hash: str
    registered_specs: list[bytes]
    environment: dict[str, str]
    import_paths: list[str]
    working_directory: str
    jax_options: dict[str, Any]


def send_simulators(
    simulators: list[Simulator], callbacks: list[Any], load_package: Callable[[Package], None]
) -> None:
    """`load_package` calls `unpack_simulators` in the worker process.

    That process imports the user's modules. If the result differs from the parent's, as after an
    assignment to a module's global, their classes and functions are sent by value instead.
    """
    package, module_names = _pack_simulators(simulators, callbacks, set())
    try:
        load_package(package)
    except TransferError:
        if not module_names:
            raise
        load_package(_pack_simulators(simulators, callbacks, module_names)[0])


def unpack_simulators(package: Package) -> tuple[list[Simulator], list[Any]]:
    os.environ.clear()
    os.environ.update(package.environment | ENVIRONMENT)
    os.chdir(package.working_directory)
    sys.path[:] = package.import_paths
    importlib.invalidate_caches()
    for name, value in package.jax_options.items():
        jax.config.update(name, value)
    for data in package.registered_specs:
        with contextlib.suppress(Exception):  # The simulators need not use it.
            spec = pickle.loads(data)
            gymnasium.registry[spec.id] = spec
    try:
        unpickler = pickle.Unpickler(io.BytesIO(package.content))
        (simulators, callbacks), definitions = unpickler.load(), unpickler.load()
    except Exception as error:
        raise TransferError(f"it cannot be unpickled ({error!r})") from None
    if ContentHasher().hash_value(definitions) != package.definitions_hash:
        raise TransferError("importing its module gives other code or other global values")
    gymnasium.registry.update({x.inner_spec.id: x.inner_spec for x in simulators if x.inner_spec})
    return simulators, callbacks


def _pack_simulators(
    simulators: list[Simulator], callbacks: list[Any], by_value_modules: set[str]
) -> tuple[Package, set[str]]:
    """Also returns the names of the user's modules that the package depends on."""
    definitions: list[Any] = []

    class Pickler(cloudpickle.Pickler):
        def reducer_override(self, value: Any) -> Any:
            reduced = super().reducer_override(value)
            is_definition = inspect.isclass(value) or inspect.isfunction(value)
            if is_definition and reduced is NotImplemented and _is_user_module(value.__module__):
                definitions.append(value)
            return reduced

    pickler = Pickler(file := io.BytesIO())
    with _pickle_lock, _pickle_by_value(by_value_modules):
        try:
            pickler.dump((simulators, callbacks))
            pickler.dump(definitions)
        except Exception as error:
            raise TransferError(f"it cannot be pickled ({error!r})") from None
        specs = list(_pickle_registered_specs())
    hasher = _ModuleCollector()
    package = Package(
        content=file.getvalue(),
        definitions_hash=hasher.hash_value(definitions),
        registered_specs=specs,
        environment=dict(os.environ),
        import_paths=list(sys.path),
        working_directory=os.getcwd(),
        jax_options={name: jax.config.values[name] for name in _JAX_OPTIONS},
    )
    return package, hasher.module_names


class _ModuleCollector(ContentHasher):
    """Records the user's Python modules in which the hashed values are defined."""

    def __init__(self) -> None:
        super().__init__()
        self.module_names: set[str] = set()

    def hash_value(self, value: Any) -> str:
        if inspect.ismodule(value) or inspect.isclass(value) or inspect.isfunction(value):
            name = value.__name__ if inspect.ismodule(value) else value.__module__
            path = getattr(sys.modules.get(name), "__file__", None) or ".py"
            if path.endswith(".py") and _is_user_module(name):
                self.module_names.add(name)
        return super().hash_value(value)


def _is_user_module(name: str | None) -> bool:
    """A compiled submodule has no file, so its top-level package decides too."""
    modules = [sys.modules.get(x) for x in (str(name), str(name).partition(".")[0])]
    return modules[0] is not None and not any(x and is_library_code(x) for x in modules)


@contextlib.contextmanager
def _pickle_by_value(module_names: set[str]) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for name in module_names - cloudpickle.list_registry_pickle_by_value():
            cloudpickle.register_pickle_by_value(sys.modules[name])
            stack.callback(cloudpickle.unregister_pickle_by_value, sys.modules[name])
        yield


def _pickle_registered_specs() -> Iterator[bytes]:
    """Yields the registered tasks, since a simulator may construct any of them by its ID."""
    for spec in list(gymnasium.registry.values()):
        with contextlib.suppress(Exception):  # The simulators need not use it.
            is_in_script = str(spec.entry_point).startswith("__main__:")
            yield cloudpickle.dumps(resolve_entry_point(spec) if is_in_script else spec)
