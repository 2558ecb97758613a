"""The replay agents' update schedules on a fixed dataset. An update learns from one minibatch."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxac.agents.neural.ddpg import DDPG
from jaxac.agents.neural.denfac import DENFAC, DENFACState
from jaxac.agents.neural.sac import SAC
from jaxac.backend.batching import apply_if
from jaxac.core import Diagnostics
from jaxac.fitting import make_uniform_weights
from jaxac.networks import Weights
from jaxac.replay import Buffer

ReplayAgent = DENFAC | DDPG | SAC
ITERATION_GROWTH_DIVISOR = 100
"""A fitted iteration lasts for the updates so far divided by this, or `critic_steps` if more."""
MIN_CONTINUED_LENGTH = 100
"""The same minimum for a trained state, or many short calls would take too many iterations."""


class Iteration(NamedTuple):
    """DENFAC's current fitted iteration."""

    actor: Weights
    critic: Weights
    """With `actor`, the frozen weights that give the targets."""
    end_index: Array
    min_length: Array


class OfflineState(NamedTuple):
    agent_state: Any
    """Without its buffer."""
    update_index: Array
    iteration: Iteration | None


def start_offline(agent: ReplayAgent, state: Any, *, is_new: bool) -> OfflineState:
    """`state`'s statistics must include the dataset."""
    state = agent.update_reward_scale(agent.update_scaler(state))._replace(buffer=None)
    zero = jnp.uint32(0)
    if not isinstance(agent, DENFAC):
        return OfflineState(state, zero, None)
    min_length = jnp.uint32(max(agent.critic_steps, 1 if is_new else MIN_CONTINUED_LENGTH))
    return OfflineState(
        state, zero, Iteration(state.actor.weights, state.critic.weights, zero, min_length)
    )


def update_offline(
    agent: ReplayAgent, key: Array, offline: OfflineState, dataset: Buffer
) -> tuple[OfflineState, Diagnostics]:
    """Takes one update."""
    if isinstance(agent, DENFAC):
        return _update_fitted(agent, key, offline, dataset)
    state, metrics = agent.fit_buffer(key, offline.agent_state._replace(buffer=dataset), 1)
    return OfflineState(state._replace(buffer=None), offline.update_index + 1, None), metrics


def _update_fitted(
    agent: DENFAC, key: Array, offline: OfflineState, dataset: Buffer
) -> tuple[OfflineState, Diagnostics]:
    """One optimiser step of each network, on targets that are frozen for a whole iteration.

    No new data corrects the critic, so its errors accumulate over the iterations. Each step
    therefore has its own minibatch, and the iterations lengthen, which keeps their number low.
    """
    (state, index, iteration), (sample_key, reset_key) = offline, jax.random.split(key)
    assert iteration is not None

    def start_iteration(pair: tuple[DENFACState, Iteration]) -> tuple[DENFACState, Iteration]:
        state, min_length = pair[0], pair[1].min_length
        end_index = index + jnp.maximum(min_length, index // ITERATION_GROWTH_DIVISOR)
        iteration = Iteration(state.actor.weights, state.critic.weights, end_index, min_length)
        return agent.reset_networks(reset_key, state, dataset.example), iteration

    state, iteration = apply_if(index == iteration.end_index, start_iteration, (state, iteration))
    frozen = state._replace(
        actor=state.actor._replace(weights=iteration.actor),
        critic=state.critic._replace(weights=iteration.critic),
    )
    size = agent.batch_size or dataset.capacity
    source = state._replace(buffer=dataset)
    records = (
        agent.sample_records(sample_key, source, size)
        if agent.batch_size
        else agent.read_records(source, jnp.arange(size, dtype=jnp.int32))
    )
    models, metrics = agent.replace(critic_steps=1, actor_steps=1).fit_networks(
        state, frozen, records, make_uniform_weights(size)
    )
    offline = OfflineState(state._replace(**models), index + 1, iteration)
    return offline, agent.convert_to_task_units(state, metrics)
