"""The update schedule of DDPG, TD3, SAC and XQC: minibatches from a buffer, at every step."""

import functools
from typing import Any, ClassVar

import jax
from jax import Array

from jaxac.agents.neural.base import StepCount
from jaxac.agents.neural.off_policy import OffPolicyAgent
from jaxac.agents.neural.records import Record, is_refilled
from jaxac.backend.arithmetic import clip
from jaxac.backend.batching import update_if
from jaxac.backend.sampling import draw_bits_and_normals
from jaxac.core import Count, Diagnostics, Fraction, Transition
from jaxac.fitting import Batch, Learner, average_iterations, make_uniform_weights
from jaxac.networks import Ensemble


class MinibatchAgent(OffPolicyAgent):
    """An off-policy agent with an ensemble of critics, whose state has a `target_critic`."""

    warmup_steps: StepCount = 500
    batch_size: Count = 128
    updates_per_step: Count = 1
    target_rate: Fraction = 0.01
    critics: Count = 1
    policy_delay: Count = 1
    noise_count: ClassVar[int]
    """The number of batches of actions for which an update needs noise."""

    @property
    def critic(self) -> Learner:
        critic = super().critic
        return critic.replace(network=Ensemble(member=critic.network, size=self.critics))

    def update_networks(self, state: Any, records: Record, noise: Array) -> tuple[Any, Diagnostics]:
        """Takes one update on a minibatch. `noise` is standard normal."""
        raise NotImplementedError

    def learn(self, key: Array, state: Any, step: Transition) -> tuple[Any, Diagnostics]:
        """Stores a transition. After the warm-up, it also takes `updates_per_step` updates."""
        if self.max_noise_repeat > 1:
            key, noise_key = jax.random.split(key)
            state = self.advance_noise(noise_key, state, step)
        record = Record.from_transition(step._replace(action=clip(step.action, -1, 1)))
        state = self.count_record(state, record, step.truncated)
        state = state._replace(buffer=state.buffer.add(record))
        is_ready = is_refilled(state.buffer, state.steps, self.refill_steps)
        is_due = is_ready & (state.steps >= self.warmup_steps)
        update = functools.partial(self.fit_buffer, key, count=self.updates_per_step)
        return update_if(is_due, update, state, period=1)

    def fit_buffer(self, key: Array, state: Any, count: int) -> tuple[Any, Diagnostics]:
        """Takes `count` updates, each on a minibatch from the state's buffer."""

        def update_once(state: Any, draws: tuple[Array, Array]) -> tuple[Any, Diagnostics]:
            bits, noise = draws
            return self.update_networks(state, self.pick_records(state, bits), noise)

        action_size = len(state.buffer.example.action)
        draws = draw_bits_and_normals(key, (count, self.noise_count, self.batch_size, action_size))
        state = self.update_reward_scale(self.update_scaler(state))
        state, metrics = average_iterations(update_once, state, draws, length=count)
        return state, self.convert_to_task_units(state, metrics)

    def scale_critic(self, state: Any, factor: Array) -> Any:
        target = self.scale_critic_weights(state.target_critic, factor)
        return super().scale_critic(state, factor)._replace(target_critic=target)

    def make_batches(self, state: Any, records: Record, **next_pair: Array) -> tuple[Batch, Batch]:
        """Returns the critic's batch, with its TD targets, and the actor's, with the actions."""
        row_weights = make_uniform_weights(len(records.reward))
        return (
            self.make_critic_batch(
                state, records, row_weights, target_critic=state.target_critic, **next_pair
            ),
            Batch(self.make_inputs(state, records.obs), row_weights, records.action),
        )
