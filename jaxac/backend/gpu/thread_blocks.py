"""The targets of a kernel: a block of 128 threads, which holds a few runs."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import mosaic_gpu as plgpu
from jax.extend.core import Primitive

from jaxac.backend.gpu.graph import Target
from jaxac.backend.words import encode_word

BLOCK_THREADS, WARP_THREADS = 128, 32


class InterpretedBlock(Target):
    """A scalar has a row for each run, and a vector has padded columns too."""

    def __init__(self, thread_count: int, vector_size: int) -> None:
        self.thread_count, self.vector_size = thread_count, vector_size
        self.shape = BLOCK_THREADS // thread_count, vector_size + -vector_size % thread_count
        self.constant_vectors: dict[tuple[Any, bytes], Array] = {}

    def launch_kernel(self, body: Callable[..., None], outputs: Any, block_count: int) -> Callable:
        def run_block(*refs: Any) -> None:
            body(pl.program_id(0), *refs)

        return pl.pallas_call(run_block, outputs, grid=(block_count,), interpret=True)

    def set_layout(self, x: Array) -> Array:
        return x

    def load_array(self, ref: Any) -> Array:
        return ref[...]

    def store_array(self, ref: Any, x: Array) -> None:
        ref[...] = x

    def get_columns(self, shape: tuple[int, int]) -> Array:
        return lax.broadcasted_iota(jnp.int32, shape, 1)

    def apply_primitive(self, primitive: Primitive, operands: list[Array], params: dict) -> Array:
        """Gives XLA's results where LLVM's are undefined: `fold_in` itself shifts by 32 bits."""
        x, y = operands[0], operands[-1]

        def fill(value: int, dtype: Any = x.dtype) -> Array:
            return self.set_layout(lax.full(x.shape, np.array(value).astype(dtype)))

        if primitive.name.startswith("shift"):
            is_valid = encode_word(y) < fill(32, np.uint32)
            if primitive is lax.shift_right_arithmetic_p:
                return primitive.bind(x, lax.select(is_valid, y, fill(31)))
            return lax.select(is_valid, primitive.bind(x, y), fill(0))
        if primitive in (lax.div_p, lax.rem_p) and x.dtype != jnp.float32:
            is_valid = y != fill(0)
            result = primitive.bind(x, lax.select(is_valid, y, fill(1)))
            return lax.select(is_valid, result, x if primitive is lax.rem_p else fill(-1))
        return primitive.bind(*operands, **params)

    def make_constant(self, value: np.ndarray) -> Array:
        if value.ndim:
            return self.constant_vectors[value.dtype, value.tobytes()]
        return self.set_layout(lax.full(self.shape[:1], value))

    def broadcast_scalar(self, scalar: Array) -> Array:
        return self.set_layout(lax.broadcast_in_dim(scalar, self.shape, (0,)))

    def reduce_vector(self, name: str, vector: Array) -> Array:
        if remainder := self.vector_size % self.thread_count:
            # Only each thread's last register is masked: the compiler folds the constant part.
            mask = self.get_columns((self.shape[0], self.thread_count)) < remainder
            if whole_size := self.vector_size - remainder:
                constant = self.set_layout(lax.full((self.shape[0], whole_size), True))
                mask = lax.concatenate([constant, mask], 1)
            identity = self.set_layout(lax.full(self.shape, _get_identity(name, vector.dtype)))
            vector = lax.select(mask, vector, identity)
        return getattr(lax, name)(vector, (1,))


class MosaicBlock(InterpretedBlock):
    """Each of a run's n threads holds every n-th element of its vectors, and all its scalars."""

    def launch_kernel(self, body: Callable[..., None], outputs: Any, block_count: int) -> Callable:
        def run_block(*refs: Any) -> None:
            body(lax.axis_index("block"), *refs)

        params = plgpu.CompilerParams(
            lowering_semantics=plgpu.LoweringSemantics.Lane,
            unsafe_no_auto_barriers=True,  # No array is both read and written.
        )
        grid: dict[str, Any] = {"grid": (block_count,), "grid_names": ("block",)}
        return plgpu.kernel(run_block, out_type=outputs, compiler_params=params, **grid)

    def set_layout(self, x: Array) -> Array:
        return plgpu.layout_cast(x, self._get_layout(x.ndim))

    def load_array(self, ref: Any) -> Array:
        return plgpu.load(ref, layout=self._get_layout(ref.ndim), optimized=False)

    def store_array(self, ref: Any, x: Array) -> None:
        if jax.__version_info__ < (0, 12):
            ref[...] = x
        else:
            plgpu.store(ref, x, optimized=False)

    def get_columns(self, shape: tuple[int, int]) -> Array:
        return plgpu.broadcasted_iota(jnp.int32, shape, 1, layout=self._get_layout(2))

    def _get_layout(self, rank: int) -> Any:
        """The arguments are the tiles, then the axes of warps, of lanes and within a register."""
        rows, columns = self.shape[0], self.thread_count
        if columns > WARP_THREADS:
            tiles, axes = [(rows, columns), (WARP_THREADS,)], [(-4, -3), (-2,)]
        elif columns == WARP_THREADS:
            tiles, axes = [(rows, columns)], [(-3,), (-2,)]
        else:
            tiles, axes = [(rows, columns), (WARP_THREADS // columns, columns)], [(-5,), (-3, -2)]
        layout = plgpu.Layout.TILED(plgpu.Tiling((*tiles, (1,))), *axes, -1)
        return layout if rank == 2 else layout.reduce(1)


def _get_identity(name: str, dtype: Any) -> np.ndarray:
    if name == "reduce_sum":
        return np.zeros((), dtype)
    is_float = jnp.issubdtype(dtype, jnp.floating)
    low, high = (-np.inf, np.inf) if is_float else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return np.array(low if name == "reduce_max" else high, dtype)
