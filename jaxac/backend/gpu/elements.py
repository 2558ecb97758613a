"""Maps arrays to the nodes of a graph, and back.

An array is represented by a NumPy array of *element IDs* with the same shape. An ID is a node's
index times the vector size, plus the position in the node if that is a vector. Reshaping, slicing
or joining arrays then only rearranges IDs, and adds nothing to the graph.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxac.backend.gpu.graph import Graph, Node, UnsupportedError

MIN_VECTOR_SIZE = 16
MAX_SCALARS_PER_VECTOR = 64


def is_key(x: Any) -> bool:
    return jax.dtypes.issubdtype(x.dtype, jax.dtypes.prng_key)


def find_vector_axis(shape: Sequence[int], vector_size: int) -> int | None:
    """Returns the last axis that has the vectors' size."""
    axes = [axis for axis, size in enumerate(shape) if size == vector_size >= MIN_VECTOR_SIZE]
    return axes[-1] if axes else None


def count_parts(shape: Sequence[int], vector_size: int) -> int:
    return math.prod(shape) // (1 if find_vector_axis(shape, vector_size) is None else vector_size)


def split_array(array: Any, vector_size: int) -> list:
    """Returns the vectors of a JAX or NumPy array, or its scalars if it has no vector axis."""
    if (axis := find_vector_axis(array.shape, vector_size)) is None:
        return [*array.reshape(-1)]
    order = [*(i for i in range(array.ndim) if i != axis), axis]
    return [*array.transpose(order).reshape(-1, vector_size)]


def join_array(parts: Sequence[Any], shape: tuple[int, ...], vector_size: int, xp: Any) -> Any:
    """The inverse of `split_array`. `xp` is NumPy or `jax.numpy`."""
    if (axis := find_vector_axis(shape, vector_size)) is None:
        return xp.asarray(parts).reshape(shape)
    rows = xp.asarray(parts).reshape(*shape[:axis], *shape[axis + 1 :], vector_size)
    return xp.moveaxis(rows, -1, axis)


