"""Calls from a compiled program to Python, and the errors that they raise."""

import collections
import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_batching import custom_vmap
from jax.experimental import io_callback
from jax.experimental.buffer_callback import buffer_callback

from jaxac.backend.cpu.callbacks import retain_thread_state
from jaxac.envs.adapters.from_gymnasium.failures import FAILED_OUTPUTS, error_capture

type HostFunction = Callable[..., tuple[Any, ...]]

_recent_errors: collections.deque[BaseException] = collections.deque(maxlen=8)
"""XLA keeps only the text of a callback's error, so the error itself is kept here."""


def call_on_host(
    function: HostFunction, batch_function: HostFunction, output_specs: Any, *args: Array
) -> Any:
    """Under `vmap`, it makes one call of `batch_function`, with a leading axis on each argument."""

    @custom_vmap
    def call_function(*args: Array) -> Any:
        return _invoke_callback(function, output_specs, *args)

    @call_function.def_vmap
    def call_batch_function(size: int, is_batched: list[bool], *args: Array) -> Any:
        pairs = zip(args, is_batched, strict=True)
        batches = [
            x if has_axis else jnp.broadcast_to(x, (size, *x.shape)) for x, has_axis in pairs
        ]
        specs = [jax.ShapeDtypeStruct((size, *x.shape), x.dtype) for x in output_specs]
        return _invoke_callback(batch_function, specs, *batches), [True] * len(specs)

    def reject_jvp(primals: Any, tangents: Any) -> Any:
        raise TypeError("a Gymnasium environment runs on the host, so it has no gradients")

    differentiable_function = jax.custom_jvp(lambda *args: call_function(*args))
    differentiable_function.defjvp(reject_jvp)
    return differentiable_function(*args)


def is_simulator_callback(callback: Any) -> bool:
    """Returns whether one of a compiled program's callbacks comes from `call_on_host`."""
    values = (cell.cell_contents for cell in getattr(callback, "__closure__", None) or ())
    return any(isinstance(x, functools.partial) and x.func is _write_in_place for x in values)


def _invoke_callback(function: HostFunction, output_specs: Any, *args: Array) -> Any:
    def return_copies(*args: Any) -> list[np.ndarray]:
        pairs = zip(_call_with_arrays(function, args), output_specs, strict=True)
        return [np.array(value, spec.dtype) for value, spec in pairs]

    # Writing directly to XLA's CPU buffers saves more time than one MuJoCo step takes.
    write_outputs = functools.partial(_write_in_place, function)
    return lax.platform_dependent(
        *args,
        cpu=buffer_callback(write_outputs, output_specs, has_side_effect=True),
        default=lambda *args: io_callback(return_copies, output_specs, *args),
    )


def _write_in_place(function: HostFunction, _: Any, buffers: Any, *args: Any) -> None:
    retain_thread_state()
    for buffer, value in zip(buffers, _call_with_arrays(function, args), strict=False):
        np.asarray(buffer)[...] = value


def _call_with_arrays(function: HostFunction, args: Any) -> tuple[Any, ...]:
    try:
        return function(*map(np.asarray, args))
    except BaseException as error:
        if error_capture.capture_error(error):
            return FAILED_OUTPUTS
        _recent_errors.append(error)
        raise RuntimeError(f"{error!r} {_format_marker(error)}") from error


@contextlib.contextmanager
def reraise_host_errors() -> Iterator[None]:
    """Raises a callback's own error in place of the one that XLA reports for it."""
    try:
        yield
    except Exception as reported:
        for error in list(_recent_errors):
            if _format_marker(error) in str(reported):
                _recent_errors.remove(error)
                raise error from error.__cause__
        raise


def _format_marker(error: BaseException) -> str:
    return f"(host error {id(error):x})"
