"""`rollout`: one episode of a policy or of a trained agent."""

import functools
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, Protocol, runtime_checkable

import numpy as np
from jax import Array

from jaxac.backend.memory import count_bytes
from jaxac.core import Agent, Box, Count, Env
from jaxac.core.env import has_drawing
from jaxac.core.fields import check_value
from jaxac.envs.episodes import Trajectory, record_states
from jaxac.training.checks import check_key, check_state_sizes

SMALL_LOOP_BYTES = 1024
"""On a CPU, XLA compiles a loop that accesses less than this as one kernel."""

_task_actions: ContextVar[list[tuple[Any, Array]] | None] = ContextVar("task_actions", default=None)


@runtime_checkable
class AgentWithState(Protocol):
    """The part of `Trained` that `rollout` uses."""

    @property
    def agent(self) -> Agent: ...

    @property
    def state(self) -> Any: ...


def rollout(
    key: Array,
    policy: Callable[[Array, Array], Array] | AgentWithState,
    env: Env,
    *,
    steps: int | None = None,
) -> Trajectory:
    """Runs one episode. Gradients flow through the policy and the dynamics.

    Args:
        key: the source of the start, the policy's keys and the environment's.
        policy: `policy(key, obs)` gives an action in [-1, 1] per dimension, as an agent's is.
            A `Trained` takes its mean action, as does a policy that returns its `act(obs)`.
        env: the task.
        steps: the step limit, if lower than `env.max_steps`.

    >>> import jax, jax.numpy as jnp
    >>> from jaxac import envs
    >>> episode = rollout(jax.random.key(0), lambda key, obs: jnp.ones(2), envs.PuddleWorld())
    >>> episode.obs.shape, int(episode.valid.sum())
    ((1000, 2), 29)
    """
    unit_policy, step_limit = prepare_rollout(key, policy, env, steps)

    def select_fields(state: Any) -> Any:
        """XLA rounds a small loop differently with other outputs, so these are `animate`'s."""
        return state if has_drawing(env) and count_bytes(state) <= SMALL_LOOP_BYTES else None

    with env.open_host_session():
        return record_states(key, unit_policy, env, step_limit, select_fields, True)[0]


def prepare_rollout(
    key: Array, policy: Any, env: Env, steps: int | None
) -> tuple[Callable[[Array, Array], Array], int]:
    """Checks `rollout`'s arguments. Returns a policy that acts in [-1, 1], and the step limit."""
    check_key(key)
    if getattr(policy, "__name__", None) == "act":
        owner = getattr(policy, "__self__", None)
        policy = owner if isinstance(owner, AgentWithState) else policy
    if not isinstance(env, Env) or not (callable(policy) or isinstance(policy, AgentWithState)):
        raise TypeError(
            "rollout takes a key, a function policy(key, obs), and an environment; "
            f"got policy of type {type(policy).__name__} and env of type {type(env).__name__}"
        )
    if not callable(policy):
        agent, state = policy.agent, policy.state
        check_state_sizes(agent, state, env)
        return prepare_rollout(key, lambda key, obs: agent.mean_action(state, obs), env, steps)
    step_limit = check_value("steps", Count | None, steps) or env.max_steps
    return functools.partial(_call_policy, policy, env.action_space), min(step_limit, env.max_steps)


def register_task_action(action: Any, flat_action: Array) -> None:
    """Tells a `rollout` that is tracing its policy that `action` is in the task's units."""
    if (actions := _task_actions.get()) is not None:
        actions.append((action, flat_action))


def _call_policy(
    policy: Callable[[Array, Array], Array], space: Box, key: Array, obs: Array
) -> Array:
    """Returns the policy's action in [-1, 1], also if it is the result of `Trained.act`."""
    task_actions: list[tuple[Any, Array]] = []
    token = _task_actions.set(task_actions)
    try:
        action = policy(key, obs)
    finally:
        _task_actions.reset(token)
    for task_action, flat_action in task_actions:
        if action is task_action:
            if flat_action.shape != (space.size,):
                return flat_action  # `record_episode` rejects it.
            return (2 * flat_action - (space.high + space.low)) / space.extent
    if not task_actions or _is_unit_box(space):
        return action
    raise ValueError(
        "the policy modifies the result of Trained.act, which is in the task's units, but rollout "
        "takes actions in [-1, 1]; use trained.agent.mean_action(trained.state, obs) in its place"
    )


def _is_unit_box(space: Box) -> bool:
    is_concrete = isinstance(space.low, np.ndarray)
    return bool(is_concrete and (space.low == -1).all() and (space.high == 1).all())
