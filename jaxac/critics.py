"""Linear critics. Equation numbers are those of Zhang et al. (2016).

A critic moves its weights ξ by the TD error times a gain. It finds the gain from the eligibility
trace z, and from `difference`, which is ψ - γφ': this step's features less the next step's.
"""

import chex
import jax.numpy as jnp
from jax import Array

from jaxac.backend import low_rank
from jaxac.backend.arithmetic import dot, get_padded_size, pad_to_matrix
from jaxac.core import NonNegative, Positive, Struct

__all__ = ["RLS", "TD"]


class TD(Struct):
    """TD(λ), the critic of Algorithm 3. It keeps no memory."""

    learning_rate: NonNegative

    def init(self, size: int) -> None:
        """Returns the initial memory, which is empty."""
        return None

    def gain(self, memory: None, trace: Array, difference: Array) -> tuple[Array, None]:
        """Returns the gain, shaped as the trace, and the next memory."""
        return self.learning_rate * trace, None  # Eq. 39


class RLS(Struct):
    """Recursive least-squares TD(λ), the critic of Algorithm 2. Its memory is the matrix P."""

    p0: Positive = 0.15

    def init(self, size: int) -> Array:
        """Returns P for `size` weights, padded to a multiple of 16 rows and columns."""
        return self.p0 * jnp.eye(get_padded_size(size))

    def gain(self, p: Array, trace: Array, difference: Array) -> tuple[Array, Array]:
        """Returns the gain, shaped as the trace, and the next P."""
        chex.assert_equal_size([trace, difference])
        chex.assert_shape(
            stored := low_rank.get_stored_array(p), (get_padded_size(trace.size),) * 2
        )
        z, d = pad_to_matrix(trace, stored), pad_to_matrix(difference, stored)
        g, h = low_rank.multiply(p, z, d)  # Pz and dᵀP
        gain = g / (1 + dot(d, g))  # Eq. 31
        p = low_rank.subtract_outer(p, gain, h)  # Eq. 30
        return gain[: trace.size].reshape(trace.shape), p
