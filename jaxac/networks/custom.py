"""A user's model as a network."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxac.frameworks.batches import Runner, create_runner
from jaxac.frameworks.models import Layout
from jaxac.networks.base import Moments, Network, Weights


class Custom(Network):
    """A model of your own, as `init(key, x)` and `apply(model, x)` for one input vector `x`.

    `init` returns a pytree, Flax linen variables, a Flax NNX module, an Equinox module, or an
    Equinox module and its state. For a module, `apply` defaults to calling it. Dropout and batch
    normalisation are in training mode only in the network's own optimiser steps.
    """

    init: Callable[..., Any]
    apply: Callable[..., Any] | None = None

    def create(self, key: Array, inputs: int, outputs: int) -> Weights:
        return Weights(*create_runner(self.init, self.apply, key, inputs, outputs))

    def __call__(self, weights: Weights, x: Array) -> Array:
        return self._get_runner(weights).compute_outputs(self.apply, weights.params, jnp.asarray(x))

    def get_model(self, weights: Weights) -> Any:
        """Returns the weights in the form that `init` returns, such as a module."""
        return self._get_runner(weights).layout.rebuild(weights.params)

    def calibrate(self, weights: Weights, batch: Array, share: Array, rate: Any = 1) -> Weights:
        """A layer's `momentum` limits `rate`, so a loss sees nearly the statistics of its targets.

        With a batch's own statistics in the loss, an off-policy critic does not learn.
        """
        return self._update_state(weights, batch, share, rate, 1)

    def get_trainable(self, weights: Weights) -> Any:
        leaves, structure = jax.tree.flatten(weights.params)
        pairs = zip(leaves, self._get_runner(weights).layout.is_trainable, strict=True)
        return jax.tree.unflatten(
            structure, (x if is_trainable else None for x, is_trainable in pairs)
        )

    def start_step(self, weights: Weights, index: Array | int) -> Weights:
        runner = self._get_runner(weights).advance_key(index, is_training=True)
        return weights._replace(statistics=runner)

    def finish_steps(
        self, weights: Weights, batch: Array, share: Array, rate: Any, step_count: int
    ) -> Weights:
        weights = self._update_state(weights, batch, share, rate, step_count)
        runner = self._get_runner(weights).advance_key(step_count, is_training=False)
        return weights._replace(statistics=weights.statistics and runner)

    def _get_runner(self, weights: Weights) -> Runner:
        """`Weights(params)`, which has no runner, is a plain pytree of trainable arrays."""
        return weights.statistics or Runner(Layout.from_arrays(self.init, weights.params), None)

    def _update_state(
        self, weights: Weights, batch: Array, share: Array, rate: Any, step_count: int
    ) -> Weights:
        def blend(mean: Array, variance: Array, values: Array, momentum: float) -> Moments:
            row_count, position_count, size = values.shape
            row_weights = jnp.broadcast_to(share, row_count) / position_count
            return Moments(mean, variance).blend(
                values.reshape(-1, size),
                row_weights.repeat(position_count),
                jnp.minimum(rate, 1 - momentum**step_count),
            )

        runner = self._get_runner(weights)
        params = runner.update_state(self.apply, weights.params, batch, blend)
        return weights._replace(params=params)
