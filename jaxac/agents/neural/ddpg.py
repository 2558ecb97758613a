"""Deterministic policy gradients with target networks: DDPG and TD3."""

import functools
from typing import ClassVar, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxac.agents.neural.cloning import add_cloning_term
from jaxac.agents.neural.minibatches import MinibatchAgent
from jaxac.agents.neural.off_policy import EpisodeMemory
from jaxac.agents.neural.records import Record
from jaxac.agents.neural.scaling import ReturnStatistics, RewardStatistics, RunningMoments
from jaxac.backend.arithmetic import clip
from jaxac.backend.batching import update_if
from jaxac.core import Count, Diagnostics, Env, Fraction, NonNegative
from jaxac.fitting import Batch, Model, update_target
from jaxac.networks import Moments, Weights
from jaxac.policies import Gaussian, Policy
from jaxac.replay import Buffer


class DDPGState(NamedTuple):
    actor: Model
    critic: Model
    steps: Array
    observation_statistics: RunningMoments | Moments
    scaler: Moments
    reward_statistics: RewardStatistics | ReturnStatistics | None
    buffer: Buffer
    target_actor: Weights
    target_critic: Weights
    update_count: Array
    episode_memory: EpisodeMemory = EpisodeMemory()
    task_discount: Array | None = None


class DDPG(MinibatchAgent):
    """Deep deterministic policy gradient (Lillicrap et al. 2015)."""

    policy: Policy = Gaussian(std=0.2)
    target_noise: NonNegative = 0.0
    target_noise_clip: NonNegative = 0.5
    noise_count: ClassVar[int] = 1

    def init(self, key: Array, env: Env) -> DDPGState:
        shared = self.init_shared_fields(key, env)
        return DDPGState(
            **shared,
            buffer=Buffer.empty(Record.make_zeros(env), self.buffer_size),
            target_actor=shared["actor"].weights,
            target_critic=shared["critic"].weights,
            update_count=jnp.int32(0),
        )

    def squash_outputs(self, outputs: Array) -> Array:
        return jnp.tanh(outputs)

    def compute_actor_loss(
        self, weights: Weights, batch: Batch, *, critic: Weights
    ) -> tuple[Array, Diagnostics]:
        """-Q₁(s, μ(s))."""
        action = self.squash_outputs(self.actor.predict_batch(weights, batch))
        q = self.compute_first_q(critic, batch.inputs, action)
        return add_cloning_term(-batch.average_rows(q), self.cloning_weight, batch, action, q)

    def update_networks(
        self, state: DDPGState, records: Record, noise: Array
    ) -> tuple[DDPGState, Diagnostics]:
        """Updates the critics, and every `policy_delay` calls the actor and the targets."""
        noise = clip(self.target_noise * noise[0], -self.target_noise_clip, self.target_noise_clip)
        next_mean = self.mean_action(state, records.next_obs, state.target_actor)
        next_action = clip(next_mean + noise, -1, 1)
        critic_batch, actor_batch = self.make_batches(state, records, next_action=next_action)
        critic, metrics = self.critic.minimize(state.critic, self.compute_critic_loss, critic_batch)
        state = state._replace(critic=critic, update_count=state.update_count + 1)

        def update_actor_and_targets(state: DDPGState) -> tuple[DDPGState, Diagnostics]:
            loss_function = functools.partial(self.compute_actor_loss, critic=state.critic.weights)
            actor, metrics = self.actor.minimize(state.actor, loss_function, actor_batch)
            blend = functools.partial(update_target, rate=self.target_rate)
            return state._replace(
                actor=actor,
                target_actor=blend(actor.weights, state.target_actor),
                target_critic=blend(state.critic.weights, state.target_critic),
            ), metrics

        is_due = self.policy_delay == 1 or state.update_count % self.policy_delay == 0
        state, actor_metrics = update_if(is_due, update_actor_and_targets, state, self.policy_delay)
        return state, metrics | actor_metrics


class TD3(DDPG):
    """DDPG with two critics, noisy target actions and a delayed actor (Fujimoto et al. 2018)."""

    critics: Count = 2
    policy_delay: Count = 2
    target_noise: NonNegative = 0.2
    target_rate: Fraction = 0.02
