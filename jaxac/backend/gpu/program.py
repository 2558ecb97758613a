"""A scan's body as a graph, and the registers that it needs."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from jax import Array

from jaxac.backend.gpu.graph import Graph, Target, UnsupportedError

THREAD_COUNTS = 4, 8, 16, 32, 64
"""How many GPU threads can share one run's vectors."""
REGISTER_COUNT = 255
"""The registers of one thread."""
MAX_THREAD_VALUES = 2 * REGISTER_COUNT
"""With the most threads, the values beyond the registers are spilled, to the L1 cache."""
TEMPORARY_VECTORS, TEMPORARY_SCALARS = 1, 16


class Program(NamedTuple):
    """The lists hold indices of nodes. The carry omits the values that a step never changes."""

    graph: Graph
    constants: list[int]
    carry: list[int]
    xs: list[int]
    next_carry: list[int]
    ys: list[int]

    def find_invariants(self) -> list[int]:
        return self.graph.find_invariants([*self.next_carry, *self.ys], [*self.carry, *self.xs])

    def list_constant_vectors(self) -> list[np.ndarray]:
        indices = self.graph.find_dependencies([*self.next_carry, *self.ys])
        return [x for x in map(self.graph.get_constant, indices) if x is not None and x.ndim]

    def make_step(self, constants: Sequence[Array], target: Target) -> Callable[..., Any]:
        """Computes what is the same in every step, and returns a body for `lax.scan`."""
        invariants = [x for x in self.find_invariants() if self._needs_register(x)]
        inputs = dict(zip(self.constants, constants, strict=True))
        values = self.graph.evaluate_nodes(invariants, inputs, target)
        known = inputs | dict(zip(invariants, values, strict=True))

        def run_step(carry: list[Array], xs: list[Array]) -> tuple[list[Array], list[Array]]:
            inputs = known | dict(zip([*self.carry, *self.xs], [*carry, *xs], strict=True))
            outputs = self.graph.evaluate_nodes([*self.next_carry, *self.ys], inputs, target)
            return outputs[: len(carry)], outputs[len(carry) :]

        return run_step

    def count_threads(self) -> int:
        held = [*self.carry, *self.xs, *filter(self._needs_register, self.find_invariants())]
        vector_count = sum(self.graph.nodes[index].is_vector for index in held)
        return count_threads(len(held) - vector_count, vector_count, self.graph.vector_size)

    def _needs_register(self, index: int) -> bool:
        node = self.graph.nodes[index]
        return node.operation != "broadcast" and (node.is_vector or node.operation != "constant")


def count_threads(scalar_count: int, vector_count: int, vector_size: int) -> int:
    """Returns the fewest threads whose registers hold a run. Each repeats the scalar work."""
    for count in THREAD_COUNTS:
        vector_values = (vector_count + TEMPORARY_VECTORS) * -(-vector_size // count)
        limit = MAX_THREAD_VALUES if count == THREAD_COUNTS[-1] else REGISTER_COUNT
        if vector_values + scalar_count + TEMPORARY_SCALARS <= limit:
            return count
    raise UnsupportedError(
        f"a run has {scalar_count:,} scalars and {vector_count:,} vectors of size {vector_size:,}, "
        f"and each of its {count} threads can hold {limit} values"
    )
