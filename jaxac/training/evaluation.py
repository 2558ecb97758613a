"""Episodes without exploration or learning."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxac.backend.arithmetic import add_compensated
from jaxac.backend.loops import Repeat
from jaxac.core import Agent, Env
from jaxac.envs.episodes import reset_episode, step_episode


class _Episode(NamedTuple):
    env_state: Any
    obs: Array
    length: Array
    total_reward: Array
    reward_compensation: Array
    is_over: Array


def evaluate_policy(
    key: Array,
    agent: Agent,
    state: Any,
    env: Env,
    *,
    episode_count: int,
    repeat: Repeat,
    training_state: Any = None,
) -> tuple[Array, Array]:
    """Returns the length and the undiscounted return of each episode under the mean action.

    An episode ends at its first action or reward that is not finite, and its return is then NaN.
    """

    def run_episode(key: Array) -> tuple[Array, Array]:
        reset_key, step_key = jax.random.split(key)

        def take_step(episode: _Episode) -> _Episode:
            key, length = jax.random.fold_in(step_key, episode.length), episode.length + 1
            action = agent.mean_action(state, episode.obs)
            if jnp.atleast_1d(action).shape != (size := env.action_space.size,):
                raise ValueError(
                    f"{type(agent).__name__}.mean_action must return shape ({size},), "
                    f"not {jnp.shape(action)}"
                )
            env_state, obs, reward, terminated, truncated = step_episode(
                env, key, episode.env_state, action, length >= env.max_steps
            )
            total, compensation = add_compensated(
                episode.total_reward, episode.reward_compensation, reward
            )
            has_failed = ~jnp.isfinite(jnp.sum(action) + total)
            total, is_over = jnp.where(has_failed, jnp.nan, total), terminated | truncated
            return _Episode(env_state, obs, length, total, compensation, is_over | has_failed)

        start, zero = reset_episode(env, reset_key, instance, True), jnp.zeros(())
        first = _Episode(*start, jnp.int32(0), zero, zero, jnp.bool_(False))
        last = repeat(lambda episode: ~episode.is_over, take_step, first, env.max_steps)
        return last.length, last.total_reward

    keys = jax.random.split(key, episode_count)
    instance = env.open_evaluation_instance(training_state)
    results = jax.lax.map(run_episode, keys) if env.on_host else jax.vmap(run_episode)(keys)
    env.close_instance(instance, results[0][-1] > 0)  # It is true once the last episode is over.
    return results
