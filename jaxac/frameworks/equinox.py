"""Equinox. A model is a module, or the (module, state) pair of `eqx.nn.make_with_state`."""

from collections.abc import Callable, Iterator
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp

from jaxac.frameworks.forward import ForwardPass

NODE_TYPES = eqx.Module, eqx.nn.State


def describe_leaves(module: Any) -> Iterator[tuple[bool, Any]]:
    """Yields whether each leaf is trainable, and an object that tied leaves have in common."""
    state_types = eqx.nn.State, eqx.nn.StateIndex
    for node in jax.tree.leaves(module, is_leaf=lambda x: isinstance(x, state_types)):
        for _ in jax.tree.leaves(node):
            yield eqx.is_inexact_array(node), object()


def initialize_state(model: Any) -> Any:
    """Makes each batch normalisation's state a plain mean and variance, valid before any batch."""

    def convert_state(state: Any) -> Any:
        for layer in _find_nodes(model, eqx.nn.BatchNorm):
            index = _get_statistics_index(layer)
            mean, variance = state.get(index)
            if layer.mode == "ema":
                is_unset = state.get(layer.ema_first_time_index)
                moments = jnp.where(is_unset, 0, mean), jnp.where(is_unset, 1, variance)
                state = state.set(layer.ema_first_time_index, jnp.array(False))
            else:
                count = state.get(layer.batch_counter)
                bias = jnp.where(count == 0, 1, 1 - layer.momentum**count).astype(mean.dtype)
                moments = mean / bias, variance / bias
                state = state.set(layer.batch_counter, 0 * count)
            state = state.set(index, moments)
        return state

    return _replace_nodes(model, eqx.nn.State, convert_state)


def call_model(
    apply: Callable[..., Any] | None, model: Any, x: jax.Array, forward: ForwardPass
) -> Any:
    old_state = jax.tree.leaves(_find_nodes(model, eqx.nn.State))
    model = model if forward.is_training else eqx.nn.inference_mode(model)
    model = _replace_nodes(model, eqx.nn.Dropout, lambda layer: _Dropout(layer, forward))
    model = _replace_nodes(model, eqx.nn.BatchNorm, lambda layer: _BatchNorm(layer, forward))
    if apply is not None:
        function, args = apply, [model, x]
    else:
        function, *state = model if isinstance(model, tuple) else [model]
        args = [x, *state]
    outputs = forward.call_with_mode(function, args, key=forward.draw_key())
    if isinstance(outputs, tuple) and isinstance(outputs[-1], eqx.nn.State):
        forward.record_updates(old_state, jax.tree.leaves(outputs[-1]))
        return outputs[0]
    return outputs


class _Dropout(eqx.Module):
    layer: Any
    forward: ForwardPass

    def __call__(self, x: jax.Array, *, inference: bool | None = None, **_: Any) -> jax.Array:
        inference = inference if self.forward.is_training else True
        return self.layer(x, key=self.forward.draw_key(), inference=inference)


class _BatchNorm(eqx.nn.StatefulLayer):
    layer: Any
    forward: ForwardPass

    def __call__(self, x: jax.Array, state: Any, *, inference: bool | None = None, **_: Any) -> Any:
        layer = self.layer
        if not (layer.inference if inference is None else inference):
            statistics = state.get(_get_statistics_index(layer))
            x = self.forward.observe_batch_norm(
                x, *statistics, axis=0, momentum=layer.momentum, epsilon=layer.eps
            )
        return layer(x, state, inference=True)


def _get_statistics_index(layer: Any) -> Any:
    return layer.ema_state_index if layer.mode == "ema" else layer.batch_state_index


def _find_nodes(tree: Any, cls: type) -> list[Any]:
    nodes = jax.tree.leaves(tree, is_leaf=lambda x: isinstance(x, cls))
    return [node for node in nodes if isinstance(node, cls)]


def _replace_nodes(tree: Any, cls: type, replace: Callable[[Any], Any]) -> Any:
    return jax.tree.map(
        lambda x: replace(x) if isinstance(x, cls) else x,
        tree,
        is_leaf=lambda x: isinstance(x, cls),
    )
