"""A run's inputs and its state. Neither depends on the budget."""

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxac.core import Agent, Env, Struct
from jaxac.core.agent import count_invalid_values
from jaxac.core.struct import iterate_fields
from jaxac.envs.episodes import reset_episode

DIVERGENCE_MESSAGE = "a run diverged: an action, a return or the agent's state is not finite"


class Setup(Struct):
    """The inputs of a run, apart from its seed and its budget."""

    agent: Agent
    env: Env
    eval_env: Env | None = None

    @property
    def on_host(self) -> bool:
        return any(env.on_host for env in (self.env, self.eval_env) if env)

    def list_simulators(self) -> list[Any]:
        """It is empty unless each environment on the host is one of Gymnasium's."""
        lists = [x.list_simulators() for x in (self.env, self.eval_env) if x and x.on_host]
        return [x for simulators in lists for x in simulators] if all(lists) else []

    @contextlib.contextmanager
    def open_host_session(self) -> Iterator[None]:
        with self.env.open_host_session(), (self.eval_env or self.env).open_host_session():
            yield


class Keys(NamedTuple):
    """A run's independent random streams."""

    init: Array
    reset: Array
    explore: Array
    env: Array
    learn: Array
    evaluate: Array
    fit: Array

    @classmethod
    def from_key(cls, key: Array) -> "Keys":
        return cls(*jax.random.split(key, len(cls._fields)))


class Episode(NamedTuple):
    """One environment's current episode."""

    env_state: Any
    encoded_obs: Array
    length: Array
    total_reward: Array
    reward_compensation: Array
    """The rounding error of `total_reward`."""
    is_over: Array


class RunState(NamedTuple):
    """Everything that the future of a run depends on."""

    learner: Any
    """The agent's state, without its `per_environment_fields`."""
    agent_memory: dict[str, Any]
    """Those fields. With `episode`, they are all that belongs to one environment."""
    episode: Episode
    step_count: Array
    episode_count: Array
    diverged: Array
    """Whether an action, a return or an evaluation was not finite, which ends the run."""
    finished_episode: Array
    """The length and the return of the latest episode that ended."""
    initial_invalid_counts: Array
    """`count_invalid_values` of the initial state, in which such values are placeholders."""

    @property
    def agent_state(self) -> Any:
        return self.learner._replace(**self.agent_memory) if self.agent_memory else self.learner

    def replace_agent_state(self, state: Any) -> "RunState":
        memory = {name: getattr(state, name) for name in self.agent_memory}
        learner = state._replace(**dict.fromkeys(memory)) if memory else state
        return self._replace(learner=learner, agent_memory=memory)


def start_run(keys: Keys, setup: Setup, agent_state: Any = None) -> RunState:
    """Returns a run that has taken no step. Its first step starts an episode, as any other does."""
    initial_state, zero = setup.agent.init(keys.init, setup.env), jnp.uint32(0)
    state = setup.agent.defer_updates(initial_state if agent_state is None else agent_state)
    fields = getattr(state, "_fields", ())  # A subclass may wrap its base class's state.
    memory = dict.fromkeys(name for name in setup.agent.per_environment_fields if name in fields)
    shapes = jax.eval_shape(start_episode, keys, setup, state, zero)
    episode = jax.tree.map(jnp.zeros_like, shapes)._replace(is_over=jnp.bool_(True))
    # Built-in agents have no placeholders, and counting adds to the compile time.
    is_built_in = _is_built_in(setup.agent)
    counts = jnp.zeros(2, jnp.uint32) if is_built_in else count_invalid_values(initial_state)
    run = RunState(None, memory, episode, zero, zero, jnp.bool_(False), jnp.zeros(2), counts)
    return run.replace_agent_state(state)


def start_episode(
    keys: Keys,
    setup: Setup,
    agent_state: Any,
    episode_index: Array,
    previous: Episode | None = None,
    must_end: Any = True,
) -> Episode:
    key = jax.random.fold_in(keys.reset, episode_index)
    env_state, obs = reset_episode(setup.env, key, previous and previous.env_state, must_end)
    encoded_obs, zero = setup.agent.encode(agent_state, obs), jnp.zeros(())
    return Episode(env_state, encoded_obs, jnp.int32(0), zero, zero, jnp.bool_(False))


def has_diverged(run: RunState) -> Array:
    """Returns whether the run was aborted, or its agent's state has gained invalid values."""
    return run.diverged | (count_invalid_values(run.agent_state) > run.initial_invalid_counts).any()


def _is_built_in(agent: Agent) -> bool:
    """Returns whether all the agent's classes and functions are jaxac's or optax's."""
    values = [agent, *(value for _, _, value in iterate_fields(agent))]
    modules = [getattr(x, "__module__", "") for x in values if callable(x) or isinstance(x, Struct)]
    return all(str(module).startswith(("jaxac.", "optax.")) for module in modules)
