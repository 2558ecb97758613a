"""What all neural agents share: their networks, their exploration and the critic's loss."""

from typing import Annotated, Any, ClassVar, Protocol, Self

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from jaxac.agents.neural import scaling
from jaxac.agents.neural.records import Record
from jaxac.agents.neural.scaling import RewardStatistics, RunningMoments
from jaxac.backend.batching import select_tree
from jaxac.core import Agent, Count, Diagnostics, Env, Fraction, NonNegative, Positive, Range
from jaxac.fitting import Batch, Learner, Model, Optimizer, check_optimizer
from jaxac.heads import Scalar
from jaxac.networks import MLP, Activation, Moments, Network, Normalization, Weights
from jaxac.policies import Noise, Policy, TruncatedGaussian

MAX_STEP_COUNT = 2_000_000_000
StepCount = Annotated[int, Range(0, MAX_STEP_COUNT)]


def increment_count(count: Array) -> Array:
    """In place of overflowing, an int32 count cycles above every `StepCount`."""
    return jnp.where(count < 2**31 - 2, count + 1, MAX_STEP_COUNT)


class NeuralState(Protocol):
    """The fields that the state of every neural agent has."""

    @property
    def actor(self) -> Model: ...

    @property
    def critic(self) -> Model: ...

    @property
    def steps(self) -> Array: ...

    @property
    def observation_statistics(self) -> RunningMoments | Moments:
        """The moments of all observations so far."""

    @property
    def scaler(self) -> Moments:
        """`observation_statistics`, as they were when the networks were last updated."""

    @property
    def reward_statistics(self) -> Any:
        """`RewardStatistics` or `ReturnStatistics`, or None with a fixed `reward_scale`."""

    def _replace(self, *args: Any, **changes: Any) -> Self: ...


