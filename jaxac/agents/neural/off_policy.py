"""What the replay agents share: an action-value critic, and the components that each can take."""

from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxac import heads
from jaxac.agents.neural.base import NeuralAgent, NeuralState, StepCount
from jaxac.agents.neural.held_noise import HeldNoise, draw_duration
from jaxac.agents.neural.n_step import read_n_step_records
from jaxac.agents.neural.records import REFILL_STEPS, Record
from jaxac.agents.neural.scaling import DiscountedSum, ReturnStatistics
from jaxac.backend.arithmetic import clip
from jaxac.backend.batching import select_tree
from jaxac.core import Count, Diagnostics, Env, Fraction, NonNegative, Positive, Transition
from jaxac.fitting import Batch, Model
from jaxac.networks import BatchNormMLP, Ensemble, Network, Normalization, Weights
from jaxac.policies import Noise

OffPolicyNormalization = Literal[Normalization, "joint_batch"]
RANDOM_REPEAT_EXPONENT = 1.0
"""`noise_repeat_exponent` during the `random_steps`. Long holds reach distant states."""
PROBE_PROBABILITY = 0.01
"""The chance of a two-step hold while the reward looks dense. An action cost repeats in one."""
HORIZONS_PER_EPISODE = 5
MIN_DISCOUNT, MAX_DISCOUNT = 0.95, 0.995
"""`discount=None` is 1 - `HORIZONS_PER_EPISODE` / `max_steps`, within these bounds."""


class EpisodeMemory(NamedTuple):
    """What the components keep about the current episode. Each is None if it is not used."""

    discounted_sum: DiscountedSum | None = None
    held_noise: HeldNoise | None = None
    is_reward_sparse: Array | None = None
    """Whether two consecutive rewards have been equal, in this episode or an earlier one."""


