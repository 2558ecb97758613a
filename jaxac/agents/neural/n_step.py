"""Returns over several steps, from consecutive records of a replay buffer."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxac.agents.neural.records import Record
from jaxac.replay import Buffer


def read_n_step_records(buffer: Buffer, ages: Array, step_count: int, discount: Any) -> Record:
    """Returns the records at `ages`, each merged with up to `step_count` - 1 of its successors.

    A record of k steps has the reward Σ γⁱ rᵢ and the last step's `next_obs`. Its `terminated` is
    1 - γᵏ⁻¹ unless that step terminated, so γ (1 - terminated) still discounts the next value.

    A successor must start from the `next_obs` before it. A merge therefore stops at a time limit,
    at the newest record, and wherever a dataset is not in the order of its episodes.
    """
    merged = buffer.read_records(ages)
    is_open = merged.terminated == 0
    for index in range(1, step_count):
        record = buffer.read_records(jnp.maximum(ages - index, 0))
        is_open &= (ages >= index) & (record.obs == merged.next_obs).all(-1)
        weight = discount**index
        merged = merged._replace(
            reward=merged.reward + jnp.where(is_open, weight * record.reward, 0),
            next_obs=jnp.where(is_open[:, None], record.next_obs, merged.next_obs),
            terminated=jnp.where(is_open, 1 - weight * (1 - record.terminated), merged.terminated),
        )
        is_open &= record.terminated == 0
    return merged
