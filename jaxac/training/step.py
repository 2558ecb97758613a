"""The step function, and the fit between two steps. Every driver uses these."""

import functools
from typing import Any

import jax
import jax.numpy as jnp

from jaxac.backend.arithmetic import add_compensated
from jaxac.core import Diagnostics, Transition
from jaxac.envs.episodes import step_episode
from jaxac.training.metrics import measure_saturation, select_diagnostics
from jaxac.training.state import Episode, Keys, RunState, Setup

_trace_once = functools.partial(jax.jit, inline=True)


@_trace_once
def take_step(keys: Keys, setup: Setup, run: RunState, noise: Any) -> tuple[RunState, Diagnostics]:
    """Acts, steps the environment and learns. The episode must not be over."""
    agent, env, state, episode = setup.agent, setup.env, run.agent_state, run.episode
    env_key, learn_key = (jax.random.fold_in(key, run.step_count) for key in (keys.env, keys.learn))

    action = agent.explore(noise, state, episode.encoded_obs)
    length = episode.length + 1
    env_state, obs, reward, terminated, truncated = step_episode(
        env, env_key, episode.env_state, action, length >= env.max_steps
    )
    encoded_obs = agent.encode(state, obs)
    transition = Transition(episode.encoded_obs, action, reward, encoded_obs, terminated, truncated)
    state, diagnostics = agent.learn(learn_key, state, transition)

    total_reward, compensation = add_compensated(
        episode.total_reward, episode.reward_compensation, reward
    )
    is_over = terminated | truncated
    run = run.replace_agent_state(state)._replace(
        episode=Episode(env_state, encoded_obs, length, total_reward, compensation, is_over),
        step_count=run.step_count + 1,
        diverged=run.diverged | ~jnp.isfinite(action.sum() + total_reward),
    )
    return run, select_diagnostics(measure_saturation(action)) | select_diagnostics(diagnostics)


@_trace_once
def fit_agent(keys: Keys, setup: Setup, run: RunState) -> tuple[RunState, Diagnostics]:
    key = jax.random.fold_in(keys.fit, run.step_count)
    state, diagnostics = setup.agent.fit_with_diagnostics(key, run.agent_state)
    return run.replace_agent_state(state), select_diagnostics(diagnostics)
