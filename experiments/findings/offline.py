"""Trains agents offline on 20,000 Pendulum transitions of uniformly random actions.

NAMES selects some of the agents, in place of all.
"""

import click
import jax
import numpy as np
import pandas as pd

import jaxac
from experiments.script import print_table
from jaxac import agents, envs, presets

ENV, EPISODE_COUNT, TARGET_RETURN = envs.Pendulum(), 100, -250
EVAL_EVERY, REPORTED_UPDATE_COUNTS = 1000, (2000, 5000, 10_000, 20_000, 50_000)
AGENTS = {
    "DENFAC": agents.DENFAC(),
    "TD3": agents.TD3(),
    "SAC": agents.SAC(),
    "DDPG": agents.DDPG(),
    "FAC": agents.FAC(),
    "presets.PENDULUM": presets.PENDULUM,
    "TD3+BC": agents.TD3(cloning_weight=0.4),
}


@jax.jit
@jax.vmap
def run_random_episodes(key: jax.Array) -> jaxac.Trajectory:
    return jaxac.rollout(key, lambda key, obs: jax.random.uniform(key, (1,), minval=-1), ENV)


def compute_returns(agent: jaxac.Agent, seed: int, update_count: int) -> np.ndarray:
    """Returns the evaluation curve of one run. Each seed has its own dataset."""
    data_key, train_key = jax.random.split(jax.random.key(seed))
    transitions = run_random_episodes(jax.random.split(data_key, EPISODE_COUNT)).to_transitions(ENV)
    options = {"update_count": update_count, "eval_every": EVAL_EVERY, "eval_episodes": 50}
    _, metrics = jaxac.train_offline(train_key, agent, ENV, transitions, **options)  # type: ignore[arg-type]
    return np.asarray(metrics["eval_return"])


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice(list(AGENTS)))
@click.option("--seeds", default=10, show_default=True)
@click.option("--update-count", default=50_000, show_default=True)
def main(names: tuple[str, ...], seeds: int, update_count: int) -> None:
    for name in names or AGENTS:
        curves = [compute_returns(AGENTS[name], seed, update_count) for seed in range(seeds)]
        returns = pd.DataFrame(curves).rename(columns=lambda i: (i + 1) * EVAL_EVERY)
        returns = returns.filter(REPORTED_UPDATE_COUNTS)
        summary = {"seeds at target": (returns >= TARGET_RETURN).sum()}
        summary |= {"median": returns.median(skipna=False), "worst": returns.min(skipna=False)}
        print_table(f"{name}, by update count", pd.DataFrame(summary).T)


if __name__ == "__main__":
    main()
