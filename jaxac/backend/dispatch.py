"""Chooses among equivalent implementations by platform and by transformation."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_batching import sequential_vmap
from jax.extend.core import jaxpr_as_fun

from jaxac.backend.cpu.memory_maps import release_programs_near_limit
from jaxac.backend.deferred import call_deferred

type Function = Callable[..., Any]


def dispatch(
    *args: Any, cpu: Function, accelerator: Function | None, differentiable: Function
) -> Any:
    """Calls `differentiable` under differentiation, and otherwise the platform's function.

    `vmap` applies `cpu` to one batch element after another: an element's state then stays in the
    cache, `cond` skips work, and no element waits for a longer one. If `accelerator` is None,
    `cpu` serves every platform.
    """
    release_programs_near_limit()  # This runs only when a new program is traced.

    @jax.custom_jvp
    def call_primal(*args: Any) -> Any:
        if accelerator is None:
            return sequential_vmap(cpu)(*args)
        return _call_for_platform(sequential_vmap(cpu), accelerator, *args)

    @call_primal.defjvp
    def _(args: Any, tangents: Any) -> Any:
        outputs, tangents = jax.jvp(differentiable, args, tangents)
        # Under `vmap`, JAX requires these to be batched as the primal outputs are: all of them,
        # if any argument is.
        true = sequential_vmap(lambda _: jnp.bool_(True))(lax.stop_gradient(args))
        return jax.tree.map(lambda x: jnp.where(true, x, x), outputs), tangents

    return call_primal(*args)


def _call_for_platform(cpu: Function, accelerator: Function, *args: Any) -> Any:
    """Without an accelerator, that function is traced only if the program is lowered for one."""
    traced, shapes = jax.make_jaxpr(cpu, return_shape=True)(*args)
    has_closure = any(isinstance(x, jax.core.Tracer) for x in traced.consts)

    def call_accelerator(*args: Any) -> list[Any]:
        if jax.default_backend() == "cpu" and not has_closure:
            return call_deferred(accelerator, *args, like=traced)
        return jax.tree.leaves(accelerator(*args))

    leaves = lax.platform_dependent(
        *args, cpu=lambda *x: jaxpr_as_fun(traced)(*jax.tree.leaves(x)), default=call_accelerator
    )
    return jax.tree.unflatten(jax.tree.structure(shapes), leaves)
