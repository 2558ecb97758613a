"""The function of the features φ(s) that a compatible agent's policy is built on.

Its outputs are the mean action and, if σ is learned, what scales σ. A direction in its parameters,
such as the advantage's weights w, is a matrix with rows as long as φ, and so stacks with v.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree

from jaxac.backend.arithmetic import dot
from jaxac.core import Struct
from jaxac.networks import Network, Weights, replace_trainable

STATISTICS_RATE = 1e-4
"""One step's weight in a network's batch statistics."""


class LinearActor(Struct):
    """θφ(s), with a row of θ for each output."""

    def init(self, key: Array, feature_count: int, output_count: int) -> Any:
        return jnp.zeros((output_count, feature_count))

    def __call__(self, theta: Any, phi: Array) -> Array:
        return dot(theta, phi)

    def compute_jvp(self, theta: Any, phi: Array, direction: Array) -> Array:
        """Returns each output's derivative along a direction."""
        return dot(direction, phi)

    def compute_vjp(self, theta: Any, phi: Array, weights: Array) -> Array:
        """Returns the gradient of a weighted sum of the outputs, as a direction."""
        return jnp.outer(weights, phi)

    def apply_update(self, theta: Any, direction: Array) -> Any:
        return theta + direction

    def start_step(self, theta: Any) -> Any:
        """Returns θ as the compatible features use it: in a network, with dropout."""
        return theta

    def finish_step(self, theta: Any, phi: Array) -> Any:
        """Returns θ as the policy uses it, with any batch statistics updated."""
        return theta


class NetworkActor(Struct):
    """`LinearActor`'s methods for any network, by automatic differentiation."""

    network: Network

    def init(self, key: Array, feature_count: int, output_count: int) -> Weights:
        return self.network.create(key, feature_count, output_count)

    def __call__(self, theta: Weights, phi: Array) -> Array:
        return self.network(theta, phi)

    def compute_jvp(self, theta: Weights, phi: Array, direction: Array) -> Array:
        zero = jnp.zeros_like(direction)
        return jax.jvp(lambda d: self(self.apply_update(theta, d), phi), (zero,), (direction,))[1]

    def compute_vjp(self, theta: Weights, phi: Array, weights: Array) -> Array:
        trainable = self.network.get_trainable(theta)
        _, backward = jax.vjp(lambda x: self(replace_trainable(theta, x), phi), trainable)
        flat, _ = ravel_pytree(backward(weights))
        return jnp.pad(flat, (0, -len(flat) % len(phi))).reshape(-1, len(phi))

    def apply_update(self, theta: Weights, direction: Array) -> Weights:
        flat, unravel = ravel_pytree(self.network.get_trainable(theta))
        return replace_trainable(theta, unravel(flat + direction.ravel()[: len(flat)]))

    def start_step(self, theta: Weights) -> Weights:
        return self.network.start_step(theta, 0)

    def finish_step(self, theta: Weights, phi: Array) -> Weights:
        return self.network.finish_steps(theta, phi[None], jnp.ones(1), STATISTICS_RATE, 1)
