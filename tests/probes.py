"""Minimal environments with known values, and agents that record what they receive."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxac import Agent, Box, Env, Transition


class Constant(Env):
    """One state and a reward of 1. It truncates at `max_steps`, or terminates at `absorb_after`."""

    max_steps: int = 5
    absorb_after: int = 1_000_000
    observation_space = Box(0, 1)
    action_space = Box(-1, 1)

    def reset(self, key):
        return jnp.int32(0), jnp.array([0.5])

    def step(self, key, t, action):
        return t + 1, jnp.array([0.5]), 1.0, t + 1 >= self.absorb_after


class Target(Env):
    """One step with asymmetric action bounds. The reward is maximal for the action (8, 0)."""

    max_steps: int = 1
    observation_space = Box(0, 1)
    action_space = Box([2, -0.1], [10, 0.3])

    def reset(self, key):
        return (), jax.random.uniform(key, (1,))

    def step(self, key, state, action):
        error = (action - jnp.array([8, 0.0])) / jnp.array([4, 0.2])
        return (), jnp.array([0.5]), -jnp.sum(error**2), True


class Counter(Env):
    """Observes a random ID and the step index t. The reward is t; an odd ID terminates at t = 2."""

    max_steps: int = 3
    observation_space = Box(0, [1e6, 10])
    action_space = Box(-1, 1)

    def reset(self, key):
        state = jnp.array([jax.random.randint(key, (), 0, 1_000_000), 0.0])
        return state, state

    def step(self, key, state, action):
        state += jnp.array([0, 1])
        return state, state, state[1], (state[0] % 2 == 1) & (state[1] == 2)


class Recorder(Agent):
    """Stores its first `capacity` transitions. Its state is their count and their log."""

    capacity: int = 600

    def init(self, key, env):
        obs, action = jnp.zeros(env.observation_space.size), jnp.zeros(env.action_space.size)
        zeros = Transition(obs, action, jnp.zeros(()), obs, jnp.bool_(False), jnp.bool_(False))
        return jnp.int32(0), jax.tree.map(lambda x: x[None].repeat(self.capacity, 0), zeros)

    def mean_action(self, state, obs):
        return jnp.zeros_like(state[1].action[0])

    def explore(self, key, state, obs):
        return 3 * jax.random.normal(key, state[1].action.shape[1:])

    def learn(self, key, state, step):
        count, log = state
        return (count + 1, jax.tree.map(lambda xs, x: xs.at[count].set(x), log, step)), {}


class ActionRewardEnv(Constant):
    """One step, whose reward is the action."""

    max_steps: int = 1
    observation_space = Box(0, [1, 1])

    def reset(self, key):
        return jnp.int32(0), jnp.zeros(2)

    def step(self, key, t, action):
        return t + 1, jnp.zeros(2), action[0], False


class DiagnosticState(NamedTuple):
    step_count: jax.Array
    fit_count: jax.Array
    action_sum: jax.Array


class DiagnosticAgent(Agent):
    """Reports known values, and fits after every 7th step. Its mean action is fit_count / 1024."""

    def init(self, key, env):
        return DiagnosticState(jnp.int32(0), jnp.int32(0), jnp.zeros(()))

    def mean_action(self, state, obs):
        return jnp.full(1, state.fit_count / 1024, float)

    def explore(self, key, state, obs):
        return jax.random.normal(key, (1,))

    def learn(self, key, state, step):
        count = state.step_count + 1
        state = state._replace(step_count=count, action_sum=state.action_sum + step.action[0])
        return state, {"step_number": count, "sparse": jnp.where(count % 5 == 0, count, jnp.nan)}

    def fit_due(self, state):
        return state.step_count // 7 > state.fit_count

    def fit_with_diagnostics(self, key, state):
        return state._replace(fit_count=state.fit_count + 1), {"fit_step": state.step_count}
