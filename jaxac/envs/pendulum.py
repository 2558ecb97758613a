"""The pendulum swing-up, with the dynamics and reward of Gymnasium's Pendulum-v1."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxac.backend.arithmetic import clip
from jaxac.core import Box, Count, Env, NonNegative, Positive
from jaxac.envs.angles import wrap_angle
from jaxac.envs.shapes import draw_links, draw_torque


class Pendulum(Env):
    """A torque-limited pendulum must swing up and balance.

    The state is the angle from upright and the angular speed; the observation is the angle's cosine
    and sine, and the speed. The action is a torque. The reward is -(angle² + 0.1 speed² + 0.001
    torque²).
    """

    max_steps: Count = 200
    mass: Positive = 1.0
    length: Positive = 1.0
    gravity: NonNegative = 10.0
    max_torque: Positive = 2.0
    max_speed: Positive = 8.0
    dt: Positive = 0.05

    @property
    def observation_space(self) -> Box:
        return Box([-1, -1, -self.max_speed], [1, 1, self.max_speed])

    @property
    def action_space(self) -> Box:
        return Box(-self.max_torque, self.max_torque)

    def reset(self, key: Array) -> tuple[Array, Array]:
        state = jax.random.uniform(key, (2,), minval=-1) * jnp.array([jnp.pi, 1])
        return state, _make_observation(*state)

    def step(self, key: Array, state: Array, action: Array) -> tuple[Array, Array, Array, Array]:
        (angle, speed), torque = state, clip(action[0], -self.max_torque, self.max_torque)
        cost = angle**2 + 0.1 * speed**2 + 0.001 * torque**2
        gravity_acceleration = 1.5 * self.gravity / self.length * jnp.sin(angle)
        speed += self.dt * (gravity_acceleration + 3 * torque / (self.mass * self.length**2))
        speed = clip(speed, -self.max_speed, self.max_speed)
        angle = wrap_angle(angle + self.dt * speed)
        return jnp.stack([angle, speed]), _make_observation(angle, speed), -cost, jnp.bool_(False)

    def draw_state(self, ax: Any, state: Any, action: Any) -> None:
        """The angle and the torque are anticlockwise. The arc's length is the torque."""
        ax.set(xlim=(-1.6, 1.6), ylim=(-1.2, 1.2), aspect="equal")
        draw_links(ax, [0, -np.sin(state[0])], [0, np.cos(state[0])])
        draw_torque(ax, 0, 0, action[0] / self.max_torque)


def _make_observation(angle: Array, speed: Array) -> Array:
    return jnp.stack([jnp.cos(angle), jnp.sin(angle), speed])
