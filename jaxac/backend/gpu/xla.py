"""Runs a program's scan for one run as ordinary JAX."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxac.backend.gpu.graph import Target
from jaxac.backend.gpu.program import Program
from jaxac.backend.words import decode_word, encode_word


class _ArrayTarget(Target):
    def __init__(self, vector_size: int) -> None:
        self._vector_size = vector_size

    def make_constant(self, value: np.ndarray) -> Array:
        return jnp.asarray(value)

    def broadcast_scalar(self, scalar: Array) -> Array:
        return lax.broadcast(scalar, (self._vector_size,))

    def reduce_vector(self, name: str, vector: Array) -> Array:
        return getattr(lax, name)(vector, (0,))


def scan_with_xla(
    program: Program, constants: list[Array], carry: list[Array], xs: Array
) -> tuple[list[Array], Array]:
    """`xs` and the `ys` are words, of shape (steps, values), so one kernel writes all the `ys`."""
    run_step = program.make_step(constants, _ArrayTarget(program.graph.vector_size))
    dtypes = [program.graph.nodes[index].dtype for index in program.xs]

    def run_packed_step(carry: list[Array], words: Array) -> tuple[list[Array], Array]:
        carry, ys = run_step(carry, [*map(decode_word, words, dtypes)])
        return carry, jnp.stack([*map(encode_word, ys)])

    return lax.scan(run_packed_step, carry, xs)
