"""The conventional actor-critics, as Zhang et al. (2016) give them in section 2.3."""

from typing import Any, ClassVar

import jax.numpy as jnp
from jax import Array

from jaxac.agents.linear.base import LearningRate, LinearAgent, LinearState, Sample, Schedule
from jaxac.backend.arithmetic import dot
from jaxac.core import Env
from jaxac.policies import Gaussian, Policy


class StateValueAgent(LinearAgent):
    """Learns v by TD(λ), from the TD error of the state value alone (Remark 4.3)."""

    critic_lr: LearningRate = 0.2
    critic_schedule: Schedule | None = None

    def update_value_weights(self, state: LinearState, sample: Sample) -> tuple[Array, Array]:
        """Returns the next v, and the TD error."""
        td_error = sample.target - dot(state.xi[0], sample.phi)  # Eq. 10
        v = (
            state.xi[0] + self.get_learning_rate(state, "critic") * td_error * state.trace[0]
        )  # Eq. 13
        return v, td_error


class RAC(StateValueAgent):
    """The regular-gradient actor-critic (Zhang et al. 2016, Eqs. 10-16)."""

    policy: Policy = Gaussian(std=0.6)
    undiscounted_options: ClassVar[dict[str, Any]] = {"actor_lr": 0.005, "policy": Gaussian()}

    def init(self, key: Array, env: Env) -> LinearState:
        state = super().init(key, env)
        return state._replace(xi=state.xi[:1])

    def compute_slope(self, state: LinearState, phi: Array) -> Array:
        """Without an advantage there is none, so the ε-greedy Gaussian policy is the Gaussian."""
        return jnp.zeros_like(self.actor(state.theta, phi))

    def update_parameters(self, state: LinearState, sample: Sample) -> tuple[LinearState, Array]:
        v, td_error = self.update_value_weights(state, sample)
        step = self.get_learning_rate(state, "actor") * td_error * state.trace[1:]  # Eqs. 15 and 16
        return state._replace(
            theta=self.actor.apply_update(state.theta, step), xi=v[None]
        ), td_error


class INAC(StateValueAgent):
    """The incremental natural actor-critic (Zhang et al. 2016, Eqs. 17 and 18)."""

    actor_lr: LearningRate = 1e-4
    policy: Policy = Gaussian(std=0.5)
    advantage_lr: LearningRate = 0.003
    advantage_schedule: Schedule | None = None
    undiscounted_options: ClassVar[dict[str, Any]] = {
        "actor_lr": 1e-5,
        "advantage_lr": 0.01,
        "policy": Gaussian(),
    }

    def update_parameters(self, state: LinearState, sample: Sample) -> tuple[LinearState, Array]:
        v, td_error = self.update_value_weights(state, sample)
        fisher_w = dot(sample.score, self.compute_slope(state, sample.phi)) * sample.psi[1:]
        change = td_error * state.trace[1:] - fisher_w
        w = state.xi[1:] + self.get_learning_rate(state, "advantage") * change  # Eq. 17
        theta = self.actor.apply_update(
            state.theta, self.get_learning_rate(state, "actor") * w
        )  # Eq. 18
        return state._replace(theta=theta, xi=jnp.vstack([v, w])), td_error
