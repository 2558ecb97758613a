"""What the agents with a linear critic share. Equation numbers are those of Zhang et al. (2016)."""

from collections.abc import Callable
from typing import Annotated, Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import optax
from jax import Array

from jaxac.agents.linear.actors import LinearActor, NetworkActor
from jaxac.backend.arithmetic import dot
from jaxac.core import Agent, Box, Diagnostics, Env, Fraction, NonNegative, Range, Transition
from jaxac.features import RBF, Features
from jaxac.networks import Network
from jaxac.policies import Gaussian, Noise, Policy

Schedule = Callable[[Array], Any]
"""A function of the environment steps taken so far, as optax's schedules are."""
LearningRate = NonNegative | Schedule


class LinearState(NamedTuple):
    """With M features, and n outputs of the actor."""

    theta: Any
    """θ: a matrix (n, M), or the weights of `actor_network`."""
    xi: Array
    """ξ, in rows of M: row 0 is v, for the state value, and any others are w, for the advantage."""
    trace: Array
    """z: row 0 is the trace of φ, and the others that of ∇log π."""
    average_reward: Array
    memory: Any
    """The critic's: P for least squares, and None otherwise."""
    observation_space: Box
    steps: Array | None = None
    """Counted only for schedules."""


class Sample(NamedTuple):
    """A transition, in the terms of the update rules."""

    phi: Array
    score: Array
    """The gradient of log π with respect to the actor's outputs."""
    psi: Array
    """ψ: φ, stacked on the compatible features ∇log π."""
    next_phi: Array
    bootstrap: Array
    """γ, or 0 where the next state is absorbing."""
    target: Array
    """r - r̄ + γV(s')."""


