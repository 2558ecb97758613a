"""Soft actor-critic, with a learned temperature (Haarnoja et al. 2018)."""

import functools
import math
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array

from jaxac.agents.neural.base import NeuralState, increment_count
from jaxac.agents.neural.cloning import add_cloning_term
from jaxac.agents.neural.minibatches import MinibatchAgent
from jaxac.agents.neural.off_policy import EpisodeMemory
from jaxac.agents.neural.records import Record
from jaxac.agents.neural.scaling import ReturnStatistics, RewardStatistics, RunningMoments
from jaxac.backend.arithmetic import clip
from jaxac.backend.batching import update_if
from jaxac.core import Count, Diagnostics, Env, Finite, Fraction, NonNegative, Positive
from jaxac.fitting import Batch, Model, make_optimizer, update_target
from jaxac.networks import Moments, Weights
from jaxac.policies import Noise, Policy
from jaxac.replay import Buffer

MAX_AVERAGE_LAG = 1 / 15
"""The actor's average lags by at most this fraction of its updates so far."""


class SquashedGaussian(Policy):
    """The tanh of a Gaussian whose means, then log standard deviations, are the actor's outputs."""

    min_std: Positive = 1e-4
    max_std: Positive = 7.0

    def split_outputs(self, outputs: Array) -> tuple[Array, Array]:
        """Returns the Gaussian's mean and its bounded log σ."""
        mean, log_std = jnp.split(outputs, 2, -1)
        return mean, clip(log_std, jnp.log(self.min_std), jnp.log(self.max_std))

    def draw_action(self, normal: Array, outputs: Array) -> tuple[Array, Array]:
        """Returns the action for standard normal noise, and its log-density."""
        mean, log_std = self.split_outputs(outputs)
        u = mean + jnp.exp(log_std) * normal
        action = jnp.tanh(u)
        log_jacobian = 2 * (jnp.log(1 + abs(action)) - abs(u))  # log(1 - tanh² u)
        density = -(normal**2 + math.log(2 * math.pi)) / 2 - log_std - log_jacobian
        return action, density.sum(-1)


class SACState(NamedTuple):
    actor: Model
    critic: Model
    steps: Array
    observation_statistics: RunningMoments | Moments
    scaler: Moments
    reward_statistics: RewardStatistics | ReturnStatistics | None
    buffer: Buffer
    target_critic: Weights
    log_temperature: Array
    temperature_optimizer_state: Any
    update_count: Any = None
    """None unless the agent delays or averages its actor, or decays its learning rates."""
    average_actor: Weights | None = None
    episode_memory: EpisodeMemory = EpisodeMemory()
    task_discount: Array | None = None


