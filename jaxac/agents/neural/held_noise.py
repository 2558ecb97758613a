"""Exploration noise that is held for a random number of steps."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxac.backend.batching import select_tree


class HeldNoise(NamedTuple):
    noise: Any
    remaining_steps: Array
    """The steps that have yet to use `noise`. At 0, a step uses the noise that it is given."""
    next_obs: Array
    """The observation at which the episode continues."""

    def restrict_to(self, obs: Array) -> "HeldNoise":
        """Ends the hold, unless the episode continues at `obs`."""
        return self._replace(remaining_steps=self.remaining_steps * (obs == self.next_obs).all())

    def select_noise(self, fresh: Any) -> Any:
        return select_tree(self.remaining_steps > 0, self.noise, fresh)

    def advance(self, new: "HeldNoise", ends_episode: Array) -> "HeldNoise":
        """Returns the state for the next step, which is `new` if this hold is over."""
        held = HeldNoise(self.noise, self.remaining_steps - 1, new.next_obs)
        return select_tree((held.remaining_steps > 0) & ~ends_episode, held, new)


def draw_duration(key: Array, max_duration: int, exponent: Any) -> Array:
    """Returns k in [1, `max_duration`], with a probability proportional to k^-`exponent`."""
    durations = jnp.arange(1, max_duration + 1, dtype=jnp.int32)
    return jax.random.choice(key, durations, p=durations.astype(float) ** -exponent)
