"""Prepares an agent's earlier state for further training."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxac.agents.linear.base import LinearState
from jaxac.core import Agent, Env
from jaxac.replay import is_buffer
from jaxac.training.checks import check_state_sizes, describe_shape_difference


def adapt_state(agent: Agent, env: Env, state: Any) -> Any:
    """Returns `state` as it is before an episode, with an initial state's dtypes and capacities.

    It raises if `state` is not one that this agent has on a task with these spaces.
    """
    initial_state = agent.init(jax.random.key(0), env)
    if type(state) is not type(initial_state) and isinstance(initial_state, tuple):
        raise TypeError(
            f"state must be a {type(initial_state).__name__}, as the first result of train and "
            f"Trained.state are for {type(agent).__name__}; got a {type(state).__name__}"
        )
    if isinstance(state, LinearState) and (state.steps is None or initial_state.steps is None):
        state = state._replace(steps=initial_state.steps)  # Only a schedule needs the count.
    actual, expected = _get_shapes(state), _get_shapes(initial_state)
    if difference := describe_shape_difference(actual, expected):
        if all(len(shape) > len(expected.get(name, shape)) for name, shape in actual.items()):
            difference += "; for a batch of states, use jax.vmap"
        else:
            check_state_sizes(agent, state, env)
        raise ValueError(f"state is not that of this {type(agent).__name__}: {difference}")
    state = jax.tree.map(_convert_leaf, state, initial_state, is_leaf=is_buffer)
    # The episode that was in progress has no next step, so its traces are cleared.
    names = set(agent.per_environment_fields) & set(getattr(state, "_fields", ()))
    return state._replace(**{x: getattr(initial_state, x) for x in names}) if names else state


def _get_shapes(state: Any) -> dict[str, tuple[int, ...]]:
    """A buffer counts as one record, since its capacity may change."""
    state = jax.tree.map(lambda x: x.example if is_buffer(x) else x, state, is_leaf=is_buffer)
    return {
        f"state{jax.tree_util.keystr(k)}": np.shape(x) for k, x in jax.tree.leaves_with_path(state)
    }


def _convert_leaf(x: Any, initial: Any) -> Any:
    if is_buffer(x):
        if x.capacity != initial.capacity:
            count = min(x.capacity, initial.capacity)
            records = jax.tree.map(lambda column: column[::-1], x.latest(count)[0])
            return initial.replace_records(records)._replace(size=jnp.minimum(x.size, count))
        return jax.tree.map(_convert_leaf, x, initial)
    # The training loop may promote a Python number in the initial state to another dtype.
    expected = jax.typeof(initial)
    is_kept = expected.weak_type or not jnp.issubdtype(expected.dtype, jnp.number)
    return x if is_kept else jnp.asarray(x).astype(expected.dtype)
