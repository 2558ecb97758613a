"""The multilayer perceptron."""

import itertools
from typing import Any, Literal

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxac.backend.layers import apply_dense
from jaxac.core import Count, Positive
from jaxac.networks.base import (
    EPSILON,
    Activation,
    Moments,
    Network,
    Weights,
    apply_activation,
    normalize_columns,
)

Normalization = Literal["none", "layer", "batch"]


class MLP(Network):
    """Dense layers, the last of them linear. Its `params` hold a matrix and a bias for each.

    Layer normalisation comes before each activation. Batch normalisation comes before each hidden
    layer, so on the input too, and uses the statistics that `calibrate` stored. Neither learns a
    scale or a shift. Parameters start uniform within ±1/√inputs; or, if `init_std` is given, the
    matrices start normal and the biases at 0. With `unit_weights`, each unit's incoming weights
    have a length of 1, initially and after every optimiser step.

    >>> network = MLP(hidden=(8,))
    >>> network(network.create(jax.random.key(0), 3, 2), jnp.ones((5, 3))).shape
    (5, 2)
    """

    hidden: tuple[Count, ...] = (64, 64)
    activation: Activation = "relu"
    normalization: Normalization = "none"
    init_std: Positive | None = None
    unit_weights: bool = False

    def create(self, key: Array, inputs: int, outputs: int) -> Weights:
        shapes, params = list(itertools.pairwise((inputs, *self.hidden, outputs))), []
        # One draw serves all layers, since each further one would add to the compile time.
        sizes = [(m + 1) * n for m, n in shapes]
        if self.init_std is None:
            draws = jax.random.uniform(key, (sum(sizes),), minval=-1)
        else:
            draws = self.init_std * jax.random.normal(key, (sum(sizes),))
        for draw, (m, n) in zip(lax.split(draws, sizes), shapes, strict=True):
            if self.init_std is None:
                params.append((draw[n:].reshape(m, n) / m**0.5, draw[:n] / m**0.5))
            else:
                params.append((draw[n:].reshape(m, n), jnp.zeros(n)))
        batch = self.normalization == "batch"
        statistics = [Moments.make_standard(m) if batch else None for m, _ in shapes[:-1]]
        return Weights(self.constrain(params), statistics)

    def constrain(self, trainable: Any) -> Any:
        if not self.unit_weights:
            return trainable
        return [(normalize_columns(matrix), bias) for matrix, bias in trainable]

    def __call__(self, weights: Weights, x: Array) -> Array:
        *layers, (matrix, bias) = weights.params
        for layer, moments in zip(layers, weights.statistics, strict=True):
            x = self._apply_layer(layer, moments, x)
        return apply_dense(x, matrix, bias)

    def calibrate(self, weights: Weights, batch: Array, share: Array, rate: Any = 1) -> Weights:
        if self.normalization != "batch":
            return weights
        statistics = []
        for layer, moments in zip(weights.params[:-1], weights.statistics, strict=True):
            statistics.append(moments.blend(batch, share, rate))
            batch = self._apply_layer(layer, statistics[-1], batch)
        return Weights(weights.params, statistics)

    def _apply_layer(self, layer: tuple[Array, Array], moments: Moments | None, x: Array) -> Array:
        x, (matrix, bias) = x if moments is None else moments.standardize(x), layer
        if self.normalization == "layer":  # Centring the weights spares a pass over the batch.
            x = _normalize_rms(
                apply_dense(x, matrix - matrix.mean(1, keepdims=True), bias - bias.mean())
            )
        else:
            x = apply_dense(x, matrix, bias)
        return apply_activation(self.activation, x)


def _normalize_rms(x: Array) -> Array:
    return x * lax.rsqrt(jnp.mean(x**2, -1, keepdims=True) + EPSILON)
