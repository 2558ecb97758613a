"""Scores the linear agents' defaults on four tasks, with seeds that tuning did not use."""

from typing import Any

import click
import numpy as np
import pandas as pd

import jaxac
from experiments.script import print_table
from jaxac import agents, envs

NAMES = "SEGAC", "STAC", "RAC", "INAC", "RLSEGAC", "RLSTAC"
TASKS = {
    "one actuator": envs.LinearQuadratic(actuators=1),
    "six actuators": envs.LinearQuadratic(actuators=6),
    "pendulum": envs.Pendulum(),
    "mountain-car": envs.MountainCar(),
    "puddle-world": envs.PuddleWorld(),
}


def score_agent(name: str, task: str) -> str:
    """Returns the median and the range, over seeds, of the final return or episode length."""
    is_least_squares, is_episodic = name.startswith("RLS"), task in ("mountain-car", "puddle-world")
    seed_count = (1 if task == "pendulum" else 3) if is_least_squares else 10
    steps = 20_000 if is_least_squares else 100_000
    budget: dict[str, Any] = {"steps": steps, "eval_every": steps, "eval_episodes": 50}
    if is_episodic:
        budget = {"episodes": 100 if is_least_squares else 200}
    agent, seeds = getattr(agents, name)(), range(100, 100 + seed_count)
    results = jaxac.sweep(agent, TASKS[task], seeds=seeds, progress=False, **budget)
    values = results["episode_length"][:, -10:] if is_episodic else results["eval_return"]
    scores = values.values.mean(1)
    return "{:.1f} ({:.1f} to {:.1f})".format(*np.quantile(scores, [0.5, 0, 1]))


@click.command(help=__doc__)
def main() -> None:
    table = {task: [score_agent(name, task) for name in NAMES] for task in TASKS}
    print_table("median (range)", pd.DataFrame(table, NAMES))


if __name__ == "__main__":
    main()
