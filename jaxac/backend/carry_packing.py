"""Joins the small arrays of a loop's carry, so that one kernel writes all of them."""

from typing import Any

import chex
import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxac.backend.words import decode_word, encode_word

MAX_PACKED_SIZE = 16
"""Packing the weights too adds kernels, since XLA copies each slice that a product reads."""

type Packed = tuple[Array, list[Any]]
"""The bits of the small arrays as one vector, and the other leaves."""


class CarryPacker:
    """Converts pytrees with the types of `example`, which has at least one small array."""

    def __init__(self, example: Any) -> None:
        leaves, self._structure = jax.tree.flatten(example)
        self._types = {i: x for i, x in enumerate(map(jax.typeof, leaves)) if _is_packable(x)}

    def pack(self, tree: Any) -> Packed:
        leaves = jax.tree.leaves(tree)
        arrays = [jnp.asarray(leaves[i]) for i in self._types]
        chex.assert_equal(
            [(x.shape, x.dtype) for x in arrays],
            [(x.shape, x.dtype) for x in self._types.values()],
            custom_message="a loop's body changed a shape or a dtype of its carry",
        )
        words = jnp.concatenate([encode_word(x).ravel() for x in arrays])
        return words, [None if i in self._types else x for i, x in enumerate(leaves)]

    def unpack(self, packed: Packed) -> Any:
        words, leaves = packed[0], list(packed[1])
        parts = lax.split(words, [x.size for x in self._types.values()])
        for (index, x), part in zip(self._types.items(), parts, strict=True):
            leaves[index] = decode_word(part, x.dtype).reshape(x.shape)
        return jax.tree.unflatten(self._structure, leaves)


def _is_packable(x: Any) -> bool:
    """A weakly typed array is not, since a loop may still promote it."""
    has_one_word = x.dtype in (jnp.bool_, jnp.int32, jnp.uint32, jnp.float32)
    return has_one_word and 0 < x.size <= MAX_PACKED_SIZE and not x.weak_type