class OffPolicyAgent(NeuralAgent):
    """An actor, and a critic Q(s, a) that learns from a replay buffer."""

    discount: Fraction | None = 0.99  # type: ignore[assignment]
    normalization: OffPolicyNormalization = "none"  # type: ignore[assignment]
    buffer_size: Count = 100_000
    refill_steps: Count = REFILL_STEPS
    cloning_weight: NonNegative | None = None
    atom_count: heads.AtomCount | None = None
    max_value: Positive = 5.0
    unit_weights: bool = False
    reward_normalization: Literal["rms", "return_std", "bounded_return_std"] | None = None
    n_step: Count = 1
    recency_exponent: Positive | None = None
    max_noise_repeat: Count = 1
    noise_repeat_exponent: NonNegative = 2.0
    random_steps: StepCount = 0
    sparse_random_steps: StepCount | None = None

    per_environment_fields = ("episode_memory",)

    @property
    def head(self) -> heads.Scalar | heads.Categorical:
        if self.atom_count is None:
            return heads.Scalar()
        return heads.Categorical(atom_count=self.atom_count, max_value=self.max_value)

    def make_network(self, hidden: tuple[int, ...], normalization: Any) -> Network:
        network = (
            BatchNormMLP(hidden=hidden, activation=self.activation)
            if normalization == "joint_batch"
            else super().make_network(hidden, normalization)
        )
        return network.replace(unit_weights=self.unit_weights)

    def init_critic(self, key: Array, obs_size: int, action_size: int) -> Model:
        return self.critic.init(key, obs_size + action_size, self.head.size)

    def init_shared_fields(
        self, key: Array, env: Env, outputs_per_action: int = 1
    ) -> dict[str, Any]:
        """Adds `episode_memory`, and `task_discount`, which is None unless `discount` is."""
        fields, memory = super().init_shared_fields(key, env, outputs_per_action), EpisodeMemory()
        if self.reward_scale is None and self._get_reward_normalization() != "rms":
            fields["reward_statistics"] = ReturnStatistics.make_empty()
            memory = memory._replace(discounted_sum=DiscountedSum.make_empty())
        if self.max_noise_repeat > 1:
            noise = self.policy.noise(jax.random.key(0), env.action_space.size)  # It is not used.
            obs = jnp.zeros(env.observation_space.size)
            memory = memory._replace(held_noise=HeldNoise(noise, jnp.int32(0), obs))
        if self.sparse_random_steps is not None:
            memory = memory._replace(is_reward_sparse=jnp.bool_(False))
        if self.discount is None:
            discount = 1 - HORIZONS_PER_EPISODE / env.max_steps
            fields["task_discount"] = jnp.clip(discount, MIN_DISCOUNT, MAX_DISCOUNT).astype(float)
        return fields | {"episode_memory": memory}

    def get_discount(self, state: Any) -> Any:
        return state.task_discount if self.discount is None else self.discount

    def q(
        self, state: NeuralState, obs: Array, action: Array, weights: Weights | None = None
    ) -> Array:
        """Returns each critic's Q along a last axis, for one observation and action or a batch."""
        return self.compute_q(weights or state.critic.weights, self.make_inputs(state, obs), action)

    def value(self, state: NeuralState, obs: Array) -> Array:
        """Returns the first critic's Q of the mean action, in the task's units of reward."""
        action = clip(self.mean_action(state, obs), -1, 1)
        return self.q(state, obs, action)[..., 0] / self.get_reward_scale(state)

    def compute_q(self, critic: Weights, inputs: Array, action: Array) -> Array:
        """`q`, for observations that are the actor's inputs already."""
        outputs = self.critic.network(critic, jnp.concatenate([inputs, action], -1))
        return self.head.compute_values(outputs)

    def compute_first_q(self, critic: Weights, inputs: Array, action: Array) -> Array:
        """The first column of `compute_q`, without evaluating an ensemble's other members."""
        network = self.critic.network
        if type(network) is Ensemble:
            network, critic = network.member, next(map(Weights, *critic))
        outputs = network(critic, jnp.concatenate([inputs, action], -1))
        return self.head.compute_values(outputs)[..., 0]

    def compute_slope(self, state: NeuralState, obs: Array, action: Array) -> Array:
        """Returns ∂Q/∂a of the first critic."""
        return jax.grad(lambda action: self.q(state, obs, action)[..., 0].sum())(action)

    def get_random_steps(self, state: Any) -> Any:
        if self.sparse_random_steps is None:
            return self.random_steps
        is_sparse = state.episode_memory.is_reward_sparse
        return jnp.where(is_sparse, self.sparse_random_steps, self.random_steps)

    def acts_randomly(self, state: NeuralState) -> Array:
        return state.steps < jnp.maximum(self.warmup_steps, self.get_random_steps(state))

    @jax.jit
    def act(self, key: Array, state: Any, obs: Array) -> Array:
        """Held noise applies only at the last update's `next_obs`. Elsewhere, `key` draws it."""
        if (held := state.episode_memory.held_noise) is not None:
            memory = state.episode_memory._replace(held_noise=held.restrict_to(jnp.asarray(obs)))
            state = state._replace(episode_memory=memory)
        return super().act(key, state, obs)

    def explore(self, noise: Noise, state: Any, obs: Array) -> Array:
        held = state.episode_memory.held_noise
        return super().explore(noise if held is None else held.select_noise(noise), state, obs)

    def count_record(self, state: Any, record: Record, truncated: Array | bool = False) -> Any:
        """Also updates `is_reward_sparse` and the discounted sum, where those are used."""
        state = super().count_record(state, record)
        if (is_sparse := state.episode_memory.is_reward_sparse) is not None:
            previous = state.buffer.read_records(jnp.zeros(1, jnp.int32))
            is_sparse |= (state.buffer.size > 0) & (previous.reward[0] == record.reward)
            memory = state.episode_memory._replace(is_reward_sparse=is_sparse)
            state = state._replace(episode_memory=memory)
        if (total := state.episode_memory.discounted_sum) is None:
            return state
        total = total.add_reward(record.reward, self.get_discount(state))
        is_terminal, truncated = record.terminated > 0, jnp.asarray(truncated, bool)
        statistics = state.reward_statistics.add_sample(
            total, state.steps, ~is_terminal & truncated
        )
        total = select_tree(is_terminal | truncated, DiscountedSum.make_empty(), total)
        memory = state.episode_memory._replace(discounted_sum=total)
        return state._replace(reward_statistics=statistics, episode_memory=memory)

    def advance_noise(self, key: Array, state: Any, step: Transition) -> Any:
        """Counts a step of the held noise. A new hold follows its last step or an episode."""
        if (held := state.episode_memory.held_noise) is None:
            return state
        noise_key, duration_key = jax.random.split(key)
        is_random = state.steps < self.get_random_steps(state)
        exponent = jnp.where(is_random, RANDOM_REPEAT_EXPONENT, self.noise_repeat_exponent)
        duration = draw_duration(duration_key, self.max_noise_repeat, exponent)
        if (is_sparse := state.episode_memory.is_reward_sparse) is not None:
            # Only one of the two draws is used, so they can share a key.
            is_probe = jax.random.bernoulli(jax.random.clone(duration_key), PROBE_PROBABILITY)
            duration = jnp.where(is_random & ~is_sparse, jnp.where(is_probe, 2, 1), duration)
        new = HeldNoise(self.noise(noise_key, state), duration, jnp.asarray(step.next_obs, float))
        held = held.advance(new, jnp.logical_or(step.terminated, step.truncated))
        return state._replace(episode_memory=state.episode_memory._replace(held_noise=held))

    def pick_records(self, state: Any, bits: Array) -> Record:
        """Returns a record for each random uint32. Its age is size · u^`recency_exponent`."""
        ages, size = state.buffer.pick_ages(bits), state.buffer.size
        if self.recency_exponent is not None:
            quantiles = ((ages + 0.5) / size) ** self.recency_exponent
            ages = jnp.minimum((quantiles * size).astype(jnp.int32), size - 1)
        return self.read_records(state, ages)

    def read_records(self, state: Any, ages: Array) -> Record:
        """Returns the buffer's records at `ages`, each spanning up to `n_step` steps."""
        return read_n_step_records(state.buffer, ages, self.n_step, self.get_discount(state))

    def compute_reward_magnitude(self, statistics: Any) -> Array:
        if not isinstance(statistics, ReturnStatistics):
            return statistics.compute_magnitude()
        is_bounded = self._get_reward_normalization() == "bounded_return_std"
        return statistics.compute_magnitude(self.max_value if is_bounded else None)

    def scale_critic_weights(self, weights: Weights, factor: Array) -> Weights:
        """A categorical critic is unchanged, since its atoms are fixed. It relearns the scale."""
        return weights if self.atom_count else super().scale_critic_weights(weights, factor)

    def make_critic_batch(
        self,
        state: NeuralState,
        records: Record,
        row_weights: Array,
        *,
        target_critic: Weights,
        next_action: Array,
        next_cost: Array | None = None,
    ) -> Batch:
        """Returns the inputs (s, a), with the targets r + γ (Q(s', a') - `next_cost`).

        The pairs (s, a) and (s', a') form a joint batch, both here and in the critic's loss.
        """
        inputs = self.make_inputs(state, records.obs, records.action)
        next_inputs = self.make_inputs(state, records.next_obs, next_action)
        targets = self.head.compute_targets(
            self.critic.network.apply_to_batch(target_critic, next_inputs, row_weights, inputs),
            self.get_reward_scale(state) * records.reward,
            self.get_discount(state) * (1 - records.terminated),
            next_cost,
        )
        return Batch(inputs, row_weights, targets, next_inputs)

    def compute_critic_loss(
        self, weights: Weights, batch: Batch, importance_weights: Array | None = None
    ) -> tuple[Array, Diagnostics]:
        """The head's loss, summed over the critics, with each row's times its importance weight."""
        outputs = self.critic.predict_batch(weights, batch)
        losses = self.head.compute_losses(outputs, batch.targets)
        if importance_weights is not None:
            losses *= importance_weights[:, None]
        loss = batch.average_rows(losses)
        values, y = self.head.compute_values(outputs), self.head.get_target_values(batch.targets)
        return loss, {"critic_loss": loss} | self.measure_critic(batch, values, y)

    def _get_reward_normalization(self) -> str:
        return self.reward_normalization or ("bounded_return_std" if self.atom_count else "rms")