class SAC(MinibatchAgent):
    """Soft actor-critic, with a learned temperature (Haarnoja et al. 2018)."""

    policy: SquashedGaussian = SquashedGaussian()
    critics: Count = 2
    temperature: Positive = 1.0
    temperature_lr: NonNegative = 1e-3
    entropy_per_dimension: Finite = -1.0
    lr_decay_updates: Positive | None = None
    final_lr_factor: Fraction = 0.1
    actor_average_rate: Fraction | None = None
    noise_count: ClassVar[int] = 2

    def init(self, key: Array, env: Env) -> SACState:
        shared = self.init_shared_fields(key, env, outputs_per_action=2)
        log_temperature = jnp.log(self.temperature).astype(float)
        optimizer = make_optimizer(self.optimizer, self.temperature_lr)
        schedules = self.lr_decay_updates, self.actor_average_rate
        counts_updates = self.policy_delay > 1 or any(x is not None for x in schedules)
        return SACState(
            **shared,
            buffer=Buffer.empty(Record.make_zeros(env), self.buffer_size),
            target_critic=shared["critic"].weights,
            log_temperature=log_temperature,
            temperature_optimizer_state=optimizer.init(log_temperature),
            update_count=jnp.int32(0) if counts_updates else None,
            average_actor=None if self.actor_average_rate is None else shared["actor"].weights,
        )

    def squash_outputs(self, outputs: Array) -> Array:
        return jnp.tanh(jnp.split(outputs, 2, -1)[0])

    def mean_action(self, state: Any, obs: Array, weights: Weights | None = None) -> Array:
        """With an `actor_average_rate`, it uses the average of the actor's recent weights."""
        return super().mean_action(state, obs, weights or state.average_actor)

    def sample_action(self, noise: Noise, state: NeuralState, obs: Array) -> Array:
        return self._draw_action(noise.normal, state, obs)[0]

    def compute_actor_loss(
        self, weights: Weights, batch: Batch, *, critic: Weights, temperature: Array, noise: Array
    ) -> tuple[Array, Diagnostics]:
        """α log π(a|s) - min Q(s, a), where `noise` reparameterises a."""
        outputs = self.actor.predict_batch(weights, batch)
        action, log_prob = self.policy.draw_action(noise, outputs)
        q = self.compute_q(critic, batch.inputs, action).min(-1)
        loss = batch.average_rows(temperature * log_prob - q)
        mean_action = self.squash_outputs(outputs)
        loss, metrics = add_cloning_term(loss, self.cloning_weight, batch, mean_action, q)
        return loss, metrics | {
            "entropy": -batch.average_rows(log_prob),
            "policy_std": batch.average_rows(
                jnp.exp(self.policy.split_outputs(outputs)[1]).mean(-1)
            ),
        }

    def compute_temperature_loss(
        self, log_temperature: Array, entropy: Array, action_size: int
    ) -> Array:
        """log α times the entropy's excess over its target."""
        return log_temperature * (entropy - self.entropy_per_dimension * action_size)

    def update_networks(
        self, state: SACState, records: Record, noise: Array
    ) -> tuple[SACState, Diagnostics]:
        """Updates the critics and their targets, and every `policy_delay` calls the actor."""
        (noise, next_noise), temperature = noise, jnp.exp(state.log_temperature)
        agent = self.decay_learning_rates(state)
        next_action, next_log_prob = self._draw_action(next_noise, state, records.next_obs)
        critic_batch, actor_batch = self.make_batches(
            state, records, next_action=next_action, next_cost=temperature * next_log_prob
        )
        critic, metrics = agent.critic.minimize(
            state.critic, self.compute_critic_loss, critic_batch
        )
        target = update_target(critic.weights, state.target_critic, self.target_rate)
        state = state._replace(critic=critic, target_critic=target)
        if state.update_count is not None:
            state = state._replace(update_count=increment_count(state.update_count))

        is_due = self.policy_delay == 1 or state.update_count % self.policy_delay == 0
        update = functools.partial(agent.update_actor, batch=actor_batch, noise=noise)
        state, actor_metrics = update_if(is_due, update, state, self.policy_delay)
        return state, metrics | actor_metrics | {"temperature": temperature}

    def update_actor(
        self, state: SACState, batch: Batch, noise: Array
    ) -> tuple[SACState, Diagnostics]:
        """Updates the actor, its average and the temperature."""
        loss_function = functools.partial(
            self.compute_actor_loss,
            critic=state.critic.weights,
            temperature=jnp.exp(state.log_temperature),
            noise=noise,
        )
        actor, metrics = self.actor.minimize(state.actor, loss_function, batch)
        gradient = jax.grad(self.compute_temperature_loss)(
            state.log_temperature, metrics["entropy"], noise.shape[-1]
        )
        update, optimizer_state = make_optimizer(self.optimizer, self.temperature_lr).update(
            gradient, state.temperature_optimizer_state, state.log_temperature
        )
        update = jnp.where(self.temperature_lr > 0, update, 0)  # A schedule may rise from 0.
        return state._replace(
            actor=actor,
            average_actor=self.average_weights(state, actor.weights),
            log_temperature=state.log_temperature + update,
            temperature_optimizer_state=optimizer_state,
        ), metrics

    def average_weights(self, state: SACState, weights: Weights) -> Weights | None:
        """Moves the actor's average towards `weights`, by `actor_average_rate` or early on more."""
        if self.actor_average_rate is None or state.average_actor is None:
            return None
        max_lag = state.update_count / self.policy_delay * MAX_AVERAGE_LAG
        rate = jnp.maximum(self.actor_average_rate, 1 / (1 + max_lag))
        return update_target(weights, state.average_actor, rate)

    def decay_learning_rates(self, state: SACState) -> Self:
        """The rates fall linearly to `final_lr_factor` of theirs, in `lr_decay_updates` updates."""
        if self.lr_decay_updates is None:
            return self
        progress = jnp.minimum(state.update_count / self.lr_decay_updates, 1)
        factor = 1 + (self.final_lr_factor - 1) * progress
        names = "actor_lr", "critic_lr", "temperature_lr"
        return self.replace(**{name: factor * getattr(self, name) for name in names})

    def _draw_action(self, noise: Array, state: NeuralState, obs: Array) -> tuple[Array, Array]:
        outputs = self.actor.network(state.actor.weights, self.make_inputs(state, obs))
        return self.policy.draw_action(noise, outputs)
