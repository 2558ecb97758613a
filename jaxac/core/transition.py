"""What an agent learns from."""

from typing import NamedTuple

from jax import Array


class Transition(NamedTuple):
    """One step of experience."""

    obs: Array
    action: Array
    """As the agent chose it: in the agent's units, and not clipped."""
    reward: Array
    next_obs: Array
    """The true next observation, even where a reset follows."""
    terminated: Array
    """The next state is absorbing, so it has no value. Ends the episode."""
    truncated: Array
    """The time limit cut the episode short; the next state keeps its value."""
