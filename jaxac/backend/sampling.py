"""Random draws that are merged into one, because each costs many kernels."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxac.backend.layers import accelerator_forms


def draw_bits_and_normals(key: Array, shape: tuple[int, int, int, int]) -> tuple[Array, Array]:
    """Returns uint32 values of shape (a, c), and standard normals of `shape`, (a, b, c, d)."""
    a, b, c, d = shape
    bits = jax.random.bits(key, (a, 1 + b * d, c), jnp.uint32)
    uniform = ((bits[:, 1:] >> 9).astype(float) + 0.5) * 2.0**-22 - 1
    return bits[:, 0], 2**0.5 * lax.erf_inv(uniform).reshape(a, b, d, c).mT


def get_last_axis_item(draws: Array, index: Array) -> Array:
    """Returns `draws[..., index]`, also for random keys."""
    # JAX's key reuse checker treats the use of one key as a use of the whole array.
    is_key = jax.dtypes.issubdtype(draws.dtype, jax.dtypes.prng_key)
    draws = jax.random.clone(draws) if is_key else draws
    if accelerator_forms.value:  # Under `vmap`, indexing takes a kernel to build its indices.
        return jnp.take(draws, index, -1, mode="clip")
    return draws[..., index]
