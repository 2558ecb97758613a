"""The records of a state's replay buffers as named arrays, from the oldest to the newest."""

from typing import Any

import jax
import numpy as np

from jaxac.replay import Buffer, is_buffer
from jaxac.serialization.dtypes import decode_array, encode_array
from jaxac.serialization.names import flatten_to_arrays, unflatten_from_arrays
from jaxac.serialization.states import Arrays

RECORDS_PREFIX = "records."


def get_record_arrays(state: Any) -> dict[str, np.ndarray]:
    def read_records(buffer: Buffer) -> Any:
        return jax.tree.map(lambda x: x[::-1], buffer.latest(int(buffer.size))[0])

    arrays = flatten_to_arrays(_map_buffers(read_records, state))
    return {RECORDS_PREFIX + name: encode_array(x) for name, x in arrays.items()}


def restore_records(arrays: Arrays, state: Any) -> Any:
    """Returns `state`, with the saved records in its buffers if `arrays` has any."""
    if not any(name.startswith(RECORDS_PREFIX) for name in arrays):
        return state
    examples = _map_buffers(lambda buffer: buffer.example, state)
    columns = {
        name: decode_array(arrays[RECORDS_PREFIX + name], jax.typeof(example).dtype)
        for name, example in flatten_to_arrays(examples).items()
    }
    return jax.tree.map(
        lambda x, records: x.replace_records(records) if is_buffer(x) else x,
        state,
        unflatten_from_arrays(columns, examples),
        is_leaf=is_buffer,
    )


def _map_buffers(function: Any, state: Any) -> Any:
    """Every other leaf becomes None."""
    return jax.tree.map(lambda x: function(x) if is_buffer(x) else None, state, is_leaf=is_buffer)
