"""Transitions as a replay buffer stores them, and whether it holds enough to learn from."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxac.core import Env, Transition
from jaxac.replay import Buffer

REFILL_STEPS = 5000


class LoggedTransition(NamedTuple):
    """A `Transition`, and the log-density of its action under the policy that chose it."""

    obs: Array
    action: Array
    reward: Array
    next_obs: Array
    terminated: Array
    truncated: Array
    log_prob: ArrayLike


class Record(NamedTuple):
    """One transition, or a batch of them. Every field is floating-point."""

    obs: Array
    action: Array
    reward: Array
    next_obs: Array
    terminated: Array
    log_prob: Array | None = None
    """The log-density of the action under the behaviour policy."""

    @classmethod
    def from_transition(cls, step: Transition) -> "Record":
        fields = step.obs, step.action, step.reward, step.next_obs, step.terminated
        return cls(*(jnp.asarray(x, float) for x in fields))

    @classmethod
    def make_zeros(cls, env: Env) -> "Record":
        obs, zero = jnp.zeros(env.observation_space.size), jnp.zeros(())
        return cls(obs, jnp.zeros(env.action_space.size), zero, obs, zero)


def is_refilled(buffer: Buffer, steps: Array, refill_steps: int) -> Array:
    """Returns whether `buffer` has replaced the records that it lost, up to `refill_steps`.

    Saving an agent discards its buffer but keeps `steps`, so their difference is the number lost.
    A buffer that was never emptied has lost none, or is full.
    """
    return buffer.size >= jnp.clip(steps - buffer.size, 1, min(refill_steps, buffer.capacity))
