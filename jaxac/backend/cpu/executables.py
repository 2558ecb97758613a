"""Compiles a CPU program for another process, which then neither traces nor compiles it.

`jax.experimental.serialize_executable` refuses a program with host callbacks, and cannot serialise
one that came from the persistent cache. This module therefore uses JAX's private interfaces.
"""

import contextlib
import functools
import weakref
import zlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax._src import compilation_cache
from jax.extend.backend import get_compile_options
from jaxlib.xla_client import DeviceList

from jaxac.backend.cpu import COMPILER_OPTIONS
from jaxac.backend.keys import is_key

_code_by_lowering: weakref.WeakKeyDictionary[Any, bytes] = weakref.WeakKeyDictionary()


class Executable(NamedTuple):
    code: bytes
    constants: list[np.ndarray]
    """They precede the function's own arguments."""


def export_executable(lowered: Any, device: Any) -> tuple[Executable, list[Callable[..., Any]]]:
    """Compiles a function that was jitted with `keep_unused`. It also returns the callbacks."""
    lowering = lowered._lowering
    callbacks = list(lowering.compile_args["host_callbacks"])
    if lowering not in _code_by_lowering:
        _code_by_lowering[lowering] = _compile_module(lowered.compiler_ir(), device, callbacks)
    return Executable(_code_by_lowering[lowering], convert_to_numpy(lowering.const_args)), callbacks


def _compile_module(module: Any, device: Any, callbacks: list[Any]) -> bytes:
    """It keeps an entry of its own in JAX's persistent cache, if that is enabled."""
    client, devices, options = device.client, DeviceList((device,)), _make_options(device)
    cache: Any = compilation_cache._get_cache(client)
    device_array: Any = np.array([device])
    key = "jaxac_worker-" + compilation_cache.get_cache_key(module, device_array, options, client)
    with contextlib.suppress(OSError, zlib.error):
        if cache and (entry := cache.get(key)):
            return zlib.decompress(entry)
    code = client.compile_and_load(module, devices, options, callbacks).serialize()
    if cache:
        with contextlib.suppress(OSError):
            cache.put(key, zlib.compress(code))
    return code


def _make_options(device: Any) -> Any:
    assignment = np.array([[device.id]])
    return get_compile_options(1, 1, assignment, env_options_overrides=dict(COMPILER_OPTIONS))


def load_executable(
    executable: Executable, callbacks: Sequence[Callable[..., Any]]
) -> Callable[[list[jax.Array]], list[jax.Array]]:
    """Returns a function from the flattened arguments to the flattened results.

    Loading the same code again replaces the callbacks of this function too.
    """
    constants = jax.device_put(executable.constants)
    loaded, current_callbacks = _load_code(executable.code, len(callbacks))
    current_callbacks[:] = callbacks

    def execute(arguments: list[jax.Array]) -> list[jax.Array]:
        results = loaded.execute_sharded([*constants, *arguments])
        return [shards[0] for shards in results.disassemble_into_single_device_arrays()]

    return execute


@functools.lru_cache(maxsize=16)
def _load_code(code: bytes, callback_count: int) -> tuple[Any, list[Callable[..., Any]]]:
    """Also returns the list in which the program finds its callbacks."""
    if b"lapack_" in code:  # JAX loads LAPACK when it first lowers a call of it.
        jax.jit(jnp.linalg.cholesky).lower(np.eye(2))
    callbacks: list[Callable[..., Any]] = []
    proxies = [lambda *args, i=i: callbacks[i](*args) for i in range(callback_count)]
    device = jax.devices("cpu")[0]
    arguments = DeviceList((device,)), _make_options(device), proxies
    return device.client.deserialize_executable(code, *arguments), callbacks


def convert_to_numpy(tree: Any) -> list[np.ndarray]:
    """Returns the leaves as an executable takes them: a random key becomes its data."""
    return [np.asarray(jax.random.key_data(x) if is_key(x) else x) for x in jax.tree.leaves(tree)]


def list_array_types(tree: Any) -> list[tuple[tuple[int, ...], np.dtype]]:
    """Returns the shape and the dtype of each array that `convert_to_numpy` would."""
    arrays = (jax.random.key_data(x) if is_key(x) else x for x in jax.tree.leaves(tree))
    return [(x.shape, x.dtype) for x in arrays]


def convert_from_numpy(arrays: Sequence[Any], like: Any) -> Any:
    """The inverse of `convert_to_numpy`, for a tree with the structure and types of `like`."""
    templates, structure = jax.tree.flatten(like)
    leaves = [
        jax.random.wrap_key_data(x, impl=jax.random.key_impl(template)) if is_key(template) else x
        for x, template in zip(arrays, templates, strict=True)
    ]
    return jax.tree.unflatten(structure, leaves)
