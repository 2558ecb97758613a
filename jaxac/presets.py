"""Tuned agents: one for any task (docs/general.md), and four for one each (docs/findings.md)."""

from jaxac.agents import DENFAC, RLSEGAC, SAC, SEGAC
from jaxac.features import RBF
from jaxac.policies import EpsilonGreedyGaussian, TruncatedGaussian

__all__ = ["CART_POLE", "GENERAL", "MOUNTAIN_CAR", "PENDULUM", "PUDDLE_WORLD"]

GENERAL = SAC(
    hidden=(128, 128),
    actor_hidden=(64, 64),
    normalization="joint_batch",
    unit_weights=True,
    atom_count=51,
    n_step=3,
    discount=0.99,
    actor_lr=0.003,
    critic_lr=0.003,
    temperature_lr=0.002,
    lr_decay_updates=50_000,
    final_lr_factor=0.3,
    target_rate=0.03,
    policy_delay=2,
    actor_average_rate=0.005,
    temperature=0.01,
    warmup_steps=250,
    random_steps=2000,
    sparse_random_steps=5000,
    max_noise_repeat=64,
    recency_exponent=2,
)
MOUNTAIN_CAR = RLSEGAC(
    actor_lr=0.00062,
    discount=0.997,
    trace_decay=0.5,
    forgetting=1,
    gradient="natural",
    p0=31,
    policy=EpsilonGreedyGaussian(epsilon=0.3, std=5),
    features=RBF(per_dimension=8, width=1.5),
)
PUDDLE_WORLD = SEGAC(
    actor_lr=0.015,
    critic_lr=0.08,
    discount=0.997,
    trace_decay=0.8,
    policy=EpsilonGreedyGaussian(std=2.1),
    features=RBF(per_dimension=4, width=0.77),
)
PENDULUM = DENFAC(
    actor_lr=0.0016,
    critic_lr=0.0024,
    discount=0.95,
    reward_scale=1,
    policy=TruncatedGaussian(std=0.63),
    warmup_steps=20,
    observation_prior=True,
    max_fit_interval=None,
    fit_every=10,
    iterations=20,
    saturation_cost=0.042,
)
CART_POLE = DENFAC(  # For envs.CartPole(random_start=True, failure_reward=-100).
    actor_lr=0.0015,
    critic_lr=0.009,
    discount=0.99,
    reward_scale=0.1,
    policy=TruncatedGaussian(std=0.5),
    observation_prior=True,
    max_fit_interval=None,
    iterations=25,
    saturation_cost=0.035,
)
