"""Packs a pytree losslessly into one vector of floats, so that one gather reads a whole record."""

from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxac.backend.keys import is_key_dtype


def count_elements(example: Any) -> int:
    return sum(_list_packed_sizes(example))


def pack_record(record: Any, example: Any) -> Array:
    """Returns `record`'s leaves, in `example`'s dtypes, as one vector."""
    leaves, examples = jax.tree.leaves(record), jax.tree.leaves(example)
    sizes, expected_sizes = ([np.size(x) for x in arrays] for arrays in (leaves, examples))
    chex.assert_equal(sizes, expected_sizes, custom_message="record differs from example")
    pairs = zip(leaves, examples, strict=True)
    return jnp.concatenate([_pack_leaf(_cast_leaf(x, _get_dtype(y))) for x, y in pairs])


def unpack_record(vector: Array, example: Any) -> Any:
    """The inverse of `pack_record`."""
    examples, structure = jax.tree.flatten(example)
    parts = lax.split(vector, _list_packed_sizes(example))
    return jax.tree.unflatten(structure, map(_unpack_leaf, parts, examples))


def _list_packed_sizes(example: Any) -> list[int]:
    return [jax.eval_shape(_pack_leaf, x).size for x in jax.tree.leaves(example)]


def _get_dtype(x: Any) -> Any:
    return jax.typeof(x).dtype


def _cast_leaf(x: Any, dtype: Any) -> Array:
    """Floats are rounded to `dtype`. An integer on either side must be preserved."""
    source = _get_dtype(x)
    if is_key_dtype(dtype) or (source == dtype and isinstance(x, jax.Array)):
        return x
    is_to_integer = jnp.issubdtype(dtype, jnp.integer)
    if not isinstance(x, jax.core.Tracer):
        value = np.asarray(x)
        is_rounded = not is_to_integer and jnp.issubdtype(source, jnp.inexact)
        if dtype != jnp.bool_ and not is_rounded and (value.astype(dtype) != value).any():
            raise ValueError(f"the record's value {x} does not fit the example's dtype, {dtype}")
        return jnp.asarray(value.astype(dtype))
    is_literal = jax.typeof(x).weak_type and jnp.issubdtype(source, jnp.integer)
    if is_to_integer and not is_literal and not np.can_cast(source, dtype):
        raise TypeError(f"the record's dtype {source} does not fit the example's dtype, {dtype}")
    return x.astype(dtype)


def _pack_leaf(x: Array) -> Array:
    x = jax.random.key_data(x) if is_key_dtype(x.dtype) else x
    if _is_wide_integer(x.dtype):
        x = lax.bitcast_convert_type(x, jnp.uint16)
    elif jnp.iscomplexobj(x):
        x = jnp.stack([x.real, x.imag], -1)
    return x.ravel().astype(float)


def _unpack_leaf(part: Array, example: Any) -> Array:
    dtype, shape = _get_dtype(example), np.shape(example)
    if is_key_dtype(dtype):
        data = _unpack_leaf(part, jax.random.key_data(example))
        return jax.random.wrap_key_data(data, impl=jax.random.key_impl(example))
    if _is_wide_integer(dtype):
        halves = part.astype(jnp.uint16).reshape(*shape, dtype.itemsize // 2)
        return lax.bitcast_convert_type(halves, dtype)
    if jnp.issubdtype(dtype, jnp.complexfloating):
        part = lax.complex(part[::2], part[1::2])
    return part.reshape(shape).astype(dtype)


def _is_wide_integer(dtype: Any) -> bool:
    """A float32 holds integers of 24 bits, so wider ones are split into 16-bit words."""
    return jnp.issubdtype(dtype, jnp.integer) and dtype.itemsize > 2
