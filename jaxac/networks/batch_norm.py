"""The network of CrossQ and XQC, with batch normalisation before each activation."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxac.backend import batch_norm
from jaxac.backend.layers import apply_dense
from jaxac.core import Count, Fraction
from jaxac.networks.base import (
    Activation,
    Moments,
    Network,
    Weights,
    apply_activation,
    normalize_columns,
)


class BatchNormParams(NamedTuple):
    """The layers' vectors are concatenated, since each array costs an optimiser several kernels."""

    matrices: list[Array]
    scales: Array
    """Those of the input's normalisation, and then those of each hidden layer's."""
    offsets: Array
    """Those of each hidden layer, and then the last layer's bias. The input has none, since the
    next normalisation would subtract it."""

    def split_by_input(self, vector: Array) -> Sequence[Array]:
        """Splits a vector such as `scales` into a part for each matrix's inputs."""
        return lax.split(vector, [len(matrix) for matrix in self.matrices])

    def split_offsets(self) -> Sequence[Array]:
        return lax.split(self.offsets, [matrix.shape[1] for matrix in self.matrices])


class BatchNormMLP(Network):
    """Normalises its input, then applies bias-free layers, each normalised before its activation.

    A normalisation is scale · (x - mean) / √(variance + 0.001) + offset, with a learned scale and
    offset. `apply_to_batch` uses the statistics of its batch, and a call uses their running
    averages, which decay by `momentum` in each optimiser step. Each unit's incoming weights start
    with a length of 1, and with `unit_weights` they keep it.

    >>> network = BatchNormMLP(hidden=(8,))
    >>> network(network.create(jax.random.key(0), 3, 2), jnp.ones((5, 3))).shape
    (5, 2)
    """

    hidden: tuple[Count, ...] = (64, 64)
    activation: Activation = "relu"
    momentum: Fraction = 0.99
    unit_weights: bool = False

    def create(self, key: Array, inputs: int, outputs: int) -> Weights:
        shapes = list(itertools.pairwise((inputs, *self.hidden, outputs)))
        sizes = [m * n for m, n in shapes]
        draws = lax.split(jax.random.normal(key, (sum(sizes),)), sizes)
        matrices = [*map(normalize_columns, map(jnp.reshape, draws, shapes))]
        scales, offsets = jnp.ones(inputs + sum(self.hidden)), jnp.zeros(sum(self.hidden) + outputs)
        return Weights(
            BatchNormParams(matrices, scales, offsets), Moments.make_standard(len(scales))
        )

    def __call__(self, weights: Weights, x: Array) -> Array:
        params, (mean, variance) = weights
        gains = params.split_by_input(batch_norm.compute_gain(params.scales, variance))
        means, offsets = params.split_by_input(mean), params.split_offsets()
        x = gains[0] * (x - means[0])
        for index, matrix in enumerate(params.matrices[:-1], 1):
            x = gains[index] * (x @ matrix - means[index]) + offsets[index - 1]
            x = apply_activation(self.activation, x)
        return apply_dense(x, params.matrices[-1], offsets[-1])

    def apply_to_batch(
        self, weights: Weights, inputs: Array, row_weights: Array, joint_inputs: Array | None = None
    ) -> Array:
        return self._apply_layers(weights.params, inputs, row_weights, joint_inputs)[0]

    def track_statistics(
        self,
        weights: Weights,
        inputs: Array,
        row_weights: Array,
        joint_inputs: Array | None = None,
        step_count: int = 1,
    ) -> Weights:
        # XLA shares this pass with the identical one in the first step's loss.
        new = self._apply_layers(weights.params, inputs, row_weights, joint_inputs)[1]
        rate = 1 - self.momentum**step_count
        statistics = jax.tree.map(lambda x, y: x + rate * (y - x), weights.statistics, new)
        return weights._replace(statistics=statistics)

    def constrain(self, trainable: BatchNormParams) -> BatchNormParams:
        if not self.unit_weights:
            return trainable
        return trainable._replace(matrices=[*map(normalize_columns, trainable.matrices)])

    def _apply_layers(
        self, params: BatchNormParams, x: Array, row_weights: Array, joint_inputs: Array | None
    ) -> tuple[Array, Moments]:
        """Returns the outputs for `x`, and the batch's statistics."""
        row_count, row_weights = len(x), jnp.broadcast_to(row_weights, len(x))
        if joint_inputs is not None:
            x, row_weights = jnp.vstack([x, joint_inputs]), jnp.tile(row_weights / 2, 2)
        if len(x) < 2:
            raise ValueError(
                "BatchNormMLP needs at least 2 rows for a batch's statistics; got 1, as with "
                "batch_size=1 or an agent that learns from single transitions"
            )
        scales, offsets = params.split_by_input(params.scales), params.split_offsets()
        x, mean, variance = batch_norm.center_columns(x, row_weights)
        means, variances = [mean], [variance]
        # The input's gain multiplies the first matrix, which spares the gradient of the batch.
        input_gain, (first, *others) = batch_norm.compute_gain(scales[0], variance), params.matrices
        *matrices, last = input_gain[:, None] * first, *others
        for index, matrix in enumerate(matrices, 1):
            needed_rows = row_count if index == len(matrices) else len(x)
            x, mean, variance = batch_norm.apply_normalized_dense(
                x, matrix, scales[index], offsets[index - 1], row_weights, needed_rows
            )
            x = apply_activation(self.activation, x)
            means, variances = [*means, mean], [*variances, variance]
        statistics = Moments(jnp.concatenate(means), jnp.concatenate(variances))
        return apply_dense(x[:row_count], last, offsets[-1]), statistics
