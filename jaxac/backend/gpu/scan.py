"""`lax.scan` for one run, with every array split into scalars and vectors."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.custom_batching import custom_vmap
from jax.interpreters.partial_eval import dce_jaxpr

from jaxac.backend.gpu import elements
from jaxac.backend.gpu.program import Program, count_threads
from jaxac.backend.gpu.splitting import translate_open_jaxpr
from jaxac.backend.gpu.xla import scan_with_xla
from jaxac.backend.words import decode_word, encode_word

type Parts = list[Array]


class SplitScan:
    """A scan of `body` over the last axis of `xs`. Its `ys` have the steps on the last axis too.

    An axis of `vector_size` elements is a vector, and all other axes are unrolled. `xs` and `ys`
    must have no vectors. It raises `UnsupportedError` if a kernel cannot run `body`.
    """

    def __init__(self, body: Callable[..., Any], carry: Any, xs: Any, vector_size: int) -> None:
        carry = jax.tree.map(jnp.asarray, carry)
        self._carry, self._vector_size = carry, vector_size
        self._check_size()
        x = jax.eval_shape(lambda: jax.tree.map(lambda x: x[..., 0], xs))
        traced, (_, self._y_shapes) = jax.make_jaxpr(body, return_shape=True)(carry, x)
        jaxpr, _ = dce_jaxpr(traced.jaxpr, [True] * len(traced.out_avals), instantiate=True)

        self._graph = graph = elements.ElementGraph(vector_size)
        self._values: dict[int, Array] = {}
        constants = [
            self._add_input(c) if isinstance(c, jax.core.Tracer) else graph.make_constants(c)
            for c in traced.consts
        ]
        carry_ids = [*map(self._add_input, jax.tree.leaves(carry))]
        x_ids = [*map(self._add_steps, jax.tree.leaves(xs))]
        outputs = translate_open_jaxpr(graph, jaxpr, [*constants, *carry_ids, *x_ids])

        self._carry_nodes = self._list_nodes(carry_ids, carry)
        next_nodes = self._list_nodes(outputs[: len(carry_ids)], carry)
        changes = {a: b for a, b in zip(self._carry_nodes, next_nodes, strict=True) if a != b}
        x_nodes = self._list_scalars(x_ids, x)
        y_nodes = self._list_scalars(outputs[len(carry_ids) :], self._y_shapes)
        used = graph.find_dependencies([*changes.values(), *y_nodes], {*changes, *x_nodes})
        constant_nodes = [index for index in used if index in self._values]
        self.program = Program(
            graph, constant_nodes, [*changes], x_nodes, [*changes.values()], y_nodes
        )
        self.thread_count = self.program.count_threads()

    def run_with_xla(self) -> tuple[Any, Any]:
        """XLA fuses the scalars' arithmetic into far fewer kernels than that of small arrays."""
        return self._join_results(*scan_with_xla(self.program, *self._get_arguments()))

    def run_in_kernel(self, first_index: Array, *, interpret: bool) -> tuple[Any, Any]:
        """Runs a batch under `vmap` as one kernel.

        The steps before `first_index` must leave the carry unchanged, and their `ys` are undefined.
        """
        from jaxac.backend.gpu.kernel import scan_in_kernel  # Pallas is slow to import.

        @custom_vmap
        def scan_run(_: Array, *arguments: Any) -> tuple[Parts, Array]:
            return scan_with_xla(self.program, *arguments)

        scan_batch = jax.jit(functools.partial(scan_in_kernel, self.program, interpret=interpret))

        @scan_run.def_vmap
        def _(run_count: int, is_batched: Any, *arguments: Any) -> Any:
            def broadcast(x: Array, is_batched: bool) -> Array:
                return x if is_batched else jnp.broadcast_to(x, (run_count, *x.shape))

            results = scan_batch(*jax.tree.map(broadcast, [*arguments], is_batched))
            return results, jax.tree.map(lambda _: True, results)

        return self._join_results(*scan_run(first_index, *self._get_arguments()))

    def _check_size(self) -> None:
        """Refuses a large state before anything is traced."""
        arrays, size = jax.tree.leaves(self._carry), self._vector_size
        scalars = sum(x.size for x in arrays if elements.find_vector_axis(x.shape, size) is None)
        count_threads(scalars, (sum(x.size for x in arrays) - scalars) // size, size)

    def _add_input(self, array: Array) -> np.ndarray:
        if elements.is_key(array):
            return self._graph.wrap_keys(self._add_input(jax.random.key_data(array)))
        indices, ids = self._graph.make_inputs(array)
        self._values |= zip(indices, elements.split_array(array, self._vector_size), strict=True)
        return ids

    def _add_steps(self, array: Array) -> np.ndarray:
        """Adds a scalar input for each element of a step, whose value has an axis of steps."""
        if elements.is_key(array):
            return self._graph.wrap_keys(self._add_steps(jax.random.key_data(array).mT))
        rows = array.reshape(-1, array.shape[-1])
        indices = [self._graph.add_input(array.dtype, is_vector=False) for _ in range(len(rows))]
        self._values |= zip(indices, rows, strict=True)
        return np.reshape(indices, array.shape[:-1]).astype(int) * self._vector_size

    def _unwrap_keys(self, ids: list[np.ndarray], arrays: Any) -> list[np.ndarray]:
        pairs = zip(ids, jax.tree.leaves(arrays), strict=True)
        return [self._graph.unwrap_keys(x) if elements.is_key(like) else x for x, like in pairs]

    def _list_nodes(self, ids: list[np.ndarray], arrays: Any) -> list[int]:
        return [i for x in self._unwrap_keys(ids, arrays) for i in self._graph.split_exactly(x)]

    def _list_scalars(self, ids: list[np.ndarray], arrays: Any) -> list[int]:
        return [self._graph.get_scalar(i) for x in self._unwrap_keys(ids, arrays) for i in x.flat]

    def _get_arguments(self) -> tuple[Parts, Parts, Array]:
        program, values = self.program, self._values
        xs = jnp.stack([encode_word(values[index]) for index in program.xs], 1)
        return [values[i] for i in program.constants], [values[i] for i in program.carry], xs

    def _join_results(self, carry: Parts, ys: Array) -> tuple[Any, Any]:
        values = self._values | dict(zip(self.program.carry, carry, strict=True))
        parts, columns = iter(values[index] for index in self._carry_nodes), iter(ys.T)

        def join_carry(like: Any) -> Array:
            if elements.is_key(like):
                data = join_carry(jax.random.key_data(like))
                return jax.random.wrap_key_data(data, dtype=like.dtype)
            count = elements.count_parts(like.shape, self._vector_size)
            own_parts = [next(parts) for _ in range(count)]
            joined = elements.join_array(own_parts, like.shape, self._vector_size, jnp)
            return joined.astype(like.dtype)

        def join_steps(like: Any) -> Array:
            words = jnp.stack([next(columns) for _ in range(like.size)])
            return decode_word(words, like.dtype).reshape(*like.shape, -1)

        return jax.tree.map(join_carry, self._carry), jax.tree.map(join_steps, self._y_shapes)
