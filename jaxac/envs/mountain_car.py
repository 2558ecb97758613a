"""The mountain car of Zhang et al. (2016), section 6.1."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxac.backend.arithmetic import clip
from jaxac.core import Box, Env, Finite, NonNegative, Positive
from jaxac.envs.shapes import GOAL_COLOR, draw_body, draw_force

MIN_POSITION, START_POSITION, GOAL_POSITION = -1.5, -0.5, 0.5


class MountainCar(Env):
    """An underpowered car must build momentum to leave a valley.

    The state is (position, velocity), and the action is the throttle. The reward is -1 per step,
    and `goal_reward` on reaching the goal. At the left wall the velocity is set to 0.
    """

    force: NonNegative = 0.001
    gravity: NonNegative = 0.0025
    max_speed: Positive = 0.07
    goal_reward: Finite = 100.0
    observation_names = "position", "velocity"

    @property
    def observation_space(self) -> Box:
        return Box([MIN_POSITION, -self.max_speed], [GOAL_POSITION, self.max_speed])

    @property
    def action_space(self) -> Box:
        return Box(-1, 1)

    def reset(self, key: Array) -> tuple[Array, Array]:
        state = jnp.array([START_POSITION, 0.0])
        return state, state

    def step(self, key: Array, state: Array, action: Array) -> tuple[Array, Array, Array, Array]:
        position, velocity = state
        velocity += self.force * clip(action[0], -1, 1) - self.gravity * jnp.cos(3 * position)
        velocity = clip(velocity, -self.max_speed, self.max_speed)
        position = clip(position + velocity, MIN_POSITION, GOAL_POSITION)
        state = jnp.stack([position, jnp.where(position <= MIN_POSITION, 0.0, velocity)])
        reached_goal = position >= GOAL_POSITION
        return state, state, jnp.where(reached_goal, self.goal_reward, -1.0), reached_goal

    def draw_state(self, ax: Any, state: Any, action: Any) -> None:
        track, x = np.linspace(MIN_POSITION, GOAL_POSITION, 100), state[0]
        y = np.sin(3 * x) / 3 + 0.05
        ax.set(xlim=(-1.7, 0.7), ylim=(-0.8, 1), aspect="equal")
        ax.fill_between(track, -0.6, np.sin(3 * track) / 3, color="lightgray")
        ax.plot([GOAL_POSITION] * 2, [0.33, 0.55], ">-", color=GOAL_COLOR, markevery=[1])
        draw_body(ax, x, y)
        draw_force(ax, x, y, 0.25 * action[0], 0.25 * action[0] * np.cos(3 * x))
