"""The off-policy fitted actor-critics of Zimmer et al. (2016)."""

import functools
import math
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxac.agents.neural.base import StepCount
from jaxac.agents.neural.cloning import add_cloning_term
from jaxac.agents.neural.off_policy import EpisodeMemory, OffPolicyAgent, OffPolicyNormalization
from jaxac.agents.neural.records import LoggedTransition, Record, is_refilled
from jaxac.agents.neural.scaling import ReturnStatistics, RewardStatistics, RunningMoments
from jaxac.backend.arithmetic import clip
from jaxac.backend.batching import update_if
from jaxac.core import Count, Diagnostics, Env, Fraction, NonNegative, Positive, Transition
from jaxac.fitting import (
    Batch,
    Model,
    Optimizer,
    average_iterations,
    clipped_adam,
    make_uniform_weights,
)
from jaxac.networks import Activation, Moments, Weights
from jaxac.policies import Policy, TruncatedGaussian
from jaxac.replay import Buffer

ImportanceWeight = Literal["none", "truncated", "inverse", "tempered_inverse"]
ActionBounds = Literal["tanh", "invert", "none"]


@jax.custom_vjp
def invert_gradient(action: Array) -> Array:
    """The identity. Its gradient is scaled by the distance to the bound that descent approaches.

    Beyond a bound of [-1, 1] that distance is negative, which reverses the descent.
    """
    return action


invert_gradient.defvjp(
    lambda action: (action, action),
    lambda action, gradient: (gradient * jnp.where(gradient < 0, 1 - action, 1 + action) / 2,),
)


class DENFACState(NamedTuple):
    actor: Model
    critic: Model
    steps: Array
    observation_statistics: RunningMoments | Moments
    scaler: Moments
    reward_statistics: RewardStatistics | ReturnStatistics | None
    buffer: Buffer
    is_fit_due: Array
    episode_memory: EpisodeMemory = EpisodeMemory()
    task_discount: Array | None = None


