"""Times a step of `presets.GENERAL` and of `agents.XQC` on HalfCheetah. Run it on one core."""

import click
import jax
import numpy as np
import pandas as pd

import jaxac
from experiments.benchmarks.timing import time_call
from experiments.script import print_table
from jaxac import agents, envs, presets

BUDGET = 100_000
WORKLOADS = {"GENERAL": (presets.GENERAL, 1500), "XQC": (agents.XQC(), 20)}
"""Each agent, and its steps in one round."""


def time_training(agent: jaxac.Agent, env: jaxac.Env, steps: int) -> float:
    return time_call(lambda: jaxac.train(jax.random.key(0), agent, env, steps=steps))


def time_step(agent: jaxac.Agent, env: jaxac.Env, steps: int) -> float:
    """Returns the seconds of a step that learns, as the difference between two budgets."""
    agent = agent.replace(warmup_steps=1)
    return (time_training(agent, env, 1 + steps) - time_training(agent, env, 1)) / steps


@click.command(help=__doc__)
@click.option("--rounds", default=5, show_default=True)
def main(rounds: int) -> None:
    env = envs.make("gymnasium:HalfCheetah-v5")
    # The rounds alternate between the agents, and the first one compiles.
    seconds = [
        [time_step(x, env, steps) for x, steps in WORKLOADS.values()] for _ in range(rounds + 1)
    ]
    step_seconds = np.median(seconds[1:], 0)
    learning_steps = [BUDGET - agent.warmup_steps for agent, _ in WORKLOADS.values()]
    minutes = step_seconds * learning_steps / 60
    table = {"step, ms": 1000 * step_seconds, f"{BUDGET:,} steps, min": minutes}
    print_table("One core", pd.DataFrame(table | {"ratio": minutes / minutes[0]}, list(WORKLOADS)))


if __name__ == "__main__":
    main()
