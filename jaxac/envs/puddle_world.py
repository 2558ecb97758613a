"""The puddle world of Zhang et al. (2016), section 6.1."""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxac.backend.arithmetic import clip, compute_exp_decay
from jaxac.core import Box, Env, Finite, Positive
from jaxac.envs.shapes import GOAL_COLOR, draw_body, draw_force

START_POSITION = (0.2, 0.4)
# Each puddle is a Gaussian density: its centre's x and y, then its standard deviations.
PUDDLES = ((0.3, 0.6, 0.1, 0.03), (0.4, 0.5, 0.03, 0.1), (0.8, 0.9, 0.03, 0.1))


class PuddleWorld(Env):
    """Navigation across the unit square to its top right corner, past three puddles.

    The state is the position, and the action is a displacement. The reward is -1 - `puddle_cost` *
    `depth(next_position)`. The episode terminates within an L1 distance of `goal_distance` from the
    corner.
    """

    max_move: Positive = 0.025
    puddle_cost: Finite = 2.0
    goal_distance: Positive = 0.1
    observation_names = "x", "y"

    @property
    def observation_space(self) -> Box:
        return Box(0, [1, 1])

    @property
    def action_space(self) -> Box:
        return Box(-self.max_move, [self.max_move] * 2)

    def reset(self, key: Array) -> tuple[Array, Array]:
        state = jnp.array(START_POSITION)
        return state, state

    def step(self, key: Array, state: Array, action: Array) -> tuple[Array, Array, Array, Array]:
        state = clip(state + clip(action, -self.max_move, self.max_move), 0, 1)
        (x, y), reward = state, -1 - self.puddle_cost * self.depth(state)
        return state, state, reward, 2 - x - y < self.goal_distance

    def draw_state(self, ax: Any, state: Any, action: Any) -> None:
        """Each puddle is shaded at one and at two standard deviations."""
        ax.set(xlim=(-0.1, 1.1), ylim=(-0.1, 1.1), aspect="equal")
        ax.plot([0, 1, 1, 0, 0], [0, 0, 1, 1, 0], color="black", linewidth=1)
        ax.fill([1 - self.goal_distance, 1, 1], [1, 1, 1 - self.goal_distance], color=GOAL_COLOR)
        angles = np.linspace(0, 2 * np.pi, 40)
        for x, y, std_x, std_y in PUDDLES:
            for radius in 1, 2:
                outline = x + radius * std_x * np.cos(angles), y + radius * std_y * np.sin(angles)
                ax.fill(*np.clip(outline, 0, 1), facecolor="slategray", alpha=0.35)
        draw_body(ax, *state)
        draw_force(ax, *state, *(0.1 * action / self.max_move))

    def depth(self, position: Array) -> Array:
        """Returns the sum of the puddles' densities at `position`."""
        (x, y), depth = position, jnp.zeros(())
        for centre_x, centre_y, std_x, std_y in PUDDLES:
            squared_distance = (x - centre_x) ** 2 * std_x**-2 + (y - centre_y) ** 2 * std_y**-2
            depth += compute_exp_decay(squared_distance, 0.5) * (1 / (2 * math.pi * std_x * std_y))
        return depth
