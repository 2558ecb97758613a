"""Flax NNX. Each call has its own copy of the modules, which is changed in place."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
from flax import nnx

from jaxac.frameworks.forward import ForwardPass

NODE_TYPES = (nnx.Module,)


def describe_leaves(module: Any) -> Iterator[tuple[bool, Any]]:
    """Yields whether each leaf is trainable, and an object that tied leaves have in common."""
    for node in jax.tree.leaves(module, is_leaf=lambda x: isinstance(x, nnx.Variable)):
        for _ in (leaves := jax.tree.leaves(node)):
            is_variable = isinstance(node, nnx.Variable) and len(leaves) == 1
            yield isinstance(node, nnx.Param), node if is_variable else object()


def initialize_state(model: Any) -> Any:
    return model


def call_model(
    apply: Callable[..., Any] | None, model: Any, x: jax.Array, forward: ForwardPass
) -> Any:
    variables = []
    for _, node in list(nnx.iter_graph(model)):
        if isinstance(node, nnx.RngKey) and forward.is_training:
            node.set_value(jax.random.split(forward.draw_key(), node.shape))
        elif isinstance(node, nnx.Variable) and not isinstance(node, nnx.RngState):
            variables.append(node)
        elif isinstance(node, nnx.Module):
            _attach_mode(node, forward)
    old_state = jax.tree.leaves(variables)
    function, args = (model, [x]) if apply is None else (apply, [model, x])
    optional = {"key": forward.draw_key(), "rngs": nnx.Rngs(forward.draw_key())}
    outputs = forward.call_with_mode(function, args, **optional)
    forward.record_updates(old_state, jax.tree.leaves(variables))
    return outputs


def _attach_mode(module: Any, forward: ForwardPass) -> None:
    if isinstance(module, nnx.BatchNorm | nnx.Dropout):
        base: Any = type(module)
        object.__setattr__(module, "__class__", _make_subclass(base))
        vars(module)["forward_pass"] = forward
    for flag in vars(module).keys() & {"deterministic", "use_running_average"}:
        setattr(module, flag, bool(getattr(module, flag)) or not forward.is_training)


@functools.cache
def _make_subclass(base: Any) -> type:
    """Returns a layer's class with a `__call__` that obeys the instance's `forward_pass`."""

    def call_batch_norm(
        self: Any, x: jax.Array, use_running_average: bool | None = None, **kwargs: Any
    ) -> jax.Array:
        if not (self.use_running_average if use_running_average is None else use_running_average):
            statistics = self.mean.get_value(), self.var.get_value()
            x = self.forward_pass.observe_batch_norm(
                x, *statistics, axis=self.axis, momentum=self.momentum, epsilon=self.epsilon
            )
        return base.__call__(self, x, use_running_average=True, **kwargs)

    def call_dropout(self: Any, x: jax.Array, deterministic: bool | None = None, **_: Any) -> Any:
        forward = self.forward_pass
        deterministic = deterministic if forward.is_training else True
        return base.__call__(self, x, deterministic=deterministic, rngs=forward.draw_key())

    call = call_batch_norm if issubclass(base, nnx.BatchNorm) else call_dropout
    return type(base)(base.__name__, (base,), {"__call__": call})
