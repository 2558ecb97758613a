"""Flax linen. Its modules are inside `init` and `apply`, so their calls are intercepted."""

import inspect
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import flax.linen as nn
import jax

from jaxac.frameworks.forward import ForwardPass

_INFERENCE_FLAGS = {
    nn.BatchNorm: "use_running_average",
    nn.Dropout: "deterministic",
    nn.MultiHeadDotProductAttention: "deterministic",
}


def intercept_modules(forward: ForwardPass) -> AbstractContextManager[None]:
    """Returns a context in which every linen module runs in the mode of `forward`."""
    is_inside_root = False

    def intercept(call: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
        nonlocal is_inside_root
        if context.method_name == "setup" or context.module.scope is None:
            return call(*args, **kwargs)
        if is_inside_root:
            return _call_layer(forward, call, args, kwargs, context)
        is_inside_root = True
        try:
            return _call_root(forward, call, args, kwargs, context)
        finally:
            is_inside_root = False

    return nn.intercept_methods(intercept)


def _call_root(
    forward: ForwardPass, call: Callable[..., Any], args: Any, kwargs: Any, context: Any
) -> Any:
    kwargs = kwargs | forward.get_mode_arguments(context.orig_method, args, kwargs)
    if not forward.is_training:
        return _call_layer(forward, call, args, kwargs, context)
    # The user's `apply` passes no key and makes nothing mutable, so the module is applied again.
    module, variables = context.module.unbind()
    state = {name: collection for name, collection in variables.items() if name != "params"}
    options = {"method": context.method_name, "rngs": forward.draw_key(), "mutable": list(state)}
    outputs, new_state = module.apply(variables, *args, **options, **kwargs)
    forward.mark_state(jax.tree.leaves(state))
    forward.record_updates(jax.tree.leaves(state), jax.tree.leaves(new_state))
    return outputs


def _call_layer(
    forward: ForwardPass, call: Callable[..., Any], args: Any, kwargs: Any, context: Any
) -> Any:
    layer = context.module
    flag = next((name for cls, name in _INFERENCE_FLAGS.items() if isinstance(layer, cls)), None)
    if flag is None or flag not in (signature := inspect.signature(context.orig_method)).parameters:
        return call(*args, **kwargs)
    bound, attribute = signature.bind(*args, **kwargs), getattr(layer, flag)
    is_active = forward.is_training and not (attribute or bound.arguments.get(flag))
    if is_active and isinstance(layer, nn.BatchNorm):
        statistics = (layer.get_variable("batch_stats", name) for name in ("mean", "var"))
        bound.arguments["x"] = forward.observe_batch_norm(
            bound.arguments["x"],
            *statistics,
            axis=layer.axis,
            momentum=layer.momentum,
            epsilon=layer.epsilon,
        )
        is_active = False
    bound.arguments[flag] = not is_active
    object.__setattr__(layer, flag, None)  # linen refuses a flag that is set in both places.
    try:
        return call(*bound.args, **bound.kwargs)
    finally:
        object.__setattr__(layer, flag, attribute)
