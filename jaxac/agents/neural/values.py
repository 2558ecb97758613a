"""Values from a critic of states, V(s). An agent takes these functions as methods."""

from jax import Array

from jaxac.agents.neural.base import NeuralAgent, NeuralState


def compute_v(self: NeuralAgent, state: NeuralState, obs: Array) -> Array:
    """Returns V in the critic's units, for one observation or a batch."""
    return self.critic.network(state.critic.weights, self.make_inputs(state, obs))[..., 0]


def compute_value_from_v(self: NeuralAgent, state: NeuralState, obs: Array) -> Array:
    """Returns V in the task's units of reward."""
    return compute_v(self, state, obs) / self.get_reward_scale(state)
