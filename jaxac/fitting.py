"""Gradient steps on a network: the one fitting loop, and two optimisers that optax lacks."""

from collections.abc import Callable
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax

from jaxac.backend.layers import compute_norm, materialize_gradient
from jaxac.backend.nonzero import AssumedNonzero
from jaxac.backend.square_roots import call_with_safe_square_roots
from jaxac.core import Diagnostics, NonNegative, Struct
from jaxac.networks import Network, Weights, replace_trainable

__all__ = ["Batch", "Learner", "Model", "clipped_adam", "make_optimizer", "rprop", "update_target"]

Optimizer = Callable[[Any], optax.GradientTransformation]
"""Makes an optax optimiser from a learning rate, as `optax.adam` does."""
EPS_ROOT = 1e-30


class Model(NamedTuple):
    """What a `Learner` changes."""

    weights: Weights
    optimizer_state: Any


class Batch(NamedTuple):
    """What a network is fitted on."""

    inputs: Array
    """One input vector in each row."""
    row_weights: Array
    """Each row's weight in the loss and in batch statistics. They sum to 1."""
    targets: Any = None
    """Whatever else the loss needs."""
    joint_inputs: Array | None = None
    """A second input for each row, which counts only in the statistics of a `BatchNormMLP`."""

    def average_rows(self, values: Array) -> Array:
        """Returns the weighted mean over the rows of `values`, summed over any columns."""
        chex.assert_equal_shape_prefix([self.row_weights, values], 1)
        return (self.row_weights * values.T).sum()


type LossFunction = Callable[[Weights, Batch], tuple[Array, Diagnostics]]


class Learner(Struct):
    """A network and its optimiser. With a `name`, `minimize` reports `<name>_gradient_norm`."""

    network: Network
    learning_rate: NonNegative
    optimizer: Optimizer = optax.adam
    name: str | None = None

    def __post_init__(self) -> None:
        check_optimizer(self.optimizer)
        super().__post_init__()

    def init(self, key: Array, inputs: int, outputs: int) -> Model:
        """Returns new weights for `inputs` and `outputs` dimensions, and an optimiser state."""
        weights = self.network.create(key, inputs, outputs)
        optimizer = make_optimizer(self.optimizer, self.learning_rate)
        return Model(weights, optimizer.init(self.network.get_trainable(weights)))

    def predict(self, weights: Weights, inputs: Array) -> Array:
        """Returns the network's outputs, for use in a loss of those weights."""
        return materialize_gradient(self.network(weights, inputs))

    def predict_batch(self, weights: Weights, batch: Batch) -> Array:
        """`predict`, with which a `BatchNormMLP` uses the statistics of `batch`."""
        arguments = batch.inputs, batch.row_weights, batch.joint_inputs
        return materialize_gradient(self.network.apply_to_batch(weights, *arguments))

    def minimize(
        self, model: Model, loss_function: LossFunction, batch: Batch, steps: int = 1, rate: Any = 1
    ) -> tuple[Model, Diagnostics]:
        """Takes optimiser steps on a loss. Returns the model, and the metrics' means over them.

        Args:
            model: the network's weights and the optimiser's state.
            loss_function: `(weights, batch) -> (loss, metrics)`.
            batch: the data of every step.
            steps: the number of optimiser steps.
            rate: the batch's weight in batch statistics; the rest goes to the stored ones.
        """

        def compute_gradients(params: Any, calibrate: Callable[[Any], Weights]) -> Any:
            def compute_loss(params: Any) -> tuple[Array, Diagnostics]:
                return loss_function(calibrate(params), batch)

            (loss, metrics), gradients = jax.value_and_grad(compute_loss, has_aux=True)(params)
            if self.name:
                metrics = {**metrics, f"{self.name}_gradient_norm": compute_norm(gradients)}
            return gradients, metrics, {"value": loss, "value_fn": lambda p: compute_loss(p)[0]}

        return self._apply_gradients(model, compute_gradients, batch, steps, rate)

    def fit(
        self,
        model: Model,
        batch: Array,
        share: Array,
        gradient: Callable[[Array], Array],
        steps: int = 1,
        rate: Any = 1,
    ) -> Model:
        """`minimize`, for a loss that is given by its gradient.

        Args:
            model: the network's weights and the optimiser's state.
            batch: one input vector in each row.
            share: each row's weight in the loss and in batch statistics. They sum to 1.
            gradient: from the outputs, each row's gradient of its own loss with respect to them.
            steps: the number of optimiser steps.
            rate: the batch's weight in batch statistics; the rest goes to the stored ones.
        """

        def compute_gradients(params: Any, calibrate: Callable[[Any], Weights]) -> Any:
            outputs, backward = jax.vjp(lambda p: self.predict_batch(calibrate(p), rows), params)
            return *backward(share[:, None] * gradient(outputs)), {}, {}

        rows = Batch(batch, share)
        return self._apply_gradients(model, compute_gradients, rows, steps, rate)[0]

    def _apply_gradients(
        self, model: Model, compute_gradients: Callable, batch: Batch, step_count: int, rate: Any
    ) -> tuple[Model, Diagnostics]:
        chex.assert_rank(batch.inputs, 2)
        chex.assert_shape(batch.row_weights, ({len(batch.inputs), 1},))
        network, optimizer = self.network, make_optimizer(self.optimizer, self.learning_rate)

        def take_step(carry: tuple[Any, Any], index: Array) -> tuple[tuple[Any, Any], Diagnostics]:
            def calibrate(params: Any) -> Weights:
                weights = network.start_step(replace_trainable(model.weights, params), index)
                return network.calibrate(weights, batch.inputs, batch.row_weights, rate)

            params, optimizer_state = carry
            gradients, metrics, loss_arguments = compute_gradients(params, calibrate)
            updates, optimizer_state = optimizer.update(
                gradients, optimizer_state, params, grad=gradients, **loss_arguments
            )
            params = network.constrain(optax.apply_updates(params, updates))
            return (params, optimizer_state), metrics

        first = network.get_trainable(model.weights), model.optimizer_state
        (params, optimizer_state), metrics = average_iterations(
            take_step, first, np.arange(step_count), length=step_count
        )
        weights = network.track_statistics(
            model.weights, batch.inputs, batch.row_weights, batch.joint_inputs, step_count
        )
        weights = replace_trainable(weights, params)
        weights = network.finish_steps(weights, batch.inputs, batch.row_weights, rate, step_count)
        return Model(weights, optimizer_state), metrics


