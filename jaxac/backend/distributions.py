"""Arithmetic on categorical distributions, each of which is a row, in forms that XLA runs well."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxac.backend.arithmetic import clip
from jaxac.backend.layers import accelerator_forms


def sum_columns(x: Array, weights: Array) -> Array:
    """`x @ weights`. A CPU is faster with the product, and a GPU fuses the reduction."""
    return (x * weights).sum(-1) if accelerator_forms.value else x @ weights


def _compute_exponentials(logits: Array) -> tuple[Array, Array, Array]:
    shifted = logits - lax.stop_gradient(logits).max(-1, keepdims=True)
    exponentials = jnp.exp(shifted)
    return shifted, exponentials, sum_columns(exponentials, jnp.ones(logits.shape[-1]))


def compute_softmax(logits: Array) -> Array:
    _, exponentials, total = _compute_exponentials(logits)
    return exponentials * (1 / total)[..., None]


def compute_softmax_mean(logits: Array, values: Array) -> Array:
    _, exponentials, total = _compute_exponentials(logits)
    return sum_columns(exponentials, values) / total


def compute_cross_entropy(logits: Array, probabilities: Array) -> Array:
    shifted, _, total = _compute_exponentials(logits)
    return jnp.log(total) - sum_columns(probabilities * shifted, jnp.ones(logits.shape[-1]))


def spread_onto_integers(masses: Array, positions: Array) -> Array:
    """Divides each mass between the two column indices nearest to its position, linearly."""
    size = masses.shape[-1]
    positions = clip(positions, 0, size - 1)
    if accelerator_forms.value:  # A GPU's scatter adds in an arbitrary order.
        distances = abs(positions[..., None] - jnp.arange(size, dtype=positions.dtype))
        return (masses[..., None] * jax.nn.relu(1 - distances)).sum(-2)
    lower = jnp.minimum(jnp.floor(lax.stop_gradient(positions)), size - 2)
    upper_masses = masses * (positions - lower)
    indices = lower.astype(jnp.int32) + size * jnp.arange(len(masses), dtype=jnp.int32)[:, None]
    pairs = jnp.stack([masses - upper_masses, upper_masses], -1).reshape(-1, 2)
    dimensions = lax.ScatterDimensionNumbers((1,), (), (0,))
    return lax.scatter_add(
        jnp.zeros(masses.size, masses.dtype), indices.reshape(-1, 1), pairs, dimensions, mode="clip"
    ).reshape(masses.shape)
