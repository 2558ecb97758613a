"""Checks an environment's spaces and return values by tracing it."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxac.core import Box, Env
from jaxac.core.env import NO_STEP_LIMIT
from jaxac.envs.episodes import get_observation_dtype


def check_protocol(env: Env) -> tuple[int, int]:
    """Returns the sizes of the environment's observations and actions."""
    name = type(env).__name__
    for label in "observation_space", "action_space":
        if not isinstance(space := getattr(env, label), Box):
            raise TypeError(
                f"{name}.{label} must be a jaxac.Box, as an attribute or a property, not {space!r}"
            )
    if env.max_steps > NO_STEP_LIMIT:
        raise ValueError(
            f"{name}'s max_steps must be at most {NO_STEP_LIMIT:,}, not {env.max_steps:,}"
        )
    observation_size, action_space = env.observation_space.size, env.action_space
    if action_space.unbounded:
        raise ValueError(f"{name}.action_space must have finite bounds; got {action_space}")

    def trace_env() -> dict[str, Any]:
        key = jax.random.key(0)
        state, first_obs = _check_return_count(
            env.reset(key), f"{name}.reset", "state", "observation"
        )
        _check_state_leaves(state, name)
        if not isinstance(first_obs, jax.Array | np.ndarray):
            raise TypeError(
                f"{name}.reset must return (state, observation) with an array observation; got an "
                f"observation of type {type(first_obs).__name__}"
            )
        step_outputs = env.step(jax.random.key(0), state, action_space.from_unit(0.0))
        output_names = "state", "observation", "reward", "terminated"
        next_state, obs, reward, terminated = _check_return_count(
            step_outputs, f"{name}.step", *output_names
        )
        if [jnp.asarray(x).dtype.kind for x in (reward, terminated)] == ["b", "f"]:
            raise TypeError(
                f"{name}.step must return reward before terminated; got a boolean reward and a "
                "floating-point terminated"
            )
        reset_signature, step_signature = _format_signature(state), _format_signature(next_state)
        if reset_signature != step_signature:
            raise ValueError(
                f"{name}.step must preserve the structure, shapes and dtypes of reset's state, "
                f"{reset_signature}, not {step_signature}"
            )
        return dict(zip(expected_shapes, (first_obs, obs, reward, terminated), strict=True))

    expected_shapes = {
        "first observation": (observation_size,),
        "observation": (observation_size,),
        "reward": (),
        "terminated": (),
    }
    try:
        outputs = jax.eval_shape(trace_env)
    except (jax.errors.ConcretizationTypeError, jax.errors.TracerArrayConversionError) as error:
        raise TypeError(
            f"{name} requires a concrete array value during tracing ({type(error).__name__}); use "
            "jnp.where instead of `if`, & and | instead of `and` and `or`, and jax.numpy instead "
            "of numpy and math"
        ) from error
    for label, output in outputs.items():
        if (shape := getattr(output, "shape", type(output).__name__)) != expected_shapes[label]:
            raise ValueError(
                f"{name}'s {label} must be an array of shape {expected_shapes[label]}, not {shape}"
            )
    first_obs, obs = outputs["first observation"], outputs["observation"]
    if get_observation_dtype(first_obs) != get_observation_dtype(obs):
        raise TypeError(
            f"{name}'s observations must have one dtype; reset returns {first_obs.dtype}, and step "
            f"returns {obs.dtype}"
        )
    return observation_size, action_space.size


def _check_state_leaves(state: Any, name: str) -> None:
    for leaf in jax.tree.leaves(state):
        if not isinstance(leaf, jax.Array | np.ndarray | np.generic | int | float):
            raise TypeError(
                f"{name}'s state must be a pytree of arrays, such as a tuple, dict or NamedTuple; "
                f"got a leaf of type {type(leaf).__name__}"
            )


def _check_return_count(values: Any, function_name: str, *names: str) -> Any:
    if not isinstance(values, tuple | list) or len(values) != len(names):
        actual_count = f"{len(values)} values" if isinstance(values, tuple | list) else "one value"
        raise TypeError(f"{function_name} must return ({', '.join(names)}), not {actual_count}")
    return values


def _format_signature(state: Any) -> str:
    return str(jax.tree.map(lambda x: f"{jnp.asarray(x).dtype}{list(jnp.shape(x))}", state))
