"""The acrobot of Zimmer et al. (2016). Its torque, goal and reward differ from Gymnasium's."""

from typing import Any, Literal, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxac.backend.arithmetic import clip
from jaxac.core import Box, Count, Env, Fraction, NonNegative, Positive
from jaxac.envs.angles import wrap_angle
from jaxac.envs.shapes import GOAL_COLOR, draw_links, draw_torque


class State(NamedTuple):
    joints: Array
    """The shoulder's angle from the downward vertical and its velocity, then the elbow's."""
    peak: Array
    """The tip's maximum height in the episode so far."""
    time: Array


class Acrobot(Env):
    """A two-link pendulum, actuated only at the elbow, whose tip must swing up.

    The tip's height is in [0, 1], and the episode terminates when it exceeds `goal_height`. The
    published reward is 1 at the goal, the episode's maximum height at the last step, and 0
    otherwise. With `reward="height"`, the reward is the height minus 1, and the time limit only
    truncates.
    """

    max_steps: Count = 75
    reward: Literal["published", "height"] = "published"
    goal_height: Fraction = 0.99
    link_mass: Positive = 1.0
    link_length: Positive = 1.0
    link_inertia: Positive = 1.0
    gravity: NonNegative = 9.81
    max_torque: Positive = 1.5
    dt: Positive = 0.01
    substeps: Count = 20

    @property
    def observation_space(self) -> Box:
        """Velocities are not clipped. Their bounds cover a swing that reaches the goal."""
        high = np.array([np.pi, 8.5, np.pi, 18])
        return Box(-high, high)

    @property
    def action_space(self) -> Box:
        return Box(-self.max_torque, self.max_torque)

    @property
    def test_task(self) -> "Acrobot":
        return self.replace(reward="published")

    def reset(self, key: Array) -> tuple[State, Array]:
        return State(jnp.zeros(4), jnp.zeros(()), jnp.int32(0)), jnp.zeros(4)

    def step(self, key: Array, state: State, action: Array) -> tuple[State, Array, Array, Array]:
        torque = clip(action[0], -self.max_torque, self.max_torque)

        def run_substep(_: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
            joints, peak = carry
            joints = jnp.where(peak > self.goal_height, joints, self._integrate(joints, torque))
            return joints, jnp.maximum(peak, _compute_tip_height(joints))

        joints, peak = lax.fori_loop(0, self.substeps, run_substep, (state.joints, state.peak))
        state, reached_goal = State(joints, peak, state.time + 1), peak > self.goal_height
        if self.reward == "height":
            return state, joints, _compute_tip_height(joints) - 1, reached_goal
        timed_out = state.time >= self.max_steps
        return (
            state,
            joints,
            jnp.where(reached_goal, 1.0, jnp.where(timed_out, peak, 0.0)),
            reached_goal | timed_out,
        )

    def draw_state(self, ax: Any, state: State, action: Any) -> None:
        angles = np.cumsum(state.joints[::2])
        x, y = np.cumsum([0, *np.sin(angles)]), np.cumsum([0, *-np.cos(angles)])
        ax.set(xlim=(-3, 3), ylim=(-2.25, 2.25), aspect="equal")
        ax.axhline(4 * self.goal_height - 2, color=GOAL_COLOR, linestyle="--")
        draw_links(ax, x, y)
        draw_torque(ax, x[1], y[1], action[0] / self.max_torque, radius=0.4)

    def get_step_seconds(self) -> float:
        return self.dt * self.substeps

    def _integrate(self, joints: Array, torque: Array) -> Array:
        """One semi-implicit Euler step. Each link's centre of mass is at its middle."""
        q1, w1, q2, w2 = joints
        mass_length_squared = self.link_mass * self.link_length**2
        gravity_torque = self.link_mass * self.link_length * self.gravity
        m22 = self.link_inertia + mass_length_squared / 4
        m12 = m22 + mass_length_squared / 2 * jnp.cos(q2)
        m11 = 2 * m12 + mass_length_squared
        coriolis_factor, elbow_gravity_torque = (
            mass_length_squared / 2 * jnp.sin(q2),
            gravity_torque / 2 * jnp.sin(q1 + q2),
        )
        f1 = (
            coriolis_factor * w2 * (2 * w1 + w2)
            - 1.5 * gravity_torque * jnp.sin(q1)
            - elbow_gravity_torque
        )
        f2 = torque - coriolis_factor * w1**2 - elbow_gravity_torque
        scale = self.dt / (m11 * m22 - m12**2)
        w1, w2 = w1 + scale * (m22 * f1 - m12 * f2), w2 + scale * (m11 * f2 - m12 * f1)
        return jnp.stack([wrap_angle(q1 + self.dt * w1), w1, wrap_angle(q2 + self.dt * w2), w2])


def _compute_tip_height(joints: Array) -> Array:
    return (2 - jnp.cos(joints[0]) - jnp.cos(joints[0] + joints[2])) / 4