class ElementGraph(Graph):
    def make_inputs(self, array: Array | jax.ShapeDtypeStruct) -> tuple[list[int], np.ndarray]:
        """Returns a new input node for each part of `split_array(array)`, and the array's IDs."""
        is_vector = find_vector_axis(array.shape, self.vector_size) is not None
        count = count_parts(array.shape, self.vector_size)
        indices = [self.add_input(array.dtype, is_vector) for _ in range(count)]
        return indices, self.join_nodes(indices, array.shape)

    def make_constants(self, value: Any) -> np.ndarray:
        if is_key(value):
            with jax.ensure_compile_time_eval():
                return self.wrap_keys(self.make_constants(jax.random.key_data(value)))
        parts = split_array(np.asarray(value), self.vector_size)
        scalars_or_vectors = (x[0] if x.ndim and len(set(x.tolist())) == 1 else x for x in parts)
        return self.join_nodes([*map(self.add_constant, scalars_or_vectors)], value.shape)

    def get_constants(self, ids: np.ndarray) -> np.ndarray | None:
        """Returns an array's value if it is constant."""
        indices, positions = np.divmod(ids.ravel(), self.vector_size)
        constants: list[Any] = [*map(self.get_constant, indices)]
        if any(x is None for x in constants):
            return None
        return np.reshape([x.flat[i] for x, i in zip(constants, positions, strict=True)], ids.shape)

    def get_dtype(self, ids: np.ndarray) -> Any:
        return self.nodes[ids.flat[0] // self.vector_size].dtype

    def join_nodes(self, indices: Sequence[int], shape: tuple[int, ...]) -> np.ndarray:
        """Returns an array's IDs from its parts. A scalar node is repeated to fill a vector."""
        parts: list[Any] = [index * self.vector_size for index in indices]
        if find_vector_axis(shape, self.vector_size) is not None:
            positions = np.arange(self.vector_size)
            parts = [x + positions * self.nodes[x // self.vector_size].is_vector for x in parts]
        return join_array(parts, shape, self.vector_size, np).astype(int)

    def split_nodes(self, ids: np.ndarray) -> list[int]:
        """The inverse of `join_nodes`."""
        parts = split_array(ids, self.vector_size)
        return [self._gather_vector(x) if x.ndim else self.get_scalar(x) for x in parts]

    def split_exactly(self, ids: np.ndarray) -> list[int]:
        """`split_nodes`, with vectors wherever `make_inputs` has them."""
        has_vectors = find_vector_axis(ids.shape, self.vector_size) is not None
        return [self.add_broadcast(x) if has_vectors else x for x in self.split_nodes(ids)]

    def map_elements(self, function: Callable[[Sequence[int]], int], *operands: Any) -> np.ndarray:
        """Broadcasts arrays of IDs, and maps a function of nodes over their parts."""
        arrays = np.broadcast_arrays(*operands)
        results = map(function, zip(*map(self.split_nodes, arrays), strict=True))
        return self.join_nodes([*results], arrays[0].shape)

    def reduce_vectors(self, name: str, ids: np.ndarray) -> np.ndarray:
        """Applies a reduction primitive to the vector axis, and leaves that with one element."""
        axis = find_vector_axis(ids.shape, self.vector_size)
        indices = [self._add_reduction(name, index) for index in self.split_exactly(ids)]
        shape = [1 if i == axis else size for i, size in enumerate(ids.shape)]
        return np.reshape(indices, shape) * self.vector_size

    def wrap_keys(self, ids: np.ndarray) -> np.ndarray:
        """Makes each pair of words on the last axis one element, as a random key is."""
        pairs = [tuple(map(self.get_scalar, words)) for words in ids.reshape(-1, ids.shape[-1])]
        indices = [self.add_node(Node("key", pair, None, None, False)) for pair in pairs]
        return np.reshape(indices, ids.shape[:-1]) * self.vector_size

    def unwrap_keys(self, ids: np.ndarray) -> np.ndarray:
        pairs = [self.nodes[index].operands for index in ids.ravel() // self.vector_size]
        return np.reshape(pairs, (*ids.shape, -1)) * self.vector_size

    def _add_reduction(self, name: str, vector: int) -> int:
        return self.add_node(Node("reduce", (vector,), name, self.nodes[vector].dtype, False))

    def _select_positions(self, mask: np.ndarray, if_true: int, if_false: int) -> int:
        operands = self.add_constant(mask), if_false, if_true
        return self.add_operation(lax.select_n_p, operands, self.nodes[if_true].dtype)

    def get_scalar(self, element_id: int) -> int:
        index, position = divmod(int(element_id), self.vector_size)
        if not self.nodes[index].is_vector:
            return index
        if (constant := self.get_constant(index)) is not None:
            return self.add_constant(constant[position])
        if (dtype := self.nodes[index].dtype) == jnp.bool_:
            raise UnsupportedError("it indexes a boolean vector")
        mask, zero = np.arange(self.vector_size) == position, self.add_constant(dtype.type(0))
        return self._add_reduction("reduce_sum", self._select_positions(mask, index, zero))

    def _gather_vector(self, ids: np.ndarray) -> int:
        if (ids == ids[0]).all():
            return self.get_scalar(ids[0])
        if ids[0] % self.vector_size == 0 and (np.diff(ids) == 1).all():
            return int(ids[0]) // self.vector_size
        if (constants := self.get_constants(ids)) is not None:
            return self.add_constant(constants)
        first, *others = np.unique(ids)
        if len(others) >= MAX_SCALARS_PER_VECTOR:
            raise UnsupportedError(f"it builds a vector from {len(others) + 1:,} separate values")
        return functools.reduce(
            lambda vector, x: self._select_positions(ids == x, self.get_scalar(x), vector),
            others,
            self.get_scalar(first),
        )
