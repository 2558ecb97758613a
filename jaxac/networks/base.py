"""The contract of a network, and what the built-in ones share."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple, get_args

import chex
import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxac.backend.arithmetic import relu
from jaxac.backend.layers import sum_rows
from jaxac.core import Struct

ActivationName = Literal[
    "celu", "elu", "gelu", "hard_sigmoid", "hard_silu", "hard_swish", "hard_tanh", "identity",
    "leaky_relu", "log_sigmoid", "mish", "relu", "relu6", "selu", "sigmoid", "silu", "soft_sign",
    "softplus", "sparse_plus", "sparse_sigmoid", "squareplus", "swish", "tanh",
]  # fmt: skip
ACTIVATIONS = {name: getattr(jax.nn, name) for name in get_args(ActivationName)}
"""The element-wise functions of `jax.nn` that are defined on all real numbers."""
Activation = ActivationName | Callable[[Array], Array]
EPSILON = 1e-5


class Moments(NamedTuple):
    """The mean and the variance of each dimension of some vectors."""

    mean: Array
    variance: Array

    @classmethod
    def make_standard(cls, size: int) -> "Moments":
        return cls(jnp.zeros(size), jnp.ones(size))

    def blend(self, batch: Array, share: Array, rate: Any = 1) -> "Moments":
        """Returns the moments of a mixture, `rate` of which is `batch` with row weights `share`."""
        chex.assert_shape(batch, (len(share), len(self.mean)))
        mean = (1 - rate) * self.mean + rate * (share @ batch)
        old_variance = (1 - rate) * (self.variance + (self.mean - mean) ** 2)
        return Moments(mean, old_variance + rate * (share @ (batch - mean) ** 2))

    def standardize(self, x: Array) -> Array:
        return (x - self.mean) * lax.rsqrt(self.variance + EPSILON)


class Weights(NamedTuple):
    """What a network has learned."""

    params: Any
    """The network's arrays. An optimiser changes those of `Network.get_trainable`."""
    statistics: Any = None
    """The rest of its state, which no optimiser changes."""


class Network(Struct):
    """A function of one vector, or of a batch with a vector in each row."""

    def create(self, key: Array, inputs: int, outputs: int) -> Weights:
        """Returns new weights."""
        raise NotImplementedError

    def __call__(self, weights: Weights, x: Array) -> Array:
        raise NotImplementedError

    def calibrate(self, weights: Weights, batch: Array, share: Array, rate: Any = 1) -> Weights:
        """Moves the statistics, if there are any, by `rate` towards those of a batch."""
        return weights

    def apply_to_batch(
        self, weights: Weights, inputs: Array, row_weights: Array, joint_inputs: Array | None = None
    ) -> Array:
        """Returns the outputs in a loss or a target, which may depend on the batch's statistics.

        `joint_inputs` has the shape of `inputs`. Its rows count only in those statistics.
        """
        return self(weights, inputs)

    def track_statistics(
        self,
        weights: Weights,
        inputs: Array,
        row_weights: Array,
        joint_inputs: Array | None = None,
        step_count: int = 1,
    ) -> Weights:
        """Updates the running averages of `apply_to_batch`'s statistics, for `step_count` steps."""
        return weights

    def constrain(self, trainable: Any) -> Any:
        """Projects the result of an optimiser step onto the allowed values."""
        return trainable

    def get_trainable(self, weights: Weights) -> Any:
        """Returns `weights.params`, with None for each leaf that an optimiser must not change."""
        return weights.params

    def start_step(self, weights: Weights, index: Array | int) -> Weights:
        """Returns `weights` in training mode, with the dropout masks of a fit's step `index`."""
        return weights

    def finish_steps(
        self, weights: Weights, batch: Array, share: Array, rate: Any, step_count: int
    ) -> Weights:
        """Returns the weights to keep after `step_count` optimiser steps on a batch."""
        return self.calibrate(weights, batch, share, rate)


def replace_trainable(weights: Weights, trainable: Any) -> Weights:
    """Returns `weights` with new values of what `Network.get_trainable` returned."""
    params = jax.tree.map(
        lambda new, old: old if new is None else new,
        trainable,
        weights.params,
        is_leaf=lambda x: x is None,
    )
    return weights._replace(params=params)


def apply_activation(activation: Activation, x: Array) -> Array:
    function = activation if callable(activation) else ACTIVATIONS[activation]
    return relu(x) if function is jax.nn.relu else function(x)


def normalize_columns(matrix: Array) -> Array:
    """Rescales each unit's incoming weights to a length of 1. A column of zeros is unchanged."""
    squared_length = sum_rows(matrix**2)
    return matrix * lax.rsqrt(jnp.where(squared_length > 0, squared_length, 1))
