"""The tasks, the agents and their candidate settings."""

import itertools
from dataclasses import dataclass
from typing import Any

import jaxac
from experiments import pinned
from jaxac import agents, envs

Setting = dict[str, Any]


@dataclass(frozen=True)
class Task:
    env: jaxac.Env
    variants: tuple[Setting, Setting]
    """The published training task and an easier variant, each with a discount and reward scale."""
    published_agent: agents.PublishedDENFAC


TASKS = {
    "acrobot": Task(
        envs.Acrobot(),
        (
            {"reward": "published", "discount": 0.9, "reward_scale": 10},
            {"reward": "height", "discount": 0.9, "reward_scale": 1},
        ),
        agents.PublishedDENFAC(actor_hidden=(5,), discount=0.9),
    ),
    "cart-pole": Task(
        envs.CartPole(),
        (
            {"random_start": False, "failure_reward": None, "discount": 0.99, "reward_scale": 0.1},
            {"random_start": True, "failure_reward": -100, "discount": 0.99, "reward_scale": 0.1},
        ),
        agents.PublishedDENFAC(),
    ),
}
SOLVED_RETURNS = {"pendulum": -200, "acrobot": 1, "cart-pole": -100}
"""The mean return over 50 starts that counts as solving each task."""
AGENTS = {
    "DENFAC": pinned.DENFAC,
    "FAC": pinned.FAC,
    "DDPG": pinned.DDPG,
    "NFAC+": pinned.NFAC_PLUS,
    "CACLA+": pinned.CACLA_PLUS,
}
ABLATIONS = {
    "no weight": {"importance_weight": "none"},
    "reset critic": {"reset_critic": True},
    "reset actor": {"reset_actor": True},
    "inverting gradients": {"action_bounds": "invert"},
    "unbounded actor": {"action_bounds": "none"},
    "no layer norm": {"normalization": "none"},
    "batch norm": {"normalization": "batch"},
}


def make_candidates(task: Task, agent: Any) -> list[Setting]:
    """Returns eight settings: 2 task variants × 2 noise scales × 2 learning or update rates."""
    if isinstance(agent, agents.DDPG):
        rate_settings = [{"updates_per_step": 1}, {"updates_per_step": 8}]  # The authors use both.
    else:
        rate_factor = 0.3 if isinstance(agent, agents.DENFAC) else 5
        rates = {"actor_lr": agent.actor_lr, "critic_lr": agent.critic_lr}
        rate_settings = [
            {name: factor * rate for name, rate in rates.items()} for factor in (1, rate_factor)
        ]
    noise_settings = [{"std": 0.3}, {"std": 1}]
    return [
        a | b | c for a, b, c in itertools.product(task.variants, noise_settings, rate_settings)
    ]