class LinearAgent(Agent):
    """A state value v·φ(s), and a policy with eligibility traces. docs/linear.md has the options.

    The average-reward form is `discount=1` with `average_reward_lr > 0`.
    """

    actor_lr: LearningRate = 4e-4
    discount: Fraction = 0.98
    average_reward_lr: LearningRate = 0.0
    trace_decay: Fraction = 0.5
    policy: Policy = Gaussian()
    features: Features = RBF()
    actor_network: Network | None = None
    learn_std: bool = False
    std_range: Annotated[float, Range(1)] = 2.0
    actor_schedule: Schedule | None = None
    average_reward_schedule: Schedule | None = None
    per_environment_fields = ("trace",)
    undiscounted_options: ClassVar[dict[str, Any]] = {}

    @classmethod
    def make_undiscounted(cls, **options: Any) -> Self:
        """Returns an agent with `discount=1`, tuned for the two tasks of Zhang et al. (2016).

        It suits only tasks in which a good policy ends its episodes. `options` override any field.
        """
        defaults: dict[str, Any] = {"discount": 1.0} | cls.undiscounted_options
        return cls(**defaults | options)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.learn_std and "std" not in self.policy.field_specs:
            raise ValueError(f"learn_std needs a policy with a std, not {self.policy}")

    @property
    def actor(self) -> LinearActor | NetworkActor:
        return NetworkActor(network=self.actor_network) if self.actor_network else LinearActor()

    def init(self, key: Array, env: Env) -> LinearState:
        space, output_count = env.observation_space, env.action_space.size * (1 + self.learn_std)
        phi = jax.eval_shape(lambda: self.features(jnp.zeros(space.size), space))
        theta = self.actor.init(key, len(phi), output_count)
        row_count = len(jax.eval_shape(self.actor.compute_vjp, theta, phi, jnp.zeros(output_count)))
        zeros = jnp.zeros((1 + row_count, len(phi)))
        rate_names = [name for name in self.field_specs if name.endswith(("_lr", "_schedule"))]
        has_schedule = any(callable(getattr(self, name)) for name in rate_names)
        space, steps = jax.tree.map(jnp.asarray, space), jnp.int32(0) if has_schedule else None
        return LinearState(theta, zeros, zeros, jnp.zeros(()), None, space, steps)

    def encode(self, state: LinearState, obs: Array) -> Array:
        return self.features(obs, state.observation_space)

    def mean_action(self, state: LinearState, obs: Array) -> Array:
        return self._get_distribution(self.actor(state.theta, self.encode(state, obs)))[1]

    def std(self, state: LinearState, obs: Array) -> Array:
        """Returns the policy's σ in each dimension of the action."""
        policy, mean = self._get_distribution(self.actor(state.theta, self.encode(state, obs)))
        return policy.std * jnp.ones_like(mean)

    def value(self, state: LinearState, obs: Array) -> Array:
        """Returns the critic's estimate of the state value."""
        return dot(state.xi[0], self.encode(state, obs))

    def compute_slope(self, state: LinearState, phi: Array) -> Array:
        """Returns w·∇outputs. For the mean, that is σ² times the advantage's slope."""
        return self.actor.compute_jvp(state.theta, phi, state.xi[1:])

    def noise(self, key: Array, state: LinearState, shape: tuple[int, ...] = ()) -> Noise:
        (size,) = jax.eval_shape(self.mean_action, state, state.observation_space.low).shape
        return self.policy.noise(key, size, shape)

    def explore(self, noise: Noise, state: LinearState, phi: Array) -> Array:
        # The advantage's terms in σ are the same for all of Eq. 23's candidates.
        policy, mean = self._get_distribution(self.actor(state.theta, phi))
        slope = self.compute_slope(state, phi)[: len(mean)]
        if self.learn_std:  # Each dimension has its own σ², which would rotate the slope.
            slope *= (self.policy.std / policy.std) ** 2  # type: ignore[attr-defined]
        return policy.sample(noise, mean, slope)

    def learn(
        self, key: Array, state: LinearState, step: Transition
    ) -> tuple[LinearState, Diagnostics]:
        phi, outputs = step.obs, self.actor(state.theta, step.obs)
        score, theta = self._compute_score(step.action, outputs), self.actor.start_step(state.theta)
        psi = jnp.vstack([phi, self.actor.compute_vjp(theta, phi, score)])  # Eq. 21
        reward_error = step.reward - state.average_reward
        average = (
            state.average_reward + self.get_learning_rate(state, "average_reward") * reward_error
        )  # Eq. 11
        trace = self.discount * self.trace_decay * state.trace + psi  # Eqs. 12 and 14
        bootstrap = jnp.where(step.terminated, 0.0, self.discount)  # Remark 4.1
        target = step.reward - average + bootstrap * dot(state.xi[0], step.next_obs)

        diagnostics = {"state_value": dot(state.xi[0], phi)}
        if self.learn_std:
            diagnostics["policy_std"] = self._get_distribution(outputs)[0].std.mean()
        state, td_error = self.update_parameters(
            state._replace(theta=theta, trace=trace, average_reward=average),
            Sample(phi, score, psi, step.next_obs, bootstrap, target),
        )
        trace = jnp.where(step.terminated | step.truncated, 0.0, trace)
        steps = None if state.steps is None else optax.safe_increment(state.steps)
        theta = self.actor.finish_step(state.theta, phi)
        diagnostics |= {"td_error": td_error, "critic_loss": td_error**2 / 2}
        return state._replace(theta=theta, trace=trace, steps=steps), diagnostics

    def update_parameters(self, state: LinearState, sample: Sample) -> tuple[LinearState, Array]:
        """Updates the critic and the actor, once z and r̄ are updated. Returns the TD error too."""
        raise NotImplementedError

    def get_learning_rate(self, state: LinearState, name: str) -> Any:
        """Returns the step size `<name>_lr` at this step: the last line of Algorithms 2 and 3."""
        rate, schedule = getattr(self, f"{name}_lr"), getattr(self, f"{name}_schedule")
        rate = jnp.asarray(rate(state.steps), float) if callable(rate) else rate
        return rate * jnp.asarray(schedule(state.steps), float) if schedule else rate

    def _get_distribution(self, outputs: Array) -> tuple[Any, Array]:
        """Returns the policy, with this state's σ, and its mean (Eq. 19)."""
        if not self.learn_std:
            return self.policy, outputs
        mean, std_outputs = jnp.split(outputs, 2)
        # Bounded, since the score grows as 1/σ, and with it the size of every update.
        factor = self.std_range ** jnp.tanh(std_outputs / self.std_range)
        return self.policy.replace(std=self.policy.std * factor), mean  # type: ignore[attr-defined]

    def _compute_score(self, action: Array, outputs: Array) -> Array:
        if not self.learn_std:
            return self.policy.score(action, outputs)

        def compute_log_prob(outputs: Array) -> Array:
            policy, mean = self._get_distribution(outputs)
            return policy.log_prob(action, mean, jnp.zeros_like(mean))

        return jax.grad(compute_log_prob)(outputs)
