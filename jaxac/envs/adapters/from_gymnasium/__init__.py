"""Gymnasium environments, which the compiled loop calls through host callbacks."""

import contextlib
import functools
from collections.abc import Callable, Collection, Iterable
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxac.core import Box, Env
from jaxac.core.fields import suggest_name
from jaxac.core.layouts import Layout
from jaxac.core.struct import GridKey
from jaxac.envs.adapters import create_env
from jaxac.envs.adapters.from_gymnasium import instances
from jaxac.envs.adapters.from_gymnasium.callbacks import call_on_host, reraise_host_errors
from jaxac.envs.adapters.from_gymnasium.options import (
    OptionField,
    convert_option,
    get_option_values,
)
from jaxac.envs.adapters.from_gymnasium.simulator import Simulator, resolve_spec
from jaxac.envs.adapters.from_gymnasium.vectorization import MASKED_ID, call_for_batch

_NULL_HANDLE: Any = np.zeros(4, np.int32)


class State(NamedTuple):
    handle: Array
    """The instance's ID, its count of resets and steps, and the last step's two flags."""


class Gymnasium(Env):
    on_host = True
    default_simulator: ClassVar[Simulator]

    def __init_subclass__(cls) -> None:
        """The declared options are attributes of the class, which act as fields."""
        super().__init_subclass__()
        if not (names := cls.default_simulator.declared_names):
            return
        values = get_option_values(cls.default_simulator.spec)
        # A sweep saves `declared_options`, which tells `analysis.best` whose keys these are.
        members = {"declared_options": ", ".join(names)} | {x: values[x] for x in names}
        for name, value in members.items():
            setattr(cls, name, staticmethod(value) if callable(value) else value)
            cls.field_specs[name] = OptionField(Any, ())

    def __post_init__(self) -> None:
        vars(self).update({name: getattr(self, name) for name in self.field_specs})
        super().__post_init__()

    def replace(self, **changes: Any) -> Any:
        """It also accepts the constructor's arguments."""
        if any(isinstance(key, GridKey) for key in changes):
            return super().replace(**changes)
        current, names = get_option_values(self.default_simulator.spec), self.list_options()
        for name in changes.keys() - {"max_steps", *names}:
            hint = suggest_name(name, ["max_steps", *names])
            raise TypeError(f"{type(self).__name__} has no option {name!r}; {hint}")
        values = {x: convert_option(changes.pop(x), current[x]) for x in names if x in changes}
        return Env.replace(self._replace_options(values, ()), **changes)

    def list_options(self) -> list[str]:
        reserved = {*dir(Gymnasium), "declared_options"}
        return [x for x in get_option_values(self.default_simulator.spec) if x not in reserved]

    def declare_options(self, names: Iterable[str]) -> Env:
        return self._replace_options({}, set(names) & set(self.list_options()))

    def _replace_options(self, values: dict[str, Any], names: Collection[str]) -> Env:
        if not values and not names:
            return self
        simulator = self.default_simulator.replace_options(values, names)
        has_own_limit = self.max_steps != self.default_simulator.max_steps
        fields = {"max_steps": self.max_steps} if has_own_limit else {}
        return create_env(type(self).__name__, simulator, fields)

    @property
    def simulator(self) -> Simulator:
        return self.default_simulator.replace_max_steps(self.max_steps)

    @property
    def observation_space(self) -> Box:
        return self.simulator.spaces.observation_box

    @property
    def action_space(self) -> Box:
        return self.simulator.spaces.action_box

    @reraise_host_errors()
    @jax.jit
    def reset(self, key: Array) -> tuple[State, Array]:
        """Opens an instance for one episode."""
        return self._call_reset(instances.reset_new_instance, key)

    @reraise_host_errors()
    @jax.jit
    def step(self, key: Array, state: State, action: Array) -> tuple[State, Array, Array, Array]:
        action = jnp.asarray(action, float).reshape(self.action_space.size)
        handle, obs, reward = self._call(instances.step_instance, 3, state.handle, action)
        return State(handle), obs, reward, handle[2] > 0

    def cut_short(self, state: State) -> Array:
        return state.handle[3] > 0

    def get_layouts(self) -> tuple[Layout, Layout]:
        return self.simulator.spaces.make_layouts()

    def get_host_source(self) -> Any:
        return self.simulator.get_source()

    def open_host_session(self) -> contextlib.AbstractContextManager[Any]:
        return instances.open_session()

    def reset_instance(self, key: Array, previous_state: Any, must_end: Any) -> tuple[Any, Array]:
        handle = _NULL_HANDLE if previous_state is None else previous_state.handle
        return self._call_reset(instances.reset_instance, key, handle, jnp.asarray(must_end))

    def open_evaluation_instance(self, training_state: Any) -> State:
        if isinstance(training_state, State):
            handle = training_state.handle
        else:
            self.simulator.check_statistics_source(None)
            handle = _NULL_HANDLE
        return State(*self._call(instances.open_evaluation_instance, 1, handle))

    def close_instance(self, state: State, condition: Any) -> None:
        self._call(instances.close_instance, 1, state.handle, jnp.asarray(condition))

    def mask_instance(self, state: State, is_active: Array) -> State:
        return State(jnp.where(is_active, state.handle, MASKED_ID))

    def list_simulators(self) -> list[Simulator]:
        return [self.simulator]

    def _call_reset(self, function: Callable, key: Array, *args: Any) -> tuple[State, Array]:
        seed = jax.random.bits(key, (), "uint32") & (2**31 - 1)  # Many simulators store a C `int`.
        handle, obs = self._call(function, 2, *args, seed)
        return State(handle), obs

    def _call(self, function: Callable, output_count: int, *args: Any) -> Any:
        """Calls `function(simulator, *args)`, which returns a prefix of (handle, obs, reward)."""
        specs = (4, "int32"), (self.observation_space.size, float), ((), float)
        outputs = jax.eval_shape(lambda: [jnp.zeros(*spec) for spec in specs[:output_count]])
        bound_function = instances.bind_simulator(function, self.simulator)
        batch_function = functools.partial(call_for_batch, function, self.simulator, outputs)
        return call_on_host(bound_function, batch_function, outputs, *args)


def get_field_names(task: Any, options: dict[str, Any]) -> set[str]:
    return {"max_steps"}


def resolve_source(
    task: Any, options: dict[str, Any], fields: dict[str, Any], name: str
) -> Simulator:
    return Simulator.from_spec(name, resolve_spec(task, options), fields.pop("max_steps", None))


def make_class_spec(source: Simulator) -> tuple[type[Env], dict[str, Any]]:
    return Gymnasium, {"default_simulator": source, "max_steps": source.max_steps}
