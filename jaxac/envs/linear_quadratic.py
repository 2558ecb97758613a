"""A linear-quadratic task with any number of action dimensions, and a known optimum."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxac.backend.arithmetic import clip, matmul
from jaxac.core import Box, Count, Env, Finite, Fraction, NonNegative
from jaxac.envs.shapes import draw_body, draw_force

START_STD = 0.3
GOLDEN_ANGLE = np.pi * (3 - 5**0.5)


class LinearQuadratic(Env):
    """`actuators` generators extract power from one noise-driven oscillator.

    The state x has two dimensions. Generator i acts along the unit vector cᵢ, and the reward is the
    mean of 2aᵢ(cᵢ·x) - aᵢ², so the zero action has reward 0. Extracting power damps the oscillator.
    """

    max_steps: Count = 100
    actuators: Count = 4
    decay: Fraction = 0.9
    turn: Finite = 0.5
    damping: NonNegative = 0.3
    noise: NonNegative = 0.15
    observation_names = "position", "velocity"

    @property
    def observation_space(self) -> Box:
        return Box(-1, [1, 1])  # The typical range: the state is not clipped.

    @property
    def action_space(self) -> Box:
        return Box(-1, [1] * self.actuators)

    def reset(self, key: Array) -> tuple[Array, Array]:
        state = START_STD * jax.random.normal(key, (2,))
        return state, state

    def step(self, key: Array, state: Array, action: Array) -> tuple[Array, Array, Array, Array]:
        (rotation, directions), action = self._make_matrices(), clip(action, -1, 1)
        mean_force = matmul(directions, action) / self.actuators
        reward = 2 * matmul(mean_force, state) - jnp.mean(action**2)
        state = matmul(rotation, state) - self.damping * mean_force
        state += self.noise * jax.random.normal(key, (2,))
        return state, state, reward, jnp.bool_(False)

    def draw_state(self, ax: Any, state: Any, action: Any) -> None:
        """The phase plane, with the mean force of the generators."""
        ax.set(xlim=(-2, 2), ylim=(-1.5, 1.5), aspect="equal")
        ax.plot([-2, 2, np.nan, 0, 0], [0, 0, np.nan, -1.5, 1.5], color="lightgray", zorder=0)
        ax.text(1.95, 0.05, "position", horizontalalignment="right")
        ax.text(0.05, 1.35, "velocity")
        angles = GOLDEN_ANGLE * np.arange(self.actuators)
        draw_body(ax, *state)
        draw_force(
            ax,
            state[0],
            state[1],
            -np.mean(action * np.cos(angles)),
            -np.mean(action * np.sin(angles)),
        )

    def optimum(self) -> tuple[Array, Array]:
        """Returns the optimal expected return, and the gains K of the optimal first action K @ x.

        Both come from the Riccati recursion, which ignores the action bounds. With the default
        parameters, fewer than 0.1% of optimal actions reach those bounds.
        """
        (a, directions), n = self._make_matrices(), self.actuators
        b = -self.damping * directions / n

        def step_riccati(
            next_value: tuple[Array, Array], _: None
        ) -> tuple[tuple[Array, Array], Array]:
            p, constant = next_value  # The value is x·Px + constant.
            cross = directions.T / n + b.T @ p @ a
            gains = jnp.linalg.solve(jnp.eye(n) / n - b.T @ p @ b, cross)
            return (a.T @ p @ a + cross.T @ gains, constant + self.noise**2 * p.trace()), gains

        with jax.default_matmul_precision("highest"):
            terminal_value = jnp.zeros((2, 2)), jnp.zeros(())
            (p, constant), gains = jax.lax.scan(step_riccati, terminal_value, length=self.max_steps)
        return START_STD**2 * p.trace() + constant, gains[-1]

    def _make_matrices(self) -> tuple[Array, Array]:
        """Returns the uncontrolled transition matrix, and the matrix with columns cᵢ."""
        cos, sin = self.decay * jnp.cos(self.turn), self.decay * jnp.sin(self.turn)
        angles = GOLDEN_ANGLE * np.arange(self.actuators)
        return jnp.array([[cos, sin], [-sin, cos]]), jnp.array([np.cos(angles), np.sin(angles)])