def update_target(weights: Weights, target: Weights, rate: Any) -> Weights:
    """Moves a target network by `rate` towards `weights`. Integers and keys are copied."""

    def update_leaf(new: Array, old: Array) -> Array:
        if not jnp.issubdtype(dtype := jnp.result_type(old), jnp.inexact):
            return new
        return jnp.asarray(optax.incremental_update(new, old, rate), dtype)

    return jax.tree.map(update_leaf, weights, target)


def average_iterations(
    body: Callable[[Any, Any], tuple[Any, Diagnostics]],
    carry: Any,
    inputs: Any = None,
    *,
    length: int,
) -> tuple[Any, Diagnostics]:
    """`lax.scan`, with the mean of each metric in place of its sequence."""
    carry, metrics = lax.scan(body, carry, inputs, length, unroll=length == 1)
    return carry, jax.tree.map(lambda x: x[0] if length == 1 else jnp.nanmean(x, 0), metrics)


def make_uniform_weights(row_count: int) -> Array:
    """Returns the `row_weights` of a plain mean."""
    return jnp.full(row_count, 1 / row_count, float)


def check_optimizer(optimizer: Any) -> None:
    if isinstance(optimizer, optax.GradientTransformation):
        raise TypeError(
            "optimizer must be a function of the learning rate, such as optax.adam or "
            "lambda rate: optax.adam(rate, b1=0.5), not an already built GradientTransformation"
        )


def make_optimizer(
    optimizer: Optimizer, learning_rate: Any
) -> optax.GradientTransformationExtraArgs:
    """Returns `optimizer(learning_rate)` for a rate that may be traced, with finite derivatives.

    Its `update` ignores the keyword arguments that the optimiser does not take.
    """
    name = getattr(getattr(optimizer, "func", optimizer), "__name__", type(optimizer).__name__)
    try:
        built = optimizer(learning_rate)
    except jax.errors.TracerBoolConversionError:  # As in `optax.warmup_cosine_decay_schedule`.
        built = optimizer(AssumedNonzero(learning_rate))
    if not hasattr(built, "update"):
        raise TypeError(
            f"optimizer={name} must return an optax GradientTransformation, not a value of type "
            f"{type(built).__name__}; for a schedule, write lambda rate: optax.adam(schedule(rate))"
        )
    inner = optax.with_extra_args_support(built)

    def update(gradients: Any, state: Any, params: Any = None, **extra: Any) -> tuple[Any, Any]:
        try:
            # A dead unit makes a second moment 0, where the square root's derivative is infinite.
            return call_with_safe_square_roots(
                lambda: inner.update(gradients, state, params, **extra)
            )
        except TypeError as error:
            if not (missing := str(error).partition("required keyword-only argument")[2]):
                raise
            raise TypeError(
                f"optimizer={name} needs {missing.partition(': ')[2]} in its update, which this "
                "agent or method does not provide"
            ) from None

    return optax.GradientTransformationExtraArgs(inner.init, update)


def clipped_adam(learning_rate: Any) -> optax.GradientTransformation:
    """The optimiser of Zimmer et al.: Adam without momentum, on gradients of norm 10 at most."""
    adam = optax.adam(learning_rate, b1=0, eps_root=EPS_ROOT)
    return optax.chain(optax.clip_by_global_norm(10), adam)


def rprop(learning_rate: Any) -> optax.GradientTransformation:
    """iRprop⁻, with steps of at most ten times `learning_rate`."""
    inner = optax.scale_by_rprop(learning_rate, max_step_size=10 * learning_rate)

    def update(gradients: Any, state: Any, params: Any = None) -> tuple[Any, Any]:
        # optax returns the previous update, and keeps the current one in its state.
        _, state = inner.update(gradients, state, params)
        return optax.tree.scale(-1, state.prev_updates), state

    return optax.GradientTransformation(inner.init, update)


_OPTAX_NAMES = "adabelief", "adam", "adamw", "lion", "radam", "rmsprop", "sgd"
OPTIMIZERS: dict[str, Optimizer] = {name: getattr(optax, name) for name in _OPTAX_NAMES}
"""The optimisers that the command line and saved agents know by name."""
OPTIMIZERS |= {"clipped_adam": clipped_adam, "rprop": rprop}
