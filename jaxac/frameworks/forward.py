"""One call of a model on one input vector, in training mode or in inference mode."""

import inspect
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

ROW_AXIS = "jaxac_rows"
"""The name of the `vmap` over a batch's rows."""

type Blend = Callable[[Array, Array, Array, float], tuple[Array, Array]]
"""`(mean, variance, batch, momentum) -> (mean, variance)`, for a batch of shape (rows, positions,
features)."""


@dataclass(eq=False)
class ForwardPass:
    """The mode of a call, and the changes to the model's state that the call makes."""

    key: Array | None = None
    """This row's source of randomness. It is None in inference mode."""
    blend: Blend | None = None
    """Updates a batch normalisation's statistics. It is None if no state is to change."""
    leaves: Sequence[Array] = ()
    """The model's arrays, which the layers' own are matched to by identity."""
    updates: dict[int, Array] = field(default_factory=dict)
    """The new values, by index in `leaves`."""
    state_indices: set[int] = field(default_factory=set)
    """The `leaves` that the call revealed to be state, and not parameters."""
    _draw_counter: Iterator[int] = field(default_factory=itertools.count)

    @property
    def is_training(self) -> bool:
        return self.key is not None

    def draw_key(self) -> Array:
        """Returns a new key. In inference mode it is a constant."""
        if self.key is None:
            return jax.random.key(0)
        return jax.random.fold_in(self.key, next(self._draw_counter))

    def call_with_mode(
        self, function: Callable[..., Any], args: Sequence[Any], **optional: Any
    ) -> Any:
        """Calls `function`, with each mode flag and `optional` argument that it has unbound."""
        return function(*args, **self.get_mode_arguments(function, args, {}, **optional))

    def get_mode_arguments(
        self, function: Callable[..., Any], args: Sequence[Any], kwargs: Any, **optional: Any
    ) -> dict[str, Any]:
        """Returns the mode flags and `optional` arguments that `function` has unbound."""
        optional |= dict.fromkeys(["train", "training", "is_training"], self.is_training)
        inference_flags = "deterministic", "inference", "use_running_average"
        optional |= dict.fromkeys(inference_flags, not self.is_training)
        signature = inspect.signature(function)
        bound = {*signature.bind_partial(*args, **kwargs).arguments}
        bound.update(getattr(function, "keywords", ()))  # Those of a `functools.partial`.
        return {k: v for k, v in optional.items() if k in signature.parameters and k not in bound}

    def mark_state(self, arrays: Iterable[Array]) -> None:
        identities = set(map(id, arrays))
        self.state_indices |= {i for i, x in enumerate(self.leaves) if id(x) in identities}

    def record_updates(self, old: Iterable[Array], new: Iterable[Array]) -> None:
        """Records each array of `new` that differs from its counterpart in `old`."""
        if self.blend is None:
            return
        indices = {id(x): index for index, x in enumerate(self.leaves)}
        for before, after in zip(old, new, strict=True):
            if after is before:
                continue
            if id(before) not in indices:
                raise ValueError(
                    "a custom network's batch statistics must reach their layer as init returned "
                    "them, and not through a transformation such as remat, scan or vmap"
                )
            self.updates[indices[id(before)]] = jnp.asarray(after, before.dtype)

    def observe_batch_norm(
        self,
        x: Array,
        mean: Array,
        variance: Array,
        *,
        axis: int | Sequence[int],
        momentum: float,
        epsilon: float,
    ) -> Array:
        """Blends the batch of `x` into a layer's statistics, whose features lie along `axis`.

        Returns the input for which the layer, with its old statistics, outputs what it would for
        `x` with the new ones.
        """
        if self.blend is None:
            return x
        axes = sorted(a % x.ndim for a in ([axis] if isinstance(axis, int) else axis))
        last_axes = range(x.ndim - len(axes), x.ndim)
        x = jnp.moveaxis(x, axes, last_axes)
        batch = lax.all_gather(x.reshape(-1, mean.size), ROW_AXIS)
        moments = self.blend(mean.ravel(), variance.ravel(), batch, momentum)
        new_mean, new_variance = (moment.reshape(mean.shape) for moment in moments)
        self.record_updates((mean, variance), (new_mean, new_variance))
        scale = jnp.sqrt((variance + epsilon) / (new_variance + epsilon))
        return jnp.moveaxis((x - new_mean) * scale + mean, last_axes, axes).astype(x.dtype)
