"""`train` and `evaluate`: pure functions, to which `jit`, `vmap` and `grad` apply."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxac.backend import loops
from jaxac.backend.debugging import call_with_debug_check
from jaxac.backend.dispatch import dispatch
from jaxac.backend.low_rank import apply_deferred_updates
from jaxac.core import Agent, Count, Env
from jaxac.core.fields import check_value
from jaxac.envs.protocol import check_protocol
from jaxac.training import drivers
from jaxac.training.budget import Budget, make_budget
from jaxac.training.checks import check_key, check_memory, check_setup, check_state_sizes
from jaxac.training.continuation import adapt_state
from jaxac.training.engines import get_batch_driver
from jaxac.training.evaluation import evaluate_policy
from jaxac.training.loop import Carry, Loop
from jaxac.training.observations import warn_about_uncovered_observations
from jaxac.training.state import (
    DIVERGENCE_MESSAGE,
    Keys,
    RunState,
    Setup,
    has_diverged,
    start_run,
)


def train(
    key: Array,
    agent: Agent,
    env: Env,
    *,
    episodes: int | None = None,
    steps: int | None = None,
    eval_every: int | None = None,
    eval_episodes: int = 10,
    eval_env: Env | None = None,
    window_size: int | None = None,
    state: Any = None,
) -> tuple[Any, dict[str, Array]]:
    """Trains an agent for a number of episodes or of steps.

    Args:
        key: the source of all the run's randomness.
        agent: the algorithm and its hyperparameters.
        env: the task.
        episodes: the budget in episodes; metrics then have one entry per episode.
        steps: the budget in steps; metrics are then means over windows of `eval_every` steps, or
            of `window_size` steps.
        eval_every: evaluate the mean action this often, in the budget's unit, and at the end.
        eval_episodes: the episodes per evaluation. Every evaluation uses the same starts.
        eval_env: the task to evaluate on, if not `env.test_task`, which is usually `env`.
        window_size: the steps in a window, without `eval_every`. By default there are about 100
            equal windows of at least `env.max_steps`.
        state: an agent's state to continue from, with its schedules and its buffer, on any task
            with the same spaces. The budget and the metrics cover only this call, which starts a
            new episode. Use a new `key`, or the noise and the starts repeat.

    Returns:
        The agent's final state, and a dict of `episode_length`, `episode_return`, `total_steps`,
        `diverged`, the agent's diagnostics and, with `eval_every`, `eval_length` and
        `eval_return`. NaN marks an entry with no measurement.

    >>> from jaxac import agents, envs
    >>> state, metrics = train(jax.random.key(0), agents.SEGAC(), envs.MountainCar(), episodes=5)
    >>> metrics["episode_length"].shape
    (5,)
    """
    check_key(key)
    setup = Setup(agent=agent, env=env, eval_env=eval_env)
    budget = make_budget(
        env.max_steps,
        episodes=episodes,
        steps=steps,
        eval_every=eval_every,
        eval_episodes=eval_episodes,
        eval_env=eval_env,
        window_size=window_size,
    )
    check_setup(setup)
    warn_about_uncovered_observations([setup])
    with setup.open_host_session():
        state, metrics = call_with_debug_check(
            lambda: _train(key, setup, state, budget),
            lambda x: x[1]["diverged"],
            DIVERGENCE_MESSAGE,
        )
    if isinstance(metrics["total_steps"], tuple):
        metrics["total_steps"] = _combine_words(*metrics["total_steps"])
    return state, metrics


def evaluate(
    key: Array,
    agent: Agent,
    state: Any,
    env: Env,
    *,
    episodes: int = 10,
    eval_env: Env | None = None,
) -> Array:
    """Returns the undiscounted return of each of `episodes` episodes under the mean action.

    As for `train`'s `eval_return`, the episodes are those of `eval_env` if it is given, and
    otherwise of `env.test_task`. An episode with a non-finite action or reward returns NaN.
    """
    check_key(key)
    episodes = check_value("episodes", Count, episodes)
    setup = Setup(agent=agent, env=env, eval_env=eval_env)
    setup = Setup(agent=agent, env=setup.eval_env or env.test_task)
    with setup.open_host_session():
        return _evaluate(key, setup, state, episodes)


@functools.partial(jax.jit, static_argnames="budget")  # It sets the length of the curves.
def _train(key: Array, setup: Setup, state: Any, budget: Budget) -> tuple[Any, dict[str, Any]]:
    def run_driver(driver: drivers.Driver, key: Array, setup: Setup, state: Any) -> Carry:
        loop = Loop(Keys.from_key(key), setup, budget, stop=budget.total)
        run = start_run(loop.keys, setup, state)
        carry = loop.make_carry(run, loop.make_window(run), budget.row_count)
        check_memory(run, carry.rows)
        return driver(loop, carry)

    if state is not None:
        state = adapt_state(setup.agent, setup.env, state)
    max_step_count = budget.total * (1 if budget.counts_steps else setup.env.max_steps)
    differentiable = functools.partial(drivers.run_differentiably, max_step_count=max_step_count)
    batch_driver = get_batch_driver("xla", jax.default_backend())
    run, window, rows, _ = dispatch(
        key,
        setup,
        state,
        cpu=functools.partial(run_driver, drivers.run_sequentially),
        accelerator=None if setup.on_host else functools.partial(run_driver, batch_driver),
        differentiable=functools.partial(run_driver, differentiable),
    )
    curves = dict(zip(window.names, rows.T, strict=True))
    total_steps: Any = run.step_count.astype(jnp.int32)
    if max_step_count >= 2**31:
        total_steps = _count_overflows(run, curves["episode_length"]), run.step_count
    state = apply_deferred_updates(run.agent_state)
    return state, curves | {"diverged": has_diverged(run), "total_steps": total_steps}


def _count_overflows(run: RunState, episode_lengths: Array) -> Array:
    """Returns how often the 32-bit step count wrapped, from the rounded sum of the lengths."""
    estimate = jnp.nansum(episode_lengths) + run.diverged * run.episode.length
    return jnp.round((estimate - run.step_count) / 2.0**32).astype(jnp.uint32)


def _combine_words(high: Array, low: Array) -> Any:
    """Returns an int64, except that a traced value is a float32 unless JAX has 64-bit types."""
    if not isinstance(low, jax.core.Tracer):
        return np.asarray(high, np.int64) * 2**32 + np.asarray(low, np.int64)
    dtype = jnp.int64 if jax.enable_x64.value else jnp.float32
    return high.astype(dtype) * jnp.asarray(2.0**32, dtype) + low.astype(dtype)


@functools.partial(jax.jit, static_argnames="episode_count")
def _evaluate(key: Array, setup: Setup, state: Any, episode_count: int) -> Array:
    def bind_repeat(repeat: loops.Repeat) -> Any:
        return functools.partial(evaluate_policy, episode_count=episode_count, repeat=repeat)

    check_protocol(setup.env)
    check_state_sizes(setup.agent, state, setup.env)
    _, returns = dispatch(
        key,
        setup.agent,
        state,
        setup.env,
        cpu=bind_repeat(loops.repeat_while),
        accelerator=None if setup.on_host else bind_repeat(loops.repeat_in_scans),
        differentiable=bind_repeat(loops.repeat_differentiably),
    )
    return returns
