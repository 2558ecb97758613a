"""MuJoCo Playground's environments."""

import copy
from collections.abc import Mapping
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from mujoco.mjx._src import io as mjx_io
from mujoco.mjx.warp.types import DATA_NON_VMAP, DataWarp
from mujoco_playground import dm_control_suite, locomotion, manipulation, registry

from jaxac.core import Box, Env
from jaxac.core.fields import suggest_name
from jaxac.core.layouts import Layout
from jaxac.envs.adapters.spaces import make_array_layout, simplify_layout

_SUITES = manipulation, locomotion, dm_control_suite


def _resolve_local_device(impl: Any, resolve_device: Any = mjx_io._resolve_device) -> Any:
    device = resolve_device(impl)
    is_local = device.process_index == jax.process_index()
    return device if is_local else jax.local_devices(backend=device.platform)[0]


# MJX defaults to the first device of process 0, which no other process can address, and
# Playground's tasks have no parameter for the device.
mjx_io._resolve_device = _resolve_local_device


class Playground(Env):
    inner: ClassVar[Any]
    action_repeat: ClassVar[int]
    state_shapes: ClassVar[Any]

    def get_layouts(self) -> tuple[Layout, Layout]:
        if isinstance(obs := self.state_shapes.obs, Mapping):
            return {"keys": ["state"], "items": [make_array_layout(obs["state"])]}, None
        return simplify_layout(make_array_layout(obs)), None

    def get_step_seconds(self) -> float:
        return self.inner.dt * self.action_repeat

    def reset(self, key: Array) -> tuple[Any, Array]:
        state = self.inner.reset(key)
        return _remove_shared_fields(state), _get_observation(state)

    @jax.jit  # Playground mutates the dicts in its input state; `jit` passes it a copy.
    def step(self, key: Array, state: Any, action: Array) -> tuple[Any, Array, Array, Array]:
        def run_substep(state: Any, _: None) -> tuple[Any, tuple[Array, Array]]:
            next_state = self.inner.step(state, action)
            return next_state, (next_state.reward, next_state.done > 0)

        shared_shapes = _get_shared_fields(self.state_shapes)
        state = _replace_shared_fields(state, jax.tree.map(jnp.zeros_like, shared_shapes))
        state, (rewards, done_flags) = lax.scan(run_substep, state, length=self.action_repeat)
        is_after_done = jnp.cumsum(done_flags) > done_flags
        return (
            _remove_shared_fields(state),
            _get_observation(state),
            jnp.where(is_after_done, 0, rewards).sum(),
            done_flags.any(),
        )


def get_field_names(task: str, options: dict[str, Any]) -> set[str]:
    tasks = [name for suite in _SUITES for name in suite.ALL_ENVS]  # With registered ones.
    if task not in tasks:
        raise ValueError(f"unknown Playground task {task!r}; {suggest_name(task, tasks)}")
    return {"max_steps"}


def resolve_source(task: str, options: dict[str, Any], fields: Any, name: str) -> Any:
    """Returns the task, its configuration and its class, which a registration can replace."""
    config = registry.get_default_config(task)
    for option in options:
        if option.partition(".")[0] not in config:
            raise TypeError(f"{name} has no option {option!r}; {suggest_name(option, config)}")
    # Playground's own default, Warp, is for NVIDIA GPUs and has no gradients.
    config.update_from_flattened_dict(({"impl": "jax"} if "impl" in config else {}) | options)
    suite = next(suite for suite in _SUITES if task in suite.ALL_ENVS)
    return task, config, suite._envs[task]


def make_class_spec(source: Any) -> tuple[type[Env], dict[str, Any]]:
    task, config, _ = source
    if "episode_length" not in config:
        raise ValueError(f"playground:{task} must have episode_length in its configuration")
    inner = registry.load(task, copy.deepcopy(config))
    state_shapes = jax.eval_shape(inner.reset, jax.random.key(0))
    observation_size = jax.eval_shape(_get_observation, state_shapes).size
    action_repeat, episode_length = config.get("action_repeat", 1), config["episode_length"]
    return Playground, {
        "inner": inner,
        "action_repeat": action_repeat,
        "state_shapes": state_shapes,
        "max_steps": episode_length // action_repeat,
        "observation_space": Box(-np.inf, [np.inf] * observation_size),
        "action_space": Box(-1, [1] * inner.action_size),
    }


def _get_shared_fields(state: Any) -> dict[str, Any]:
    """Returns Warp's contact buffers, which a whole batch shares and every step recomputes.

    They cannot be part of a run's state, which is masked and stored for each run separately.
    """
    if not isinstance(data := getattr(state.data, "_impl", None), DataWarp):
        return {}
    return {name: x for name in DATA_NON_VMAP if hasattr(x := getattr(data, name), "shape")}


def _remove_shared_fields(state: Any) -> Any:
    return _replace_shared_fields(state, dict.fromkeys(_get_shared_fields(state)))


def _replace_shared_fields(state: Any, values: dict[str, Any]) -> Any:
    if not values:
        return state
    return state.replace(data=state.data.replace(_impl=state.data._impl.replace(**values)))


def _get_observation(state: Any) -> Array:
    return jnp.ravel(state.obs["state"] if isinstance(state.obs, Mapping) else state.obs)
