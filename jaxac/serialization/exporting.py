"""A trained policy as a `jax.export` artefact, which runs without jaxac."""

import itertools
import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.interpreters.partial_eval import dce_jaxpr

from jaxac.core import Agent, Env
from jaxac.core.agent import count_invalid_values
from jaxac.core.fields import check_value
from jaxac.core.layouts import Layout
from jaxac.core.struct import iterate_fields
from jaxac.serialization.destinations import open_destination

if TYPE_CHECKING:
    from jaxac.serialization.trained import Trained

PLATFORMS = "cpu", "cuda", "tpu"


def export_policy(
    trained: "Trained", path: str | os.PathLike[str], *, batched: bool, overwrite: bool
) -> None:
    """Writes `trained.act`, with the arrays that it reads as constants."""
    batch_shape = jax.export.symbolic_shape("batch") * check_value("batched", bool, batched)
    _check_observation_wrappers(trained.env)
    _check_state(trained)
    size, layout = trained.env.observation_space.size, trained.env.get_layouts()[0]
    spec = _make_observation_spec(layout or {"shape": [size], "dtype": "float"}, batch_shape)

    def compute_action(trained: "Trained", obs: Any) -> Any:
        act = jax.vmap(trained.act) if batched else trained.act

        # By default, GPUs and TPUs round the factors of a float32 product to about three digits.
        # A CPU does not, and requesting full precision slows it.
        def act_precisely(obs: Any) -> Any:
            with jax.default_matmul_precision("highest"):
                return act(obs)

        return jax.lax.platform_dependent(obs, cpu=act, default=act_precisely)

    with open_destination(path, overwrite) as partial_path:
        policy = _bind_used_leaves(compute_action, trained, spec)
        exported = jax.export.export(jax.jit(policy), platforms=PLATFORMS)(spec)
        partial_path.write_bytes(exported.serialize())


def _bind_used_leaves(function: Callable[[Any, Any], Any], tree: Any, spec: Any) -> Any:
    """Returns `function(tree, obs)` as a function of `obs`, without the leaves that it ignores."""
    traced, shapes = jax.make_jaxpr(function, return_shape=True)(tree, spec)
    jaxpr, is_used = dce_jaxpr(traced.jaxpr, [True] * len(traced.out_avals))

    def policy(obs: Any) -> Any:
        inputs = itertools.compress(jax.tree.leaves((tree, obs)), is_used)
        outputs = jax.core.eval_jaxpr(jaxpr, traced.consts, *inputs)
        return jax.tree.unflatten(jax.tree.structure(shapes), outputs)

    return policy


def _make_observation_spec(layout: Layout, batch_shape: tuple[Any, ...]) -> Any:
    """Returns the shapes and dtypes of an observation in the task's own structure."""
    assert layout is not None
    if "items" in layout:
        items = [_make_observation_spec(item, batch_shape) for item in layout["items"]]
        return dict(zip(layout["keys"], items, strict=True)) if "keys" in layout else tuple(items)
    dtype = jax.dtypes.canonicalize_dtype(np.dtype(layout.get("dtype", int)))
    return jax.ShapeDtypeStruct((*batch_shape, *layout["shape"]), dtype)


def _check_observation_wrappers(env: Env) -> None:
    for part in env, *(value for _, _, value in iterate_fields(env)):
        simulator = getattr(part, "simulator", None)
        if "NormalizeObservation" in getattr(simulator, "normalizer_names", ()):
            raise ValueError(
                f"an agent of {type(part).__name__} cannot be exported, because its inputs depend "
                "on the statistics of a NormalizeObservation wrapper, which exist only within the "
                "training run; train without the wrapper, since agents standardise observations"
            )


def _check_state(trained: "Trained") -> None:
    if _is_diverged(*trained):
        raise ValueError(
            f"this {type(trained.agent).__name__} has diverged: its state is not "
            "finite; export a run whose `diverged` is false"
        )


@jax.jit
def _is_diverged(agent: Agent, state: Any, env: Env) -> jax.Array:
    """An initial state may hold NaN or infinity, such as the minimum of no values."""
    initial_counts = count_invalid_values(agent.init(jax.random.key(0), env))
    return jnp.any(count_invalid_values(state) > initial_counts)
