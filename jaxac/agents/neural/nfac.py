"""NFAC, which applies CACLA's update to each whole episode."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from jaxac.agents.neural import values
from jaxac.agents.neural.base import NeuralAgent
from jaxac.agents.neural.cacla import compute_imitation_loss
from jaxac.agents.neural.records import Record
from jaxac.agents.neural.scaling import RewardStatistics, RunningMoments
from jaxac.backend.arithmetic import clip
from jaxac.core import Count, Diagnostics, Env, Fraction, NonNegative, Transition
from jaxac.core.env import NO_STEP_LIMIT
from jaxac.fitting import Batch, Model, Optimizer, average_iterations, rprop
from jaxac.networks import Activation, Moments, Normalization
from jaxac.policies import Gaussian, Policy
from jaxac.replay import Buffer


class NFACState(NamedTuple):
    actor: Model
    critic: Model
    steps: Array
    observation_statistics: RunningMoments | Moments
    scaler: Moments
    reward_statistics: RewardStatistics | None
    buffer: Buffer
    """The current episode."""
    is_fit_due: Array


class NFAC(NeuralAgent):
    """Neural fitted actor-critic (Zimmer et al., ESANN 2016): CACLA on each episode, by Rprop.

    One episode is too correlated a batch to have useful statistics. Batch normalisation therefore
    keeps running statistics, in which each batch has the weight `statistics_rate`.
    """

    actor_lr: NonNegative = 3e-4
    critic_lr: NonNegative = 1e-4
    discount: Fraction = 0.95
    policy: Policy = Gaussian(std=0.5)
    optimizer: Optimizer = rprop
    hidden: tuple[Count, ...] = (32, 32)
    actor_hidden: tuple[Count, ...] | None = (32,)
    activation: Activation = "tanh"
    statistics_rate: Fraction = 0.01
    iterations: Count = 5
    critic_steps: Count = 5
    actor_steps: Count = 10
    reset_critic: bool = False
    value_name = "state_value"

    value = values.compute_value_from_v
    compute_actor_loss = compute_imitation_loss

    def init(self, key: Array, env: Env) -> NFACState:
        if env.max_steps == NO_STEP_LIMIT:
            raise ValueError(
                f"{type(self).__name__} stores a whole episode, and {type(env).__name__} has no "
                "time limit; pass max_steps to envs.make"
            )
        return NFACState(
            **self.init_shared_fields(key, env),
            buffer=Buffer.empty(Record.make_zeros(env), env.max_steps),
            is_fit_due=jnp.bool_(False),
        )

    def learn(
        self, key: Array, state: NFACState, step: Transition
    ) -> tuple[NFACState, Diagnostics]:
        record, is_over = (
            Record.from_transition(step),
            jnp.asarray(step.terminated | step.truncated),
        )
        state = self.count_record(state, record)
        return state._replace(buffer=state.buffer.add(record), is_fit_due=is_over), {}

    def fit_due(self, state: NFACState) -> Array:
        return state.is_fit_due & (state.buffer.size > 0)  # A loaded agent's buffer is empty.

    def fit_with_diagnostics(self, key: Array, state: NFACState) -> tuple[NFACState, Diagnostics]:
        state = self.update_reward_scale(state)
        rescaled, rate = self.update_scaler(state), self.statistics_rate

        def compute_targets(state: NFACState, records: Record) -> Array:
            next_value = values.compute_v(self, state, records.next_obs)
            return self.compute_td_targets(state, records, next_value)

        def fit_networks(records: Record, row_weights: Array) -> Any:
            # The actor imitates actions with a positive TD error, and keeps its mean elsewhere.
            td_error = compute_targets(state, records) - values.compute_v(self, state, records.obs)
            taken, mean = clip(records.action, -1, 1), self.mean_action(state, records.obs)
            inputs = self.make_inputs(rescaled, records.obs)
            batch = Batch(inputs, row_weights, jnp.where(td_error[:, None] > 0, taken, mean))
            actor, actor_metrics = self.actor.minimize(
                state.actor, self.compute_actor_loss, batch, self.actor_steps, rate
            )

            def fit_critic(critic: Model, k: Array) -> tuple[Model, Diagnostics]:
                y = compute_targets(rescaled._replace(critic=critic), records)
                if self.reset_critic:
                    critic = self.critic.init(jax.random.fold_in(key, k), inputs.shape[1], 1)
                batch = Batch(inputs, row_weights, y)
                return self.critic.minimize(
                    critic, self.compute_critic_loss, batch, self.critic_steps, rate
                )

            count = self.iterations
            critic, metrics = average_iterations(
                fit_critic, state.critic, jnp.arange(count), length=count
            )
            return actor, critic, metrics | actor_metrics

        actor, critic, metrics = state.buffer.whole(fit_networks)
        return rescaled._replace(
            actor=actor, critic=critic, buffer=state.buffer.clear(), is_fit_due=jnp.bool_(False)
        ), self.convert_to_task_units(state, metrics)


class NFACPlus(NFAC):
    """NFAC with Adam, leaky ReLUs and batch normalisation (Zimmer et al. 2016)."""

    actor_lr: NonNegative = 5e-4
    critic_lr: NonNegative = 1e-3
    optimizer: Optimizer = optax.adam
    activation: Activation = "leaky_relu"
    normalization: Normalization = "batch"
