"""Detects observations that an agent's features do not cover."""

import warnings
from collections.abc import Sequence

import jax
import numpy as np

from jaxac import envs
from jaxac.core import Env
from jaxac.core.struct import iterate_fields
from jaxac.envs.episodes import RANDOM_STEP_LIMIT, find_outside_bounds, record_random_episodes
from jaxac.features import Features, RandomFourier
from jaxac.training.state import Setup

_record_episodes = jax.jit(record_random_episodes, static_argnames="step_limit")


def warn_about_uncovered_observations(setups: Sequence[Setup]) -> None:
    """Warns if random episodes never enter the bounds on which features are positioned.

    The setups must share one pytree structure.
    """
    if not _needs_check(setups[0]):
        return
    distinct_envs = {
        tuple(np.asarray(x).tobytes() for x in jax.tree.leaves(setup.env)): setup.env
        for setup in setups
    }
    if message := next(filter(None, map(_describe_observations, distinct_envs.values())), None):
        warnings.warn(message, stacklevel=3)


def _needs_check(setup: Setup) -> bool:
    """Built-in tasks are within their bounds, and a simulator takes no step outside the budget."""
    env, parts = setup.env, [value for _, _, value in iterate_fields(setup.agent)]
    return (
        any(isinstance(x, Features) and not isinstance(x, RandomFourier) for x in parts)
        and not env.on_host
        and not any(type(env) is member for member in vars(envs).values())
        and not any(isinstance(x, jax.core.Tracer) for x in jax.tree.leaves(env))
    )


def _describe_observations(env: Env) -> str | None:
    for step_limit in 1, RANDOM_STEP_LIMIT:  # One step clears most tasks, however slow they are.
        # The values are concrete even if `train` is under `jit`.
        with jax.core.eval_context():
            episodes = jax.device_get(_record_episodes(env, step_limit=step_limit))
            space = jax.device_get(env.observation_space)
        obs = episodes.next_obs[episodes.valid]
        if not (is_outside := find_outside_bounds(obs, space)).any(1).all():
            return None
    index = is_outside.sum(0).argmax()
    return (
        f"all {len(obs)} observations that {type(env).__name__} gave for random actions are "
        f"outside its observation_space: observation {index} ranged from {obs[:, index].min():g} "
        f"to {obs[:, index].max():g}, with bounds [{space.low[index]:g}, {space.high[index]:g}]; "
        "the agent's features cover only observation_space, so correct its bounds"
    )
