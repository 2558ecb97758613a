"""Runs a program's scan for a batch of runs as one Pallas kernel."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.experimental import pallas as pl

from jaxac.backend.gpu.program import Program
from jaxac.backend.gpu.thread_blocks import InterpretedBlock, MosaicBlock
from jaxac.backend.words import decode_word, encode_word


def scan_in_kernel(
    program: Program,
    first_indices: Array,
    constants: list[Array],
    carry: list[Array],
    xs: Array,
    *,
    interpret: bool,
) -> tuple[list[Array], Array]:
    """Returns the final carry and the `ys`. Every array has a leading axis of runs.

    `xs` and the `ys` are words, of shape (runs, steps, values). A thread block skips the steps
    before the least of its runs' `first_indices`.
    """
    (run_count, step_count, _), vector_size = xs.shape, program.graph.vector_size
    block = (InterpretedBlock if interpret else MosaicBlock)(program.count_threads(), vector_size)
    runs_per_block, padded_size = block.shape
    block_count = -(-run_count // runs_per_block)
    padded_count = block_count * runs_per_block

    def pack_arrays(arrays: Sequence[Array]) -> list[Array]:
        """Returns all scalars as one array of words, and all vectors as another."""
        return [
            _stack_padded([x for x in arrays if x.ndim == len(shape)], shape)
            for shape in [(padded_count,), (padded_count, padded_size)]
        ]

    first_steps = jnp.pad(first_indices, (0, padded_count - run_count), "edge").astype(jnp.int32)
    vectors = [np.tile(x, (runs_per_block, 1)) for x in program.list_constant_vectors()]
    ys_shape = jax.ShapeDtypeStruct((step_count, len(program.ys), padded_count), jnp.uint32)
    shapes = [*jax.eval_shape(pack_arrays, carry), ys_shape]
    kernel = block.launch_kernel(functools.partial(_run_block, program, block), shapes, block_count)
    scalar_words, vector_words, ys = kernel(
        first_steps.reshape(block_count, -1).min(1),
        _stack_padded([*map(jnp.asarray, vectors)], block.shape),
        jnp.pad(jnp.moveaxis(xs, 0, -1), [(0, 0), (0, 0), (0, padded_count - run_count)]),
        *pack_arrays([*constants, *carry]),
    )
    rows = iter(scalar_words[:, :run_count]), iter(vector_words[:, :run_count, :vector_size])
    results = [decode_word(next(rows[x.ndim - 1]), x.dtype) for x in carry]
    return results, jnp.moveaxis(ys[..., :run_count], -1, 0)


def _stack_padded(arrays: Sequence[Array], shape: tuple[int, ...]) -> Array:
    """Returns the arrays' words, each padded to `shape`. A kernel's operand cannot be empty."""
    words = [
        jnp.pad(encode_word(x), [(0, padding) for padding in np.subtract(shape, x.shape)])
        for x in arrays
    ]
    return jnp.stack(words or [jnp.zeros(shape, jnp.uint32)])


def _run_block(program: Program, block: InterpretedBlock, block_index: Array, *refs: Any) -> None:
    first_step_ref, constant_vector_ref, xs_ref, *packed_refs, ys_ref = refs
    nodes, runs = program.graph.nodes, pl.ds(block_index * block.shape[0], block.shape[0])

    def locate_nodes(indices: Sequence[int], scalar_ref: Any, vector_ref: Any) -> list[Any]:
        kinds = [nodes[index].is_vector for index in indices]
        return [
            (vector_ref if is_vector else scalar_ref).at[kinds[:i].count(is_vector), runs]
            for i, is_vector in enumerate(kinds)
        ]

    def load_node(index: int, ref: Any) -> Array:
        return decode_word(block.load_array(ref), nodes[index].dtype)

    def run_iteration(step: Array, carry: list[Array]) -> list[Array]:
        xs = [load_node(index, xs_ref.at[step, i, runs]) for i, index in enumerate(program.xs)]
        carry, ys = run_step(carry, xs)
        for i, y in enumerate(ys):
            block.store_array(ys_ref.at[step, i, runs], encode_word(y))
        return carry

    for i, vector in enumerate(program.list_constant_vectors()):
        words = block.load_array(constant_vector_ref.at[i])
        block.constant_vectors[vector.dtype, vector.tobytes()] = decode_word(words, vector.dtype)
    indices, constant_count = [*program.constants, *program.carry], len(program.constants)
    inputs = [*map(load_node, indices, locate_nodes(indices, *packed_refs[:2]))]
    run_step = program.make_step(inputs[:constant_count], block)
    bounds = first_step_ref[block_index], xs_ref.shape[0]
    carry = lax.fori_loop(*bounds, run_iteration, inputs[constant_count:])
    for ref, x in zip(locate_nodes(program.carry, *packed_refs[2:]), carry, strict=True):
        block.store_array(ref, encode_word(x))