class DENFAC(OffPolicyAgent):
    """Data-efficient neural fitted actor-critic (Zimmer et al. 2016), with defaults that learn."""

    actor_lr: NonNegative = 5e-3
    critic_lr: NonNegative = 1e-2
    discount: Fraction | None = 0.98
    policy: Policy = TruncatedGaussian(std=0.6)
    warmup_steps: StepCount = 200
    actor_hidden: tuple[Count, ...] | None = (32,)
    normalization: OffPolicyNormalization = "layer"
    batch_size: Count | None = 128
    fit_every: Count | None = None
    max_fit_interval: Count | None = 200
    iterations: Count = 50
    critic_steps: Count = 10
    actor_steps: Count = 5
    importance_weight: ImportanceWeight = "none"
    reset_critic: bool = False
    reset_actor: bool = False
    action_bounds: ActionBounds = "tanh"
    saturation_cost: NonNegative = 0.005

    def init(self, key: Array, env: Env) -> DENFACState:
        example = Record.make_zeros(env)._replace(log_prob=jnp.zeros(()))
        return DENFACState(
            **self.init_shared_fields(key, env),
            buffer=Buffer.empty(example, self.buffer_size),
            is_fit_due=jnp.bool_(False),
        )

    def squash_outputs(self, outputs: Array) -> Array:
        return jnp.tanh(outputs) if self.action_bounds == "tanh" else outputs

    def log_prob(self, state: DENFACState, obs: Array, action: Array) -> Array:
        """Returns log π(a|s), for one observation and action or a batch."""
        mean = self.mean_action(state, obs)
        log_prob = jnp.vectorize(self.policy.log_prob, signature="(n),(n),(n)->()")
        return log_prob(action, mean, self.compute_slope(state, obs, mean))

    def update(
        self,
        key: Array,
        state: DENFACState,
        step: Transition,
        *,
        in_place: bool = False,
        log_prob: ArrayLike | None = None,
    ) -> tuple[DENFACState, Diagnostics]:
        """`Agent.update`. If another policy chose the action, `log_prob` is its log π_b(a|s).

        Only an importance weight uses that density. By default it is this agent's own.
        """
        logged: Any = step if log_prob is None else LoggedTransition(*step, log_prob)
        return super().update(key, state, logged, in_place=in_place)

    def learn(
        self, key: Array, state: DENFACState, step: Transition
    ) -> tuple[DENFACState, Diagnostics]:
        """Stores the transition with its behaviour density π_b."""
        record, is_random = Record.from_transition(step), self.acts_randomly(state)
        state = self.advance_noise(key, self.count_record(state, record, step.truncated), step)
        if isinstance(step, LoggedTransition):
            log_prob = jnp.asarray(step.log_prob, float)
        else:
            log_prob = jnp.where(
                is_random,
                -len(record.action) * math.log(2),  # The uniform density.
                self.log_prob(state, record.obs, record.action),
            )
        ends_period = False if self.fit_every else step.terminated | step.truncated
        if period := self.fit_every or self.max_fit_interval:
            ends_period |= state.steps % period == 0
        return state._replace(
            buffer=state.buffer.add(record._replace(log_prob=log_prob)),
            is_fit_due=ends_period & (state.steps >= self.warmup_steps),
        ), {}

    def fit_due(self, state: DENFACState) -> Array:
        return state.is_fit_due & is_refilled(state.buffer, state.steps, self.refill_steps)

    def fit_with_diagnostics(
        self, key: Array, state: DENFACState
    ) -> tuple[DENFACState, Diagnostics]:
        return update_if(
            is_refilled(state.buffer, state.steps, self.refill_steps),
            functools.partial(self.fit_buffer, key),
            state._replace(is_fit_due=jnp.bool_(False)),
        )

    def fit_buffer(self, key: Array, state: DENFACState) -> tuple[DENFACState, Diagnostics]:
        """The poster's loop over k, on minibatches or on the whole buffer."""
        state = self.update_reward_scale(self.update_scaler(state))

        def run_iterations(get_records: Callable[[Array], Record], row_weights: Array) -> Any:
            def run_iteration(models: dict[str, Any], k: Array) -> Any:
                sample_key, reset_key = jax.random.split(jax.random.fold_in(key, k))
                frozen = state._replace(**models)
                initial = self.reset_networks(reset_key, frozen, state.buffer.example)
                return self.fit_networks(initial, frozen, get_records(sample_key), row_weights)

            models, count = {"actor": state.actor, "critic": state.critic}, self.iterations
            return average_iterations(run_iteration, models, jnp.arange(count), length=count)

        def fit_all_records(records: Record, row_weights: Array) -> Any:
            if self.n_step > 1:
                ages = jnp.arange(len(row_weights), dtype=jnp.int32)
                records = self.read_records(state, jnp.minimum(ages, state.buffer.size - 1))
            return run_iterations(lambda _: records, row_weights)

        if self.batch_size is None:
            models, metrics = state.buffer.whole(fit_all_records)
        else:
            sample_records = functools.partial(
                self.sample_records, state=state, count=self.batch_size
            )
            models, metrics = run_iterations(sample_records, make_uniform_weights(self.batch_size))
        return state._replace(**models), self.convert_to_task_units(state, metrics)

    def sample_records(self, key: Array, state: DENFACState, count: int) -> Record:
        return self.pick_records(state, jax.random.bits(key, (count,), jnp.uint32))

    def reset_networks(self, key: Array, state: DENFACState, example: Record) -> DENFACState:
        """Reinitialises the networks that `reset_critic` and `reset_actor` select."""
        critic_key, actor_key = jax.random.split(key)
        obs_size, action_size = len(example.obs), len(example.action)
        if self.reset_critic:
            state = state._replace(critic=self.init_critic(critic_key, obs_size, action_size))
        if self.reset_actor:
            state = state._replace(actor=self.actor.init(actor_key, obs_size, action_size))
        return state

    def fit_networks(
        self, state: DENFACState, frozen: DENFACState, records: Record, row_weights: Array
    ) -> tuple[dict[str, Any], Diagnostics]:
        """One fitted iteration: the critic on `frozen`'s targets, then the actor on that critic."""
        action = clip(records.action, -1, 1)
        batch = self.make_critic_batch(
            state,
            records._replace(action=action),
            row_weights,
            target_critic=frozen.critic.weights,
            next_action=clip(self.mean_action(frozen, records.next_obs), -1, 1),
        )
        importance_weights = self.compute_importance_weights(frozen, records)
        loss_function = functools.partial(
            self.compute_critic_loss, importance_weights=importance_weights
        )
        critic, metrics = self.critic.minimize(
            state.critic, loss_function, batch, self.critic_steps
        )

        batch = Batch(self.make_inputs(state, records.obs), row_weights, action)
        loss_function = functools.partial(self.compute_actor_loss, critic=critic.weights)
        actor, actor_metrics = self.actor.minimize(
            state.actor, loss_function, batch, self.actor_steps
        )
        return {"actor": actor, "critic": critic}, metrics | actor_metrics

    def compute_importance_weights(self, state: DENFACState, records: Record) -> Array:
        """Returns each record's weight w in the critic's loss."""
        assert records.log_prob is not None
        if self.importance_weight == "none":
            return jnp.ones_like(records.reward)
        if self.importance_weight == "truncated":  # min(1, π/π_b)
            log_ratio = self.log_prob(state, records.obs, records.action) - records.log_prob
            return jnp.exp(jnp.fmin(log_ratio, 0))  # Where both densities are 0, w is 1.
        # 1/π_b is a product over the action dimensions. Tempering takes their geometric mean.
        root = records.action.shape[-1] if self.importance_weight == "tempered_inverse" else 1
        return jnp.exp(-records.log_prob / root)

    def compute_actor_loss(
        self, weights: Weights, batch: Batch, *, critic: Weights
    ) -> tuple[Array, Diagnostics]:
        """-Q(s, μ(s)). With a tanh, a cost on its input keeps it from saturating."""
        outputs = self.actor.predict_batch(weights, batch)
        action = (
            invert_gradient(outputs)
            if self.action_bounds == "invert"
            else self.squash_outputs(outputs)
        )
        q = self.compute_q(critic, batch.inputs, action)[:, 0]
        losses = -q
        if self.action_bounds == "tanh":
            losses += self.saturation_cost * (outputs**2).sum(-1)
        return add_cloning_term(batch.average_rows(losses), self.cloning_weight, batch, action, q)


class PublishedDENFAC(DENFAC):
    """DENFAC with its authors' settings."""

    actor_lr: NonNegative = 0.1
    critic_lr: NonNegative = 0.1
    discount: Fraction | None = 0.99
    reward_scale: Positive | None = 1.0
    policy: Policy = TruncatedGaussian(std=0.05)
    warmup_steps: StepCount = 0
    optimizer: Optimizer = clipped_adam
    standardize: bool = False
    hidden: tuple[Count, ...] = (50, 7)
    actor_hidden: tuple[Count, ...] | None = (20,)
    activation: Activation = "leaky_relu"
    normalization: OffPolicyNormalization = "batch"
    init_std: Positive | None = 0.01
    buffer_size: Count = 5000
    batch_size: Count | None = None
    max_fit_interval: Count | None = None
    iterations: Count = 10
    critic_steps: Count = 10
    actor_steps: Count = 25
    importance_weight: ImportanceWeight = "truncated"
    reset_critic: bool = True
    reset_actor: bool = True
    action_bounds: ActionBounds = "none"


class FAC(DENFAC):
    """Fitted actor-critic (Antos et al. 2008): DENFAC with the weight 1/π_b, tempered."""

    importance_weight: ImportanceWeight = "tempered_inverse"