class NeuralAgent(Agent):
    """An actor and a critic, each a network."""

    actor_lr: NonNegative = 1e-3
    critic_lr: NonNegative = 1e-3
    discount: Fraction = 0.99
    reward_scale: Positive | None = None
    policy: Policy = TruncatedGaussian()
    warmup_steps: StepCount = 0
    optimizer: Optimizer = optax.adam
    standardize: bool = True
    observation_prior: bool = False
    hidden: tuple[Count, ...] = (64, 64)
    actor_hidden: tuple[Count, ...] | None = None
    activation: Activation = "relu"
    normalization: Normalization = "none"
    init_std: Positive | None = None
    actor_network: Network | None = None
    critic_network: Network | None = None
    value_name: ClassVar[str] = "q_value"
    """The name of the diagnostic that holds the critic's output."""

    def __post_init__(self) -> None:
        check_optimizer(self.optimizer)
        super().__post_init__()

    @property
    def actor(self) -> Learner:
        hidden = self.hidden if self.actor_hidden is None else self.actor_hidden
        normalization = "none" if self.normalization == "layer" else self.normalization
        network = self.actor_network or self.make_network(hidden, normalization)
        return Learner(
            network=network, learning_rate=self.actor_lr, optimizer=self.optimizer, name="actor"
        )

    @property
    def critic(self) -> Learner:
        network = self.critic_network or self.make_network(self.hidden, self.normalization)
        return Learner(
            network=network, learning_rate=self.critic_lr, optimizer=self.optimizer, name="critic"
        )

    def make_network(self, hidden: tuple[int, ...], normalization: Any) -> Network:
        options: dict[str, Any] = {"activation": self.activation, "init_std": self.init_std}
        return MLP(hidden=hidden, normalization=normalization, **options)

    def init_critic(self, key: Array, obs_size: int, action_size: int) -> Model:
        """Returns a new critic, which by default is V(s)."""
        return self.critic.init(key, obs_size, 1)

    def init_shared_fields(
        self, key: Array, env: Env, outputs_per_action: int = 1
    ) -> dict[str, Any]:
        """Returns the initial values of the fields of `NeuralState`."""
        obs_size, action_size = env.observation_space.size, env.action_space.size
        actor_key, critic_key = jax.random.split(key)
        make_moments = RunningMoments.make_empty if self._is_unit_free else Moments.make_standard
        return {
            "actor": self.actor.init(actor_key, obs_size, outputs_per_action * action_size),
            "critic": self.init_critic(critic_key, obs_size, action_size),
            "steps": jnp.int32(0),
            "observation_statistics": make_moments(obs_size),
            "scaler": Moments.make_standard(obs_size),
            "reward_statistics": (
                RewardStatistics.make_empty() if self.reward_scale is None else None
            ),
        }

    def make_inputs(self, state: NeuralState, obs: Array, action: Array | None = None) -> Array:
        """Returns a network's input for an observation, and for an action if one is given."""
        if self._is_unit_free:
            obs = scaling.standardize(state.scaler, obs)
        elif self.standardize:
            obs = state.scaler.standardize(obs)
        return obs if action is None else jnp.concatenate([obs, action], -1)

    def squash_outputs(self, outputs: Array) -> Array:
        """Returns the mean action for the actor's outputs."""
        return outputs

    def mean_action(self, state: NeuralState, obs: Array, weights: Weights | None = None) -> Array:
        """Takes one observation or a batch. `weights` replace the actor's own."""
        inputs = self.make_inputs(state, jnp.asarray(obs))
        return self.squash_outputs(self.actor.network(weights or state.actor.weights, inputs))

    def compute_slope(self, state: NeuralState, obs: Array, action: Array) -> Array:
        """Returns ∂Q/∂a, which is 0 for a critic of states alone."""
        return jnp.zeros_like(action)

    def noise(self, key: Array, state: NeuralState, shape: tuple[int, ...] = ()) -> Noise:
        (action_size,) = jax.eval_shape(self.mean_action, state, state.scaler.mean).shape
        return self.policy.noise(key, action_size, shape)

    def sample_action(self, noise: Noise, state: NeuralState, obs: Array) -> Array:
        """`explore`, after the warm-up."""
        mean = self.mean_action(state, obs)
        return self.policy.sample(noise, mean, self.compute_slope(state, obs, mean))

    def acts_randomly(self, state: NeuralState) -> Array:
        """Returns whether the next action is uniformly random."""
        return state.steps < self.warmup_steps

    def explore(self, noise: Noise, state: NeuralState, obs: Array) -> Array:
        uniform, is_random = lax.erf(noise.normal * 0.5**0.5), self.acts_randomly(state)
        action = self.sample_action(noise, self._start_scaler(state, obs), obs)
        return jnp.where(is_random, uniform, action)

    def count_record[S: NeuralState](self, state: S, record: Record) -> S:
        """Increments `steps`, and adds the record's observation and reward to the statistics."""
        state = self._start_scaler(state, record.obs)
        steps = increment_count(state.steps)
        observations, rewards = state.observation_statistics, state.reward_statistics
        if isinstance(observations, RunningMoments):
            observations = observations.add_sample(record.obs, steps)
        elif self.standardize:  # The prior counts as one observation.
            observations = observations.blend(record.obs[None], jnp.ones(1), 1 / (steps + 1))
        if isinstance(rewards, RewardStatistics):
            rewards = rewards.add_sample(record.reward, steps)
        return state._replace(
            steps=steps, observation_statistics=observations, reward_statistics=rewards
        )

    def update_scaler[S: NeuralState](self, state: S) -> S:
        """Standardises observations by the latest statistics from now on."""
        statistics = state.observation_statistics
        return state._replace(scaler=Moments(statistics.mean, statistics.variance))

    def update_reward_scale[S: NeuralState](self, state: S) -> S:
        """Converts the critic to the latest reward magnitude, which preserves `value`.

        The first nonzero magnitude sets the outputs to 0, since they had no unit until then.
        """
        if (rewards := state.reward_statistics) is None:
            return state
        magnitude = self.compute_reward_magnitude(rewards)
        state = state._replace(reward_statistics=rewards._replace(critic_magnitude=magnitude))
        return self.scale_critic(state, scaling.divide_or_one(rewards.critic_magnitude, magnitude))

    def compute_reward_magnitude(self, statistics: Any) -> Array:
        return statistics.compute_magnitude()

    def scale_critic[S: NeuralState](self, state: S, factor: Array) -> S:
        """Multiplies the critic's outputs by `factor`."""
        weights = self.scale_critic_weights(state.critic.weights, factor)
        return state._replace(critic=state.critic._replace(weights=weights))

    def scale_critic_weights(self, weights: Weights, factor: Array) -> Weights:
        return scaling.scale_outputs(self.critic.network, weights, factor)

    def get_reward_scale(self, state: NeuralState) -> Array | float:
        """Returns the factor from the task's units of reward to the critic's."""
        if self.reward_scale is not None:
            return self.reward_scale
        if state.reward_statistics is None:
            raise ValueError(
                "reward_scale is None, but this state was created with a fixed reward_scale; "
                "use the agent that created it"
            )
        return scaling.divide_or_one(1.0, state.reward_statistics.critic_magnitude)

    def compute_td_targets(self, state: NeuralState, records: Record, next_value: Array) -> Array:
        """Returns y = r + γ V(s') in the critic's units, without V(s') where s' is absorbing."""
        bootstrap = self.discount * (1 - records.terminated)
        return self.get_reward_scale(state) * records.reward + bootstrap * next_value

    def compute_critic_loss(self, weights: Weights, batch: Batch) -> tuple[Array, Diagnostics]:
        """½(output - y)², summed over the critics. `batch.targets` is y."""
        outputs = self.critic.predict_batch(weights, batch)
        loss = batch.average_rows(Scalar().compute_losses(outputs, batch.targets))
        return loss, {"critic_loss": loss} | self.measure_critic(batch, outputs, batch.targets)

    def measure_critic(self, batch: Batch, outputs: Array, y: Array) -> Diagnostics:
        """Returns the means of the output and of the TD error, over the rows and the critics."""
        value = outputs.mean(-1)
        return {
            self.value_name: batch.average_rows(value),
            "td_error": batch.average_rows(y - value),
        }

    def convert_to_task_units(self, state: NeuralState, metrics: Diagnostics) -> Diagnostics:
        """Converts the critic's mean output, so that it can be compared with returns."""
        scale = self.get_reward_scale(state)
        return {name: x / scale if name == self.value_name else x for name, x in metrics.items()}

    @property
    def _is_unit_free(self) -> bool:
        return self.standardize and not self.observation_prior

    def _start_scaler[S: NeuralState](self, state: S, obs: Array) -> S:
        """Makes the first observation the scaler's only sample, so that no input has raw units."""
        if not self._is_unit_free:
            return state
        first = Moments(jnp.asarray(obs, float), jnp.zeros_like(state.scaler.variance))
        return state._replace(scaler=select_tree(state.steps == 0, first, state.scaler))
