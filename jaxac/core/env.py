"""The contract of an environment."""

import contextlib
from collections.abc import Iterable
from typing import Any, ClassVar

import jax.numpy as jnp
from jax import Array

from jaxac.core.box import Box
from jaxac.core.fields import Count
from jaxac.core.layouts import Layout
from jaxac.core.struct import Struct

NO_STEP_LIMIT = 2**31 - 1
"""The `max_steps` of a task without a time limit: the largest value of a step counter."""


class Env(Struct):
    """A task. It neither resets itself nor applies `max_steps`: the training loop does both."""

    max_steps: Count = 1000
    observation_names: ClassVar[tuple[str, ...]] = ()
    """For the axes of plots."""
    on_host: ClassVar[bool] = False
    """Whether the state lives outside JAX, and so cannot be batched or saved."""

    @property
    def observation_space(self) -> Box:
        """The bounds of observations, which may be infinite."""
        raise NotImplementedError(f"{type(self).__name__} must define observation_space")

    @property
    def action_space(self) -> Box:
        """The bounds of the actions that `step` takes."""
        raise NotImplementedError(f"{type(self).__name__} must define action_space")

    @property
    def test_task(self) -> "Env":
        """The task on which `train` evaluates by default."""
        return self

    def reset(self, key: Array) -> tuple[Any, Array]:
        """Returns the state and the observation at the start of an episode."""
        raise NotImplementedError(f"{type(self).__name__} must define reset")

    def step(self, key: Array, state: Any, action: Array) -> tuple[Any, Array, Array, Array]:
        """Returns the next state, its observation, the reward, and whether it is absorbing."""
        raise NotImplementedError(f"{type(self).__name__} must define step")

    def cut_short(self, state: Any) -> Any:
        """Whether the episode must stop before `max_steps`, in a state that is not absorbing."""
        return False

    def draw_state(self, ax: Any, state: Any, action: Any) -> None:
        """Draws one frame for `animate`, which otherwise shows curves.

        Args:
            ax: empty Matplotlib axes, 4 wide by 3 high, with the axis lines off. Set their limits.
            state: the state, with NumPy arrays.
            action: the action taken in it, in the task's units. A final state gets the last one.
        """
        raise NotImplementedError(f"{type(self).__name__} does not define draw_state")

    def get_step_seconds(self) -> float:
        """Returns the duration of a step in an animation: by default the field `dt`, or 0.05."""
        return getattr(self, "dt", 0.05)

    # The remaining members exist for the adapters. Their defaults add nothing to a program.

    def get_layouts(self) -> tuple[Layout, Layout]:
        """Returns the structure of the task's own observations and actions, before flattening."""
        return None, None

    def get_host_source(self) -> Any:
        """Returns the Python objects whose content determines a host environment's behaviour."""
        return type(self)

    def open_host_session(self) -> contextlib.AbstractContextManager[Any]:
        """Returns the context in which to call a compiled program that uses this environment."""
        return contextlib.nullcontext()

    def reset_instance(self, key: Array, previous_state: Any, must_end: Any) -> tuple[Any, Array]:
        """`reset`, on the simulator instance of `previous_state`. None or zeros opens a new one.

        `must_end` is whether the caller waits for the end of the episode.
        """
        return self.reset(key)

    def open_evaluation_instance(self, training_state: Any) -> Any:
        """Returns a `previous_state` for an evaluation. `training_state` is None outside a run."""
        return None

    def close_instance(self, state: Any, condition: Any) -> None:
        """Closes the simulator instance of `state`, if `condition`, once that is computed."""

    def mask_instance(self, state: Any, is_active: Array) -> Any:
        """Returns a state for which calls do not reach the simulator, unless `is_active`."""
        return state

    def list_simulators(self) -> list[Any]:
        """Returns the simulator of a Gymnasium environment, which a worker process can run."""
        return []

    def list_options(self) -> list[str]:
        """Names the arguments of an adapted constructor that `replace` accepts, as for fields."""
        return []

    def declare_options(self, names: Iterable[str]) -> "Env":
        """Returns an equivalent environment, in which these of `list_options` are fields."""
        return self


def has_drawing(env: Env) -> bool:
    return type(env).draw_state is not Env.draw_state


def step_env(env: Env, key: Array, state: Any, action: Array, is_last: Array) -> tuple[Any, ...]:
    """`env.step` for an action in the agent's units. It appends `truncated` to the results."""
    state, obs, reward, terminated = env.step(key, state, env.action_space.from_unit(action))
    terminated = jnp.asarray(terminated, bool)
    return state, obs, reward, terminated, (is_last | env.cut_short(state)) & ~terminated
