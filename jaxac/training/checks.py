"""Checks the arguments of a run before anything compiles."""

import contextlib
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxac.backend import devices, memory
from jaxac.backend.batching import is_scratch
from jaxac.backend.keys import is_key
from jaxac.core import Agent, Env, Transition
from jaxac.core.struct import iterate_fields
from jaxac.envs.protocol import check_protocol
from jaxac.training.state import RunState, Setup

_checked_structures: set[Any] = set()
"""The structures that have passed the checks that need tracing, which takes milliseconds."""


def check_key(key: Any) -> None:
    if isinstance(key, jax.Array | np.ndarray):
        if key.ndim == (0 if is_key(key) else 1):
            return
        description = f"an array of shape {key.shape}"
    else:
        description = f"a value of type {type(key).__name__}"
    raise TypeError(
        f"key must be one random key, such as jax.random.key(0), not {description}; "
        "for several, use jax.vmap or jaxac.sweep"
    )


def check_setup(setup: Setup) -> None:
    for path, field, value in iterate_fields(setup):
        if {x.kind for x in field.members} - {Callable} == {float} and np.ndim(value) > 0:
            raise ValueError(
                f"{path} must be one number, not an array of shape {value.shape}; "
                "for several values, use a sweep's grid or jax.vmap"
            )
    structure = jax.tree.structure(setup)
    if structure in _checked_structures:
        return
    for env in filter(None, (setup.env, setup.eval_env)):
        check_protocol(env)
    eval_sizes = get_sizes(setup.eval_env or setup.env.test_task)
    if eval_sizes != get_sizes(setup.env):
        raise ValueError(
            f"{'eval_env' if setup.eval_env else 'env.test_task'} must have env's observation and "
            f"action sizes, {get_sizes(setup.env)}, not {eval_sizes}"
        )
    jax.eval_shape(lambda: _check_agent(setup.agent, setup.env))
    _checked_structures.add(structure)


def check_memory(run: RunState, rows: Any) -> None:
    """Raises `MemoryError` if a run's state or its curves cannot fit, given their shapes."""
    memory.count_runs_per_device(devices.get_devices()[:1], memory.count_bytes(run))
    memory.require_host_memory(
        f"curves of {len(rows):,} points",
        memory.RESULT_COPIES * memory.count_bytes(rows),
        "give the budget in steps, raise eval_every, or use sweep's record_every",
    )


def get_sizes(env: Env) -> tuple[int, int]:
    return env.observation_space.size, env.action_space.size


def check_state_sizes(agent: Agent, state: Any, env: Env) -> None:
    """Raises if `state` was trained with other observation or action sizes than `env` has."""

    def trace_sizes(obs_size: int) -> tuple[int, int] | None:
        with contextlib.suppress(Exception):  # An agent may reject a shape with any error.
            action = jax.eval_shape(lambda x: agent.mean_action(x, jnp.zeros(obs_size)), state)
            return obs_size, action.size
        return None

    def differs_from_initial_state() -> bool:
        with contextlib.suppress(Exception):  # `env` may be a stand-in that `init` cannot use.
            return shapes != _list_shapes(trace_initial_state(agent, env))
        return False

    expected, shapes = get_sizes(env), _list_shapes(state)
    sizes = trace_sizes(expected[0])
    # An observation of size 1 would be broadcast to any size.
    if not sizes or (sizes[0] == 1 and differs_from_initial_state()):
        candidates = sorted({size for shape in shapes for size in shape}, reverse=True)
        sizes = next(filter(None, map(trace_sizes, candidates)), sizes)
    if sizes and sizes != expected:
        raise ValueError(
            f"this {type(agent).__name__}'s state is for observation size {sizes[0]} and action "
            f"size {sizes[1]}, but {type(env).__name__} has observation size {expected[0]} and "
            f"action size {expected[1]}"
        )


def describe_shape_difference(
    actual: Mapping[str, Any], expected: Mapping[str, Any], location: str = ""
) -> str | None:
    """Describes the first name whose shape differs from the initial state's, `expected`."""
    for name in {**expected, **actual}:
        if actual.get(name) != expected.get(name):
            given, required = (
                f"has shape {x[name]}" if name in x else "is absent" for x in (actual, expected)
            )
            return f"{name} {given}{location}, and {required} in the agent's initial state"
    return None


def trace_initial_state(agent: Agent, env: Env) -> Any:
    """Returns the shapes and dtypes of the agent's state."""
    return jax.eval_shape(lambda: agent.init(jax.random.key(0), env))


def _list_shapes(state: Any) -> list[tuple[int, ...]]:
    return [np.shape(x) for x in jax.tree.leaves(state, is_leaf=is_scratch) if not is_scratch(x)]


def _check_agent(agent: Agent, env: Env) -> None:
    name, size = type(agent).__name__, env.action_space.size
    state = agent.init(jax.random.key(0), env)
    if type(agent).__module__.startswith("jaxac.agents."):
        return  # The tests cover these, and another trace would delay every first call.
    declared = vars(type(agent)).get("per_environment_fields", ())
    if missing := set(declared) - set(getattr(state, "_fields", ())):
        raise ValueError(
            f"{name}.per_environment_fields must name fields of a NamedTuple state; "
            f"{type(state).__name__} lacks {sorted(missing)}"
        )
    encoded, false = agent.encode(state, jnp.zeros(env.observation_space.size)), jnp.bool_(False)
    action = agent.explore(agent.noise(jax.random.key(0), state), state, encoded)
    if jnp.atleast_1d(action).shape != (size,):
        raise ValueError(f"{name}.explore must return shape ({size},), not {jnp.shape(action)}")
    transition = Transition(encoded, action, jnp.zeros(()), encoded, false, false)
    result = agent.learn(jax.random.key(0), state, transition)
    if type(result) is not tuple or len(result) != 2:
        raise TypeError(
            f"{name}.learn must return (state, diagnostics), such as (state, {{}}), "
            f"not a value of type {type(result).__name__}"
        )
