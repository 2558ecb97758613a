"""CACLA, which learns V(s) online, and moves the actor towards actions that outperform it."""

import functools
from typing import NamedTuple

import optax
from jax import Array

from jaxac.agents.neural import values
from jaxac.agents.neural.base import NeuralAgent
from jaxac.agents.neural.records import Record
from jaxac.agents.neural.scaling import RewardStatistics, RunningMoments
from jaxac.backend.arithmetic import clip
from jaxac.backend.batching import update_if
from jaxac.core import Count, Diagnostics, Env, Fraction, NonNegative, Transition
from jaxac.fitting import Batch, Model, Optimizer, make_uniform_weights
from jaxac.networks import Activation, Moments, Normalization, Weights
from jaxac.policies import Gaussian, Policy


def compute_imitation_loss(
    self: NeuralAgent, weights: Weights, batch: Batch
) -> tuple[Array, Diagnostics]:
    """½|μ(s) - a|². `batch.targets` is a."""
    loss = batch.average_rows((self.actor.predict_batch(weights, batch) - batch.targets) ** 2 / 2)
    return loss, {"actor_loss": loss}


class CACLAState(NamedTuple):
    actor: Model
    critic: Model
    steps: Array
    observation_statistics: RunningMoments | Moments
    scaler: Moments
    reward_statistics: RewardStatistics | None


class CACLA(NeuralAgent):
    """Continuous actor-critic learning automaton (van Hasselt and Wiering 2007): online, by SGD.

    One step is too small a batch to have useful statistics. Batch normalisation therefore keeps
    running statistics, in which each step has the weight `statistics_rate`.
    """

    actor_lr: NonNegative = 0.025
    critic_lr: NonNegative = 0.01
    discount: Fraction = 0.95
    policy: Policy = Gaussian(std=0.5)
    optimizer: Optimizer = optax.sgd
    hidden: tuple[Count, ...] = (32, 32)
    actor_hidden: tuple[Count, ...] | None = (32,)
    activation: Activation = "tanh"
    statistics_rate: Fraction = 1e-4
    value_name = "state_value"

    value = values.compute_value_from_v
    compute_actor_loss = compute_imitation_loss

    def init(self, key: Array, env: Env) -> CACLAState:
        return CACLAState(**self.init_shared_fields(key, env))

    def learn(
        self, key: Array, state: CACLAState, step: Transition
    ) -> tuple[CACLAState, Diagnostics]:
        record, rate = Record.from_transition(step), self.statistics_rate
        state = self.update_reward_scale(self.update_scaler(self.count_record(state, record)))
        y = self.compute_td_targets(state, record, values.compute_v(self, state, record.next_obs))
        td_error = y - values.compute_v(self, state, record.obs)

        batch = Batch(self.make_inputs(state, record.obs)[None], make_uniform_weights(1), y[None])
        critic, metrics = self.critic.minimize(
            state.critic, self.compute_critic_loss, batch, rate=rate
        )

        batch = batch._replace(targets=clip(record.action, -1, 1)[None])
        imitate_action = functools.partial(
            self.actor.minimize, loss_function=self.compute_actor_loss, batch=batch, rate=rate
        )
        actor, actor_metrics = update_if(td_error > 0, imitate_action, state.actor)
        metrics |= actor_metrics | {"td_error": td_error}
        return state._replace(actor=actor, critic=critic), self.convert_to_task_units(
            state, metrics
        )


class CACLAPlus(CACLA):
    """CACLA with Adam, leaky ReLUs and batch normalisation (Zimmer et al. 2016)."""

    actor_lr: NonNegative = 1e-3
    critic_lr: NonNegative = 3e-4
    optimizer: Optimizer = optax.adam
    activation: Activation = "leaky_relu"
    normalization: Normalization = "batch"
