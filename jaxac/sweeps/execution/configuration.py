"""JAX's configuration, which a `with` statement sets for one thread only."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

import jax

_CONTEXTS = {name: vars(jax).get(name.removeprefix("jax_")) for name in jax.config.values}
_RECORDED_OPTIONS = {
    "prng_impl": "jax_default_prng_impl",
    "threefry_partitionable": "jax_threefry_partitionable",
    "random_seed_offset": "jax_random_seed_offset",
    "matmul_precision": "jax_default_matmul_precision",
}


def get_thread_options() -> dict[str, Any]:
    """Returns this thread's value of each option that has a context, as `jax.enable_x64` is."""
    return {name: x.value for name, x in _CONTEXTS.items() if getattr(x, "name", None) == name}  # type: ignore[union-attr]


@contextlib.contextmanager
def apply_options(options: Mapping[str, Any]) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for name, value in options.items():
            stack.enter_context(_CONTEXTS[name](value))  # type: ignore[misc]
        yield


def describe_options() -> dict[str, str]:
    """Returns, as attributes, the options that change a run's results."""
    values = jax.config.values
    return {"dtype": jax.dtypes.canonicalize_dtype(float).name} | {
        attribute: str(values[name]) for attribute, name in _RECORDED_OPTIONS.items()
    }
