"""Checks logged transitions, and converts them to the records of a replay buffer."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxac.agents.neural.records import Record
from jaxac.backend.arithmetic import clip
from jaxac.core import Box, Env, Transition
from jaxac.envs.episodes import Trajectory, find_outside_bounds


def check_dataset(transitions: Any, log_prob: Any, env: Env) -> Record:
    """Returns the rows as floats, still in the task's units. Traced values are not checked."""
    if not isinstance(transitions, Transition):
        hint = "; call its to_transitions(env)" if isinstance(transitions, Trajectory) else ""
        raise TypeError(
            "transitions must be a jaxac.Transition of arrays with one row per step, "
            f"not a value of type {type(transitions).__name__}{hint}"
        )
    shape = np.shape(transitions.obs)
    if not shape or not (row_count := shape[0]):
        raise ValueError(f"transitions.obs must have at least one row; got shape {shape}")

    def convert_field(name: str, *row_shape: int) -> Any:
        value = getattr(transitions, name)
        return _convert_column(f"transitions.{name}", value, (row_count, *row_shape))

    obs_size, action_space = env.observation_space.size, env.action_space
    records = Record(
        obs=convert_field("obs", obs_size),
        action=convert_field("action", action_space.size),
        reward=convert_field("reward"),
        next_obs=convert_field("next_obs", obs_size),
        terminated=convert_field("terminated"),
        log_prob=None if log_prob is None else _convert_column("log_prob", log_prob, (row_count,)),
    )
    if isinstance(flags := records.terminated, np.ndarray):
        _reject_rows("transitions.terminated", flags, ~np.isin(flags, (0, 1)), "must be boolean")
    if isinstance(records.action, np.ndarray) and isinstance(action_space.low, np.ndarray):
        is_outside = find_outside_bounds(records.action, action_space)
        requirement = f"must be in the task's units, and clipped to its {action_space}"
        _reject_rows("transitions.action", records.action, is_outside, requirement)
    return records


def convert_to_unit_actions(records: Record, space: Box) -> Record:
    """Maps the actions to [-1, 1], and their density with them. A missing density is uniform."""
    action = clip((2 * records.action - (space.high + space.low)) / space.extent, -1, 1)
    if records.log_prob is None:
        log_prob = jnp.full_like(records.reward, -space.size * math.log(2))
    else:
        log_prob = records.log_prob + jnp.log(space.extent / 2).sum()
    return records._replace(action=action, log_prob=log_prob)


def _convert_column(name: str, value: Any, shape: tuple[int, ...]) -> Any:
    """A row may have any shape of the right size. One number serves as every row's scalar."""
    is_traced = any(isinstance(x, jax.core.Tracer) for x in jax.tree.leaves(value))
    xp: Any = jnp if is_traced else np
    if (array := xp.asarray(value)).dtype.kind in "OSUcMm":
        raise TypeError(f"{name} must be an array of real numbers; got dtype {array.dtype}")
    if array.ndim == 0 and len(shape) == 1:
        array = xp.broadcast_to(array, shape)
    if array.shape[:1] != shape[:1] or array.size != math.prod(shape):
        raise ValueError(
            f"{name} must have shape {shape}, for {shape[0]} transitions of this task; "
            f"got {array.shape}"
        )
    with np.errstate(over="ignore"):
        floats = array.reshape(shape).astype(jnp.result_type(float), copy=False)
    if not is_traced:
        _reject_rows(name, array, ~np.isfinite(floats), f"must be finite as {floats.dtype}")
    return floats


def _reject_rows(name: str, values: np.ndarray, is_invalid: np.ndarray, requirement: str) -> None:
    if is_invalid.any():
        indices = np.flatnonzero(is_invalid.reshape(len(values), -1).any(1))
        raise ValueError(
            f"{name} {requirement}; row {indices[0]} is {values[indices[0]]} "
            f"({len(indices)} of {len(values)} rows are invalid)"
        )
