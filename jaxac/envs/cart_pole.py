"""The cart-pole of Zimmer et al. (2016). Unlike Gymnasium's, it also rewards centring the cart."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxac.backend.arithmetic import clip
from jaxac.core import Box, Count, Env, Finite, NonNegative, Positive
from jaxac.envs.shapes import GOAL_COLOR, draw_force, draw_links

MAX_POSITION, MAX_ANGLE = 2.4, np.pi / 6
GOAL_POSITION, GOAL_ANGLE = 0.05, np.pi / 60
START_POSITION, START_ANGLE = 0.5, np.pi / 18


class State(NamedTuple):
    body: Array
    """The cart's position and velocity, then the pole's angle from upright and its velocity."""
    time: Array


class CartPole(Env):
    """A cart must balance a pole upright at the centre of its track.

    The reward is -1 for each step outside the goal region. The episode terminates when the pole
    falls or the cart leaves the track, with a reward of -2 per remaining step, including the
    current one. If a constant `failure_reward` replaces that, the time limit only truncates.
    Episodes start at rest in the goal region unless `random_start` is set, as it is in `test_task`.
    """

    max_steps: Count = 500
    random_start: bool = False
    failure_reward: Finite | None = None
    cart_mass: Positive = 1.0
    pole_mass: NonNegative = 0.1
    pole_length: Positive = 1.0
    gravity: NonNegative = 9.81
    max_force: Positive = 10.0
    dt: Positive = 0.02

    @property
    def observation_space(self) -> Box:
        """Velocities are not clipped. Their bounds cover typical episodes."""
        high = np.array([MAX_POSITION, 4, MAX_ANGLE, 4])
        return Box(-high, high)

    @property
    def action_space(self) -> Box:
        return Box(-self.max_force, self.max_force)

    @property
    def test_task(self) -> "CartPole":
        return self.replace(random_start=True, failure_reward=None)

    def reset(self, key: Array) -> tuple[State, Array]:
        body = jnp.zeros(4)
        if self.random_start:
            unit_position, unit_angle = jax.random.uniform(key, (2,), minval=-1)
            # Both the cart and the pole's middle start within START_POSITION of the centre.
            pole_offset = self.pole_length / 2 * jnp.sin(START_ANGLE * unit_angle)
            position = unit_position * (START_POSITION - abs(pole_offset) / 2) - pole_offset / 2
            body = jnp.array([position, 0, START_ANGLE * unit_angle, 0])
        return State(body, jnp.int32(0)), body

    def step(self, key: Array, state: State, action: Array) -> tuple[State, Array, Array, Array]:
        # Semi-implicit Euler, with the pole's mass at its middle.
        (position, velocity, angle, angular_velocity), half_length = (
            state.body,
            self.pole_length / 2,
        )
        sin, cos = jnp.sin(angle), jnp.cos(angle)
        force = clip(action[0], -self.max_force, self.max_force)
        force += self.pole_mass * sin * (half_length * angular_velocity**2 - self.gravity * cos)
        acceleration = force / (self.cart_mass + self.pole_mass * sin**2)
        velocity += self.dt * acceleration
        angular_velocity += self.dt * (self.gravity * sin - cos * acceleration) / half_length
        position, angle = position + self.dt * velocity, angle + self.dt * angular_velocity

        failed = (abs(position) >= MAX_POSITION) | (abs(angle) >= MAX_ANGLE)
        in_goal = (abs(position) <= GOAL_POSITION) & (abs(angle) <= GOAL_ANGLE)
        if self.failure_reward is None:
            remaining_steps = self.max_steps - state.time
            terminal_reward, terminated = (
                -2 * remaining_steps.astype(float),
                failed | (remaining_steps <= 1),
            )
        else:
            terminal_reward, terminated = jnp.asarray(self.failure_reward), failed
        body = jnp.stack([position, velocity, angle, angular_velocity])
        reward = jnp.where(failed, terminal_reward, jnp.where(in_goal, 0.0, -1.0))
        return State(body, state.time + 1), body, reward, terminated

    def draw_state(self, ax: Any, state: Any, action: Any) -> None:
        (x, _, angle, _), length = state.body, self.pole_length
        half_width = max(MAX_POSITION + 0.5, 1.2 * length)
        ax.set(xlim=(-half_width, half_width), ylim=(-half_width / 2, half_width), aspect="equal")
        ax.plot([-MAX_POSITION, MAX_POSITION], [-0.15, -0.15], "|-", color="black")
        ax.fill_between([-GOAL_POSITION, GOAL_POSITION], -0.3, -0.15, color=GOAL_COLOR)
        ax.fill_between([x - 0.3, x + 0.3], -0.15, 0.1, color="dimgray")
        draw_links(ax, [x, x + length * np.sin(angle)], [0, length * np.cos(angle)])
        draw_force(ax, x, -0.5, action[0] / self.max_force, 0)
