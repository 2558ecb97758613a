"""An agent's state as named arrays."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxac.replay import is_buffer
from jaxac.serialization.dtypes import decode_array, encode_array
from jaxac.serialization.names import flatten_to_arrays, unflatten_from_arrays
from jaxac.training.checks import describe_shape_difference

STATE_PREFIX = "state."
type Arrays = Mapping[str, np.ndarray]


def get_saved_arrays(state: Any) -> dict[str, Any]:
    """Returns the arrays of a state that are saved, as they are stored."""
    return {name: encode_array(x) for name, x in _get_saved_leaves(state).items()}


def get_changed_dtypes(state: Any, template: Any) -> dict[str, str]:
    """Returns the dtype of each array that has another in `template`."""
    dtypes, expected = (
        {k: x.dtype for k, x in jax.eval_shape(_get_saved_leaves, tree).items()}
        for tree in (state, template)
    )
    return {name: dtype.name for name, dtype in dtypes.items() if dtype != expected[name]}


def find_shape_difference(arrays: Mapping[str, Any], template: Any) -> str | None:
    """Describes the first difference between saved arrays and those of the state `template`."""
    actual = {k: encode_array(x).shape for k, x in arrays.items() if k.startswith(STATE_PREFIX)}
    expected = {k: x.shape for k, x in jax.eval_shape(get_saved_arrays, template).items()}
    return describe_shape_difference(actual, expected, " in the trained state")


def remove_padding(arrays: Arrays, template: Any) -> dict[str, np.ndarray]:
    """Returns a sweep's arrays for one run, in `template`'s shapes wherever their sizes match.

    A sweep stores each array flat, and pads it with NaN or 0 to its largest size among the runs.
    """
    examples, unpadded = get_saved_arrays(template), {}
    for name, array in arrays.items():
        if not name.startswith(STATE_PREFIX):
            continue
        flat, example = array.ravel(), examples.get(name)
        is_float = flat.dtype.kind == "f"
        size = np.flatnonzero(~np.isnan(flat) if is_float else flat).max(initial=-1) + 1
        # The last elements of the array itself may be equal to the padding.
        if example is not None and (
            size == example.size
            or (size < example.size <= flat.size and (not is_float or np.isnan(example).any()))
        ):
            unpadded[name] = flat[: example.size].reshape(example.shape)
        elif size:
            unpadded[name] = flat[:size]
    return unpadded


def restore_state(arrays: Arrays, template: Any, dtypes: Mapping[str, Any]) -> Any:
    """Returns `template` with the saved arrays, in `dtypes` or else in `template`'s own."""
    leaves = flatten_to_arrays(template)
    for name, example in _get_saved_leaves(template).items():
        array = decode_array(arrays[name], dtypes.get(name, jnp.result_type(example)))
        # Whether the default types have 32 or 64 bits is the choice of the loading process.
        is_narrowed = array.dtype.itemsize < min(4, arrays[name].dtype.itemsize)
        if is_narrowed and not np.array_equal(encode_array(array), arrays[name], equal_nan=True):
            raise ValueError(f"the saved {name} does not fit this agent's dtype, {array.dtype}")
        leaves[name.removeprefix(STATE_PREFIX)] = jnp.asarray(array)
    return unflatten_from_arrays(leaves, template)


def _get_saved_leaves(state: Any) -> dict[str, Any]:
    saved = jax.tree.map(lambda x: None if is_buffer(x) else x, state, is_leaf=is_buffer)
    leaves = flatten_to_arrays(saved)
    if len(leaves) < len(jax.tree.leaves(saved)):
        raise ValueError(f"two arrays of the state have the same dotted path, among {[*leaves]}")
    return {STATE_PREFIX + name: x for name, x in leaves.items()}
