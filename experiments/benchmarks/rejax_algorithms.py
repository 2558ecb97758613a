"""rejax's TD3 and SAC on gymnax's Pendulum, with jaxac's settings and two patches for fairness."""

from typing import Any

import jax
import jax.numpy as jnp
import rejax
from rejax.algos.algorithm import register_init
from rejax.buffers import ReplayBuffer


class UniformReplayBuffer(ReplayBuffer):
    """Samples with replacement, as jaxac does. rejax's own sampler takes O(capacity) time."""

    def sample(self, num: int, rng: jax.Array) -> Any:
        indices = jax.random.randint(rng, (num,), 0, self.num_entries)
        return jax.tree.map(lambda column: column[indices], self.data)


def create_algorithm(
    name: str, *, steps: int, batch_size: int, buffer_size: int, warmup_steps: int
) -> Any:
    """Returns an algorithm that trains for `steps` steps, and then evaluates 128 episodes."""

    class PatchedAlgorithm(getattr(rejax, name)):
        @register_init
        def initialize_replay_buffer(self, rng: jax.Array) -> dict[str, ReplayBuffer]:
            spaces = self.obs_space, self.action_space
            return {"replay_buffer": UniformReplayBuffer.empty(self.buffer_size, *spaces)}

        def collect_transitions(self, *args: Any, **keywords: Any) -> tuple:
            """Clears `done`: rejax treats the time limit as terminal, and often fails to learn."""
            state, batch = super().collect_transitions(*args, **keywords)
            return state, batch._replace(done=jnp.zeros_like(batch.done))

    relu = {"activation": "relu"}
    td3_options = {"actor_kwargs": relu, "critic_kwargs": dict(relu), "exploration_noise": 0.4}
    return PatchedAlgorithm.create(
        env="Pendulum-v1",
        total_timesteps=steps,
        eval_freq=steps,
        skip_initial_evaluation=True,
        batch_size=batch_size,
        buffer_size=buffer_size,
        fill_buffer=warmup_steps,
        learning_rate=1e-3,
        **{"TD3": {"polyak": 0.98, **td3_options}, "SAC": {"polyak": 0.99}}[name],
    )
