"""gymnax environments. Their parameters become fields, which can be swept and differentiated."""

import dataclasses
import inspect
from typing import Any, ClassVar

import gymnax
import jax
import jax.numpy as jnp
from jax import Array

from jaxac.core import Box, Env
from jaxac.core.fields import suggest_name
from jaxac.core.layouts import Layout
from jaxac.envs.adapters.spaces import (
    check_box_space,
    make_array_layout,
    make_flat_box,
    simplify_layout,
)


class Gymnax(Env):
    inner: ClassVar[Any]

    @property
    def params(self) -> Any:
        values = {name: getattr(self, name) for name in self.field_specs}
        return self.inner.default_params.replace(
            max_steps_in_episode=values.pop("max_steps"), **values
        )

    @property
    def observation_space(self) -> Box:
        with jax.ensure_compile_time_eval():  # Keeps constant bounds concrete, for validation.
            return make_flat_box(self.inner.observation_space(self.params))

    @property
    def action_space(self) -> Box:
        with jax.ensure_compile_time_eval():
            return make_flat_box(self.inner.action_space(self.params))

    def get_layouts(self) -> tuple[Layout, Layout]:
        spaces = self.inner.observation_space(self.params), self.inner.action_space(self.params)
        observations, actions = (simplify_layout(make_array_layout(space)) for space in spaces)
        return observations, actions

    def reset(self, key: Array) -> tuple[Any, Array]:
        obs, state = self.inner.reset_env(key, self.params)
        return jax.tree.map(jnp.asarray, state), jnp.ravel(obs).astype(float)

    def step(self, key: Array, state: Any, action: Array) -> tuple[Any, Array, Array, Array]:
        action = jnp.reshape(action, self.inner.action_space(self.params).shape)
        # Unlike `step`, this neither resets nor applies the time limit.
        obs, next_state, reward, terminated, _ = self.inner.step_env(
            key, state, action, self.params
        )
        next_state = jax.tree.map(
            lambda x, previous: jnp.asarray(x, previous.dtype), next_state, state
        )
        reward, terminated = jnp.reshape(reward, ()).astype(float), jnp.reshape(terminated, ())
        return next_state, jnp.ravel(obs).astype(float), reward, terminated.astype(bool)


def get_field_names(task: str, options: dict[str, Any]) -> set[str]:
    if task not in gymnax.registered_envs:
        raise ValueError(
            f"unknown gymnax task {task!r}; {suggest_name(task, gymnax.registered_envs)}"
        )
    parameters = inspect.signature(gymnax.registration._registry[task]).parameters
    required_names = {name for name, x in parameters.items() if x.default is x.empty}
    required = {name: options[name] for name in required_names & options.keys()}
    return set(_get_default_fields(gymnax.make(task, **required)[1]))


def resolve_source(task: str, options: dict[str, Any], fields: Any, name: str) -> Any:
    return task, dict(sorted(options.items()))


def make_class_spec(source: Any) -> tuple[type[Env], dict[str, Any]]:
    task, options = source
    try:
        inner, params = gymnax.make(task, **options)
    except TypeError as error:
        hint = suggest_name(next(iter(options), ""), get_field_names(task, options))
        raise TypeError(f"gymnax:{task} does not accept the options {options}; {hint}") from error
    check_box_space(inner.action_space(params), task, "action")
    check_box_space(inner.observation_space(params), task, "observation")
    if inner.supports_transition_gradients:
        inner = inner.with_transition_gradients()
    defaults = _get_default_fields(params)
    annotations = {name: type(value) for name, value in defaults.items() if name != "max_steps"}
    return Gymnax, {"inner": inner, "__annotations__": annotations, **defaults}


def _get_default_fields(params: Any) -> dict[str, Any]:
    values = {field.name: getattr(params, field.name) for field in dataclasses.fields(params)}
    values["max_steps"] = values.pop("max_steps_in_episode")
    return {name: x for name, x in values.items() if type(x) in (int, float, bool)}
