"""How an action-value critic represents a return: as its mean, or as a distribution.

A head interprets a network's outputs, which hold those of each critic in turn along the last axis.
"""

from typing import Annotated

import jax
import jax.numpy as jnp
from jax import Array

from jaxac.backend import distributions
from jaxac.core import Positive, Range, Struct

__all__ = ["Categorical", "Scalar"]

AtomCount = Annotated[int, Range(2)]


class Scalar(Struct):
    """One output for each critic, which is fitted by least squares."""

    @property
    def size(self) -> int:
        """The number of outputs of one critic."""
        return 1

    def compute_values(self, outputs: Array) -> Array:
        """Returns each critic's value along the last axis."""
        return outputs

    def compute_targets(
        self, next_outputs: Array, reward: Array, discount: Array, cost: Array | None = None
    ) -> Array:
        """Returns y = reward + discount · (Q' - cost), for the lowest Q' among the critics."""
        next_value = next_outputs.min(-1)
        return reward + discount * (next_value if cost is None else next_value - cost)

    def get_target_values(self, targets: Array) -> Array:
        return targets

    def compute_losses(self, outputs: Array, targets: Array) -> Array:
        """Returns ½(Q - y)², with a row for each target and a column for each critic."""
        return (outputs - targets[:, None]) ** 2 / 2


class Categorical(Struct):
    """Logits over evenly spaced returns, fitted by cross-entropy (Bellemare et al. 2017).

    >>> head = Categorical(atom_count=3, max_value=1)
    >>> next_logits = jnp.log(jnp.array([[0.0, 0.5, 0.5]]))  # The returns 0 and 1.
    >>> head.compute_targets(next_logits, jnp.array([-0.25]), jnp.array([0.5])).tolist()
    [[0.125, 0.75, 0.125]]
    """

    atom_count: AtomCount = 101
    max_value: Positive = 5.0

    @property
    def size(self) -> int:
        """The number of outputs of one critic."""
        return self.atom_count

    @property
    def atoms(self) -> Array:
        """The returns, from -`max_value` to `max_value`."""
        return self.max_value * jnp.linspace(-1, 1, self.atom_count)

    def compute_values(self, outputs: Array) -> Array:
        """Returns the mean of each critic's distribution along the last axis."""
        values = [distributions.compute_softmax_mean(x, self.atoms) for x in self._split(outputs)]
        return jnp.stack(values, -1)

    def compute_targets(
        self, next_outputs: Array, reward: Array, discount: Array, cost: Array | None = None
    ) -> Array:
        """Returns the distribution of reward + discount · (Z' - cost), projected onto the atoms.

        In each row, Z' is the distribution with the lowest mean among the critics. The projection
        clips a return to the atoms' range, and divides its probability between the two nearest
        atoms so as to preserve its mean.
        """
        lowest = self.compute_values(next_outputs).argmin(-1)[:, None]
        probabilities = jax.lax.select_n(
            jnp.broadcast_to(lowest, (len(reward), self.atom_count)),
            *map(distributions.compute_softmax, self._split(next_outputs)),
        )
        next_returns = self.atoms if cost is None else self.atoms - cost[:, None]
        returns = reward[:, None] + discount[:, None] * next_returns
        positions = (returns / self.max_value + 1) * ((self.atom_count - 1) / 2)
        return distributions.spread_onto_integers(probabilities, positions)

    def get_target_values(self, targets: Array) -> Array:
        return distributions.sum_columns(targets, self.atoms)

    def compute_losses(self, outputs: Array, targets: Array) -> Array:
        """Returns the cross-entropy, with a row for each target and a column for each critic."""
        losses = [distributions.compute_cross_entropy(x, targets) for x in self._split(outputs)]
        return jnp.stack(losses, -1)

    def _split(self, outputs: Array) -> list[Array]:
        return jnp.split(outputs, outputs.shape[-1] // self.atom_count, -1)
