"""An agent and a task with known scores, which compile quickly."""

import functools

import jax.numpy as jnp

import jaxac
from tests.probes import Constant


class Ramp(jaxac.Agent):
    """Its action after n steps is `start + slope * n`."""

    start: float = 0.0
    slope: float = 0.0

    def init(self, key, env):
        return jnp.zeros(())

    def mean_action(self, state, obs):
        return jnp.full(1, self.start + self.slope * state)

    def explore(self, key, state, obs):
        return self.mean_action(state, obs)

    def learn(self, key, state, step):
        return state + 1, {}


class WideRamp(Ramp):
    """It has another field, a larger state and a diagnostic."""

    gain: float = 1.0

    def init(self, key, env):
        return jnp.zeros(3)

    def mean_action(self, state, obs):
        return self.gain * super().mean_action(state[0], obs)

    def learn(self, key, state, step):
        return state + 1, {"count": state[0]}


class Aim(Constant):
    """The reward is `-scale * |action - target|`."""

    max_steps: int = 1
    target: float = 0.0
    scale: float = 1.0

    def step(self, key, t, action):
        return t, jnp.array([0.5]), -self.scale * jnp.abs(action[0] - self.target), False


select = functools.partial(jaxac.select, stages=[(1, 2), (1, 1)], seeds=2, progress=False)
