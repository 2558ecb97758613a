"""Runs a model on each row of a batch, with the randomness and the state that it has."""

import contextlib
import dataclasses
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import Var

from jaxac.frameworks import models
from jaxac.frameworks.forward import ROW_AXIS, Blend, ForwardPass

type Apply = Callable[..., Any] | None
_KEY_IMPL = "threefry2x32"


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Runner:
    """What is needed to call a model, apart from its params and its `apply`."""

    layout: models.Layout = field(metadata={"static": True})
    dropout_key: Array | None
    """A key's data, or None if the model draws nothing."""
    is_training: bool = field(default=False, metadata={"static": True})

    def advance_key(self, index: Array | int, *, is_training: bool) -> Self:
        """Returns a runner in the given mode, whose key is derived from `index`."""
        data = self.dropout_key
        if data is not None:
            data = jax.random.key_data(jax.random.fold_in(self._get_key(), index))
        return dataclasses.replace(self, dropout_key=data, is_training=is_training)

    def compute_outputs(self, apply: Apply, params: Any, x: Array) -> Array:
        """Returns the outputs for one vector, or for each one along the leading axes of `x`."""
        if self.is_training:
            outputs = self._map_rows(apply, params, x.reshape(-1, x.shape[-1]), self._get_key())[0]
            return outputs.reshape(*x.shape[:-1], -1)
        return jnp.vectorize(
            lambda row: self._call_model(apply, params, row, ForwardPass()), signature="(i)->(o)"
        )(x)

    def update_state(self, apply: Apply, params: Any, batch: Array, blend: Blend) -> Any:
        """Returns `params` with the state that a training-mode pass over `batch` leaves."""
        if not self.layout.has_state:
            return params
        updates = self._map_rows(apply, params, batch, self._get_key(), blend)[1]
        leaves, structure = jax.tree.flatten(params)
        return jax.tree.unflatten(structure, (updates.get(i, x) for i, x in enumerate(leaves)))

    def _get_key(self) -> Array:
        data = jnp.zeros(2, jnp.uint32) if self.dropout_key is None else self.dropout_key
        return jax.random.wrap_key_data(data, impl=_KEY_IMPL)

    def _call_model(self, apply: Apply, params: Any, x: Array, forward: ForwardPass) -> Array:
        # A `jit` inside `apply` would reuse the trace of one mode for the other.
        has_modes = self.layout.has_state or self.dropout_key is not None
        with jax.disable_jit() if has_modes else contextlib.nullcontext():
            return models.call_model(apply, self.layout.rebuild(params), x, forward)

    def _map_rows(
        self, apply: Apply, params: Any, batch: Array, key: Array, blend: Blend | None = None
    ) -> tuple[Array, dict[int, Array], dict[int, None]]:
        """Returns the training-mode outputs, and by leaf index the updates and the state leaves."""
        if blend is not None:  # Equal arrays may be one object, and layers are matched by identity.
            params = jax.tree.map(jnp.copy, params)

        def call_row(x: Array) -> Any:
            row_key = jax.random.fold_in(key, lax.axis_index(ROW_AXIS))
            forward = ForwardPass(row_key, blend, jax.tree.leaves(params))
            outputs = self._call_model(apply, params, x, forward)
            return outputs, forward.updates, dict.fromkeys(forward.state_indices)

        try:
            return jax.vmap(call_row, out_axes=(0, None, None), axis_name=ROW_AXIS)(batch)
        except ValueError as error:
            if "out_axes" not in str(error):
                raise
            raise ValueError(
                "a custom network's state may depend on its inputs only through the BatchNorm "
                "layers of Flax and Equinox; for other such state, subclass networks.Network"
            ) from None


def create_runner(
    init: Callable[..., Any], apply: Apply, key: Array, input_size: int, output_size: int
) -> tuple[Any, Runner]:
    """Returns a new model's params and its runner, after checking the model in both modes."""
    x = jnp.zeros(input_size)
    params, layout = models.create_model(init, key, x)
    probe = Runner(dataclasses.replace(layout, has_state=True), None)

    output = jax.eval_shape(lambda: probe._call_model(apply, params, x, ForwardPass()))
    if (shape := getattr(output, "shape", type(output).__name__)) != (output_size,):
        raise ValueError(f"a custom network's output must have shape ({output_size},), not {shape}")

    def run_training_pass(key: Array) -> Any:
        batch = jnp.stack([x, x])
        return probe._map_rows(apply, params, batch, key, lambda m, v, *_: (m.copy(), v.copy()))

    trace = jax.make_jaxpr(run_training_pass, return_shape=True)
    traced, (_, updates, state_indices) = trace(probe._get_key())
    flags = tuple(
        is_trainable and index not in state_indices and index not in updates
        for index, is_trainable in enumerate(layout.is_trainable)
    )
    layout = dataclasses.replace(layout, is_trainable=flags, has_state=bool(updates))
    if not _depends_on_input(traced.jaxpr):
        return params, Runner(layout, None)
    return params, Runner(layout, jax.random.bits(jax.random.fold_in(key, 2**31), (2,), jnp.uint32))


def _depends_on_input(jaxpr: Any) -> bool:
    reached = set(jaxpr.invars)
    for equation in jaxpr.eqns:
        if any(isinstance(v, Var) and v in reached for v in equation.invars):
            reached.update(equation.outvars)
    return any(isinstance(v, Var) and v in reached for v in jaxpr.outvars)
