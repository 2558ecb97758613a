"""Steps an environment, and records episodes as a `Trajectory`."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxac.core import Box, Env, Transition
from jaxac.core.env import NO_STEP_LIMIT, step_env

BLOCK_LENGTH = 1000

RANDOM_EPISODE_COUNT, RANDOM_STEP_LIMIT = 4, 200


class Trajectory(NamedTuple):
    """An episode, with one row per step. Rows after the end of the episode are zero."""

    obs: Array
    action: Array
    """The policy's output, before clipping."""
    reward: Array
    next_obs: Array
    terminated: Array
    truncated: Array
    valid: Array
    """Whether this step is part of the episode."""

    def to_transitions(self, env: Env) -> Transition:
        """Returns the valid steps of one episode or a batch, with actions in the task's units.

        `train_offline` takes the result. Its length depends on `valid`, so it cannot be traced.
        """
        rows = jax.tree.map(lambda x: x[self.valid], self)
        action = env.action_space.from_unit(rows.action)
        return Transition(
            rows.obs, action, rows.reward, rows.next_obs, rows.terminated, rows.truncated
        )


def reset_episode(env: Env, key: Array, previous_state: Any, must_end: Any) -> tuple[Any, Array]:
    """`env.reset_instance`, with the observation in `get_observation_dtype`."""
    state, obs = env.reset_instance(key, previous_state, must_end)
    return state, jnp.asarray(obs, get_observation_dtype(obs))


def step_episode(
    env: Env, key: Array, state: Any, action: Array, is_last: Array
) -> tuple[Any, ...]:
    """`step_env`, with the observation in `get_observation_dtype`."""
    state, obs, *results = step_env(env, key, state, action, is_last)
    return state, jnp.asarray(obs, get_observation_dtype(obs)), *results


def get_observation_dtype(obs: Any) -> np.dtype:
    """Every floating-point dtype becomes the default one, so `reset` and `step` need not agree."""
    return jnp.result_type(float if jnp.issubdtype(obs.dtype, jnp.floating) else obs.dtype)


def record_episode(
    key: Array,
    policy: Callable[[Array, Array], Array],
    env: Env,
    step_limit: int,
    *,
    is_evaluation: bool = False,
) -> Trajectory:
    """Returns `step_limit` rows. The episode is truncated at the last one if it lasts that long.

    With `NO_STEP_LIMIT`, it returns as many blocks of `BLOCK_LENGTH` rows as the episode needs.
    """
    return record_states(key, policy, env, step_limit, lambda _: None, is_evaluation)[0]


def record_states(
    key: Array,
    policy: Callable[[Array, Array], Array],
    env: Env,
    step_limit: int,
    select_fields: Callable[[Any], Any],
    is_evaluation: bool,
) -> tuple[Trajectory, Any, Any]:
    """`record_episode`, with `select_fields` of the first state and of each row's next state."""

    def record_step(state: Any, obs: Array, step_index: Array) -> tuple[Any, Trajectory]:
        policy_key, env_key = jax.random.split(jax.random.fold_in(step_key, step_index))
        action, size = jnp.asarray(policy(policy_key, obs), float), env.action_space.size
        if action.shape != (size,):
            raise ValueError(f"the policy's action must have shape ({size},), not {action.shape}")
        state, next_obs, reward, terminated, truncated = step_episode(
            env, env_key, state, action, step_index + 1 >= step_limit
        )
        reward, valid = jnp.asarray(reward, float), jnp.bool_(True)
        return state, Trajectory(obs, action, reward, next_obs, terminated, truncated, valid)

    def record_row(carry: tuple[Any, Array, Array], step_index: Array) -> tuple[Any, Any]:
        state, obs, is_running = carry
        state, row = lax.cond(
            is_running, record_step, lambda state, *_: (state, zero_row), state, obs, step_index
        )
        is_running &= ~(row.terminated | row.truncated)
        return (state, jnp.where(is_running, row.next_obs, obs), is_running), (
            row,
            select_fields(state),
        )

    reset_key, step_key = jax.random.split(key)
    instance = env.open_evaluation_instance(None) if is_evaluation else None
    state, obs = reset_episode(env, reset_key, instance, step_limit == NO_STEP_LIMIT)
    zero_row = jax.tree.map(
        jnp.zeros_like, jax.eval_shape(record_step, state, obs, jnp.int32(0))[1]
    )
    length = BLOCK_LENGTH if step_limit == NO_STEP_LIMIT else step_limit
    carry = state, obs, jnp.bool_(True)
    blocks: list[Any] = []
    for start in range(0, step_limit, length):
        if isinstance(carry[2], jax.core.Tracer) and blocks:
            raise ValueError(
                f"{type(env).__name__} has no time limit, so a traced rollout requires steps"
            )
        if blocks and not carry[2]:
            break
        carry, rows = lax.scan(record_row, carry, jnp.arange(start, start + length, dtype="int32"))
        blocks.append(rows)
    env.close_instance(carry[0], True)
    rows = jax.tree.map(lambda *x: jnp.concatenate(x), *blocks) if blocks[1:] else blocks[0]
    return rows[0], select_fields(state), rows[1]


def record_random_episodes(
    env: Env, action_scale: Any = 1, step_limit: int = RANDOM_STEP_LIMIT
) -> Trajectory:
    """Returns a few short episodes of uniform actions, some beyond the bounds, from a fixed key."""

    def policy(key: Array, obs: Array) -> Array:
        shape = (env.action_space.size,)
        return action_scale * jax.random.uniform(key, shape, minval=-1.2, maxval=1.2)

    keys = jax.random.split(jax.random.key(0), RANDOM_EPISODE_COUNT)
    step_limit = min(step_limit, env.max_steps)
    return lax.map(lambda key: record_episode(key, policy, env, step_limit), keys)


def find_outside_bounds(obs: np.ndarray, space: Box) -> np.ndarray:
    """Returns whether each element of `obs` is outside `space` by more than a rounding error."""
    tolerance = 1e-5 * (abs(obs) + np.fmin(space.high - space.low, 1))
    return (obs < space.low - tolerance) | (obs > space.high + tolerance)
