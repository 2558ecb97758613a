"""The contract of an agent."""

import functools
import inspect
import numbers
from collections.abc import Callable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array

from jaxac.backend.batching import Scratch, update_if
from jaxac.backend.debugging import call_with_debug_check
from jaxac.backend.donation import call_with_donation
from jaxac.core.box import Box
from jaxac.core.env import Env
from jaxac.core.struct import Struct
from jaxac.core.transition import Transition

type Diagnostics = dict[str, Array]
"""Named scalars that describe an update. NaN marks one that was not measured."""

_QUERY_METHODS = "encode", "mean_action", "value", "q", "std", "log_prob"
"""The methods that take a state and then an observation, which may be given as a list."""


class Agent(Struct):
    """A learning algorithm and its hyperparameters. What it learns lives in a separate state.

    An agent acts in [-1, 1] per dimension, which `Box.from_unit` maps to the task's bounds.
    A subclass defines `init`, `mean_action`, `explore` and `learn`. It may define `encode` and
    `noise` too, which let the training loop encode each observation once and draw noise in blocks.
    One that does heavy work occasionally defines `fit_due`, and `fit` or `fit_with_diagnostics`.
    """

    per_environment_fields: ClassVar[tuple[str, ...]] = ()
    """The fields of a NamedTuple state that belong to one environment, such as its traces."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        for name in _QUERY_METHODS:
            if inspect.isfunction(method := vars(cls).get(name)) and name not in cls.field_specs:
                setattr(cls, name, _accept_lists(method))
        # A class defines one of the two, and the other is derived from that class's definition.
        # An override of either is then never bypassed, and `super()` works in both.
        names = {"fit", "fit_with_diagnostics"}
        owner: Any = next(base for base in cls.__mro__ if names & vars(base).keys())
        if "fit" not in vars(owner):
            cls.fit = lambda self, key, state: owner.fit_with_diagnostics(self, key, state)[0]  # type: ignore[method-assign]
        elif "fit_with_diagnostics" not in vars(owner):
            cls.fit_with_diagnostics = lambda self, key, state: (owner.fit(self, key, state), {})  # type: ignore[method-assign]

    def init(self, key: Array, env: Env) -> Any:
        """Returns the state before any learning."""
        raise NotImplementedError(f"{type(self).__name__} must define init")

    def mean_action(self, state: Any, obs: Array) -> Array:
        """Returns the noise-free action, before any clipping."""
        raise NotImplementedError(f"{type(self).__name__} must define mean_action")

    def encode(self, state: Any, obs: Array) -> Array:
        """Returns an observation as `explore` and `learn` take it. Learning must not change it."""
        return obs

    def noise(self, key: Array, state: Any, shape: tuple[int, ...] = ()) -> Any:
        """Draws what `explore` needs, by default a key. It may read only the shapes of `state`.

        `shape` adds trailing axes of independent draws.
        """
        return jax.random.split(key, shape)

    def explore(self, noise: Any, state: Any, encoded: Array) -> Array:
        """Returns the action to take while learning."""
        raise NotImplementedError(f"{type(self).__name__} must define explore")

    def learn(self, key: Array, state: Any, step: Transition) -> tuple[Any, Diagnostics]:
        """Returns the next state, and diagnostics, from a transition with encoded observations."""
        raise NotImplementedError(f"{type(self).__name__} must define learn")

    def fit_due(self, state: Any) -> Array | None:
        """Returns whether `fit` must run before the next step, or None if it never does."""
        return None

    def fit(self, key: Array, state: Any) -> Any:
        """Returns a state in which no fit is due. Runs under one `vmap` wait to fit together."""
        raise NotImplementedError(f"{type(self).__name__} must define fit")

    def fit_with_diagnostics(self, key: Array, state: Any) -> tuple[Any, Diagnostics]:
        """Returns `fit`'s state and diagnostics. Define it in place of `fit` to report any."""
        raise NotImplementedError(f"{type(self).__name__} must define fit")

    def defer_updates(self, state: Any) -> Any:
        """Returns an initial state as the training loop holds it. For built-in agents only."""
        return state

    def fit_if_due(self, key: Array, state: Any) -> Any:
        """Returns the state after `fit` if that is due, and otherwise unchanged."""
        return _fit_if_due(self, key, state)[0]

    @jax.jit
    def act(self, key: Array, state: Any, obs: Array) -> Array:
        """`explore`, from a key and a raw observation."""
        return self.explore(self.noise(key, state), state, self.encode(state, _stack_list(obs)))

    def update(
        self, key: Array, state: Any, step: Transition, *, in_place: bool = False
    ) -> tuple[Any, Diagnostics]:
        """`learn`, from a transition with raw observations, and then `fit` if that is due.

        It returns the diagnostics of both. A call copies the state's replay buffer. With
        `in_place` it reuses the buffer's memory, and the old state can no longer be updated.
        """
        arguments = self, key, state, step
        return call_with_debug_check(
            lambda: (
                call_with_donation(_update_state, *arguments)
                if in_place
                else _update_state(*arguments)
            ),
            lambda outputs: count_invalid_values(outputs[0]) > count_invalid_values(state),
            f"{type(self).__name__}.update made the state non-finite",
        )


def count_invalid_values(state: Any) -> Array:
    """Returns the counts of NaN and of +inf in an agent's state, apart from buffers and bounds.

    -inf is valid: it is the logarithm of a probability of 0, and the maximum of no values.
    """
    leaves = jax.tree.leaves(state, is_leaf=lambda x: isinstance(x, Scratch | Box))
    arrays = [jnp.asarray(x) for x in leaves if not isinstance(x, Scratch | Box)]
    floats = [x.ravel().astype(float) for x in arrays if jnp.issubdtype(x.dtype, jnp.floating)]
    values = jnp.concatenate([jnp.zeros(0), *floats])
    return jnp.stack([jnp.isnan(values), values == jnp.inf]).sum(1, jnp.uint32)


def _accept_lists(method: Callable[..., Any]) -> Callable[..., Any]:
    def convert_argument(x: Any) -> Any:
        is_numeric = type(x) in (list, tuple) and all(
            isinstance(leaf, numbers.Number) for leaf in jax.tree.leaves(x)
        )
        return jnp.asarray(x) if is_numeric else x

    @functools.wraps(method)
    def call_with_arrays(*args: Any, **keywords: Any) -> Any:
        keywords |= {k: convert_argument(keywords[k]) for k in keywords.keys() & {"obs", "action"}}
        return method(*args[:2], *map(convert_argument, args[2:]), **keywords)

    return call_with_arrays


def _stack_list(x: Any) -> Any:
    return jnp.asarray(x) if type(x) in (list, tuple) else x


def _fit_if_due(agent: Agent, key: Array, state: Any) -> tuple[Any, Diagnostics]:
    if (is_due := agent.fit_due(state)) is None:
        return state, {}
    return update_if(is_due, lambda x: agent.fit_with_diagnostics(key, x), state)


@jax.jit
def _update_state(
    agent: Agent, key: Array, state: Any, step: Transition
) -> tuple[Any, Diagnostics]:
    step = type(step)(*map(_stack_list, step))
    obs, next_obs = agent.encode(state, step.obs), agent.encode(state, step.next_obs)
    learn_key, fit_key = jax.random.split(key)
    state, diagnostics = agent.learn(learn_key, state, step._replace(obs=obs, next_obs=next_obs))
    state, fit_diagnostics = _fit_if_due(agent, fit_key, state)
    return state, {**diagnostics, **fit_diagnostics} if fit_diagnostics else diagnostics
