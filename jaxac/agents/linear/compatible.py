"""The compatible actor-critics of Zhang et al. (2016): Algorithms 2 and 3."""

from typing import Any, ClassVar, Literal

import jax.numpy as jnp
from jax import Array

from jaxac.agents.linear.base import LearningRate, LinearAgent, LinearState, Sample, Schedule
from jaxac.agents.linear.deferral import DeferringAgent
from jaxac.backend.arithmetic import dot, sum_products
from jaxac.core import Env, Fraction, Positive
from jaxac.critics import RLS, TD
from jaxac.policies import EpsilonGreedyGaussian, Gaussian, Policy


class CompatibleActorCritic(LinearAgent):
    """A critic Q(s, a) = v·φ(s) + w·∇log π(a|s), and an actor that follows w."""

    policy: Policy = EpsilonGreedyGaussian()
    forgetting: Fraction = 0.99
    gradient: Literal["regular", "natural"] = "regular"

    def make_critic(self, state: LinearState) -> TD | RLS:
        raise NotImplementedError

    def init(self, key: Array, env: Env) -> LinearState:
        state = super().init(key, env)
        return state._replace(memory=self.make_critic(state).init(state.xi.size))

    def update_parameters(self, state: LinearState, sample: Sample) -> tuple[LinearState, Array]:
        phi, score, psi, next_phi, bootstrap, target = sample
        actor, theta, xi = self.actor, state.theta, state.xi
        is_value_row = (jnp.arange(len(xi)) == 0)[:, None]

        advantage = dot(score, self.compute_slope(state, phi))  # Eq. 8
        td_error = target - (dot(xi[0], phi) + advantage)  # Eq. 32
        difference = psi - jnp.where(is_value_row, bootstrap, 0.0) * next_phi
        gain, memory = self.make_critic(state).gain(state.memory, state.trace, difference)
        xi += td_error * gain  # Eq. 31 or 39

        rate = self.get_learning_rate(state, "actor")
        if self.gradient == "natural":
            step = rate * xi[1:]  # Eq. 18
        else:
            # The advantage under the new w.
            advantage += td_error * sum_products(gain[1:], psi[1:])
            step = actor.compute_vjp(theta, phi, rate * advantage * score)  # Eq. 34
        xi *= jnp.where(is_value_row, 1.0, self.forgetting)  # Eq. 35
        return state._replace(theta=actor.apply_update(theta, step), xi=xi, memory=memory), td_error


class SEGAC(CompatibleActorCritic):
    """The ε-greedy Gaussian policy with a TD(λ) critic (Zhang et al. 2016, Algorithm 3)."""

    critic_lr: LearningRate = 0.05
    critic_schedule: Schedule | None = None
    undiscounted_options: ClassVar[dict[str, Any]] = {"actor_lr": 0.002, "forgetting": 0.99}

    def make_critic(self, state: LinearState) -> TD:
        return TD(learning_rate=self.get_learning_rate(state, "critic"))


class RLSEGAC(DeferringAgent, CompatibleActorCritic):
    """The ε-greedy Gaussian policy with a least-squares critic (Zhang et al. 2016, Algorithm 2)."""

    actor_lr: LearningRate = 0.01
    discount: Fraction = 0.97
    forgetting: Fraction = 0.999
    p0: Positive = 0.15
    undiscounted_options: ClassVar[dict[str, Any]] = {"actor_lr": 0.005, "forgetting": 0.99}

    def make_critic(self, state: LinearState) -> RLS:
        return RLS(p0=self.p0)


class STAC(SEGAC):
    """SEGAC with the plain Gaussian policy (Zhang et al. 2016, Remark 4.2)."""

    actor_lr: LearningRate = 1.5e-4
    discount: Fraction = 0.975
    forgetting: Fraction = 1.0
    policy: Policy = Gaussian()


class RLSTAC(RLSEGAC):
    """RLSEGAC with the plain Gaussian policy (Zhang et al. 2016, Remark 4.2)."""

    actor_lr: LearningRate = 0.003
    policy: Policy = Gaussian()
