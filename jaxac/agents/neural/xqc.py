"""XQC, with the settings of github.com/danielpalenicek/xqc."""

import math

import jax.numpy as jnp
from jax import Array

from jaxac.agents.neural.sac import SAC, SquashedGaussian


class XQC(SAC):
    """SAC with batch normalisation, unit-length weights and a categorical critic, as published."""

    hidden = (512,) * 4
    actor_hidden = (256,) * 4
    normalization = "joint_batch"
    unit_weights = True
    atom_count = 101
    reward_normalization = "return_std"
    standardize = False
    discount = None
    policy = SquashedGaussian(min_std=math.exp(-10), max_std=math.exp(2))
    temperature = 0.01
    entropy_per_dimension = -0.5
    actor_lr = 3e-4
    critic_lr = 3e-4
    temperature_lr = 3e-4
    lr_decay_updates = 2e6
    target_rate = 0.005
    batch_size = 256
    updates_per_step = 2
    policy_delay = 3
    warmup_steps = 5000
    buffer_size = 1_000_000

    def compute_temperature_loss(
        self, log_temperature: Array, entropy: Array, action_size: int
    ) -> Array:
        """α, in place of log α, times the entropy's excess over its target."""
        return super().compute_temperature_loss(jnp.exp(log_temperature), entropy, action_size)
