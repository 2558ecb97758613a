"""The 32 rows of Tables 1 and 2 of Zhang et al. (2016), whose values are in published.csv."""

from pathlib import Path
from typing import Any

import pandas as pd
import xarray as xr

import jaxac
from jaxac import agents, envs

TASKS = {"mountain-car": envs.MountainCar(), "puddle-world": envs.PuddleWorld()}
EPISODES = (30, 100)
PUBLISHED = pd.read_csv(Path(__file__).with_name("published.csv"), index_col=["env", "algorithm"])


def make_agent(task: str, algorithm: str) -> jaxac.Agent:
    """Returns a row's agent. In a name such as SEGAC-D-N, the last letter is the gradient."""
    family, _, gradient = algorithm.split("-")
    names = ["average_reward_lr", "critic_lr", "actor_lr", "forgetting", "discount"]
    options = PUBLISHED.loc[(task, algorithm), names].dropna().to_dict()
    return getattr(agents, family)(gradient={"R": "regular", "N": "natural"}[gradient], **options)


def run_rows(task: str, algorithms: list[str] | None = None, **options: Any) -> xr.Dataset:
    """Sweeps some of a task's rows, or all 16, for the paper's 100 episodes."""
    names = algorithms or PUBLISHED.xs(task).index
    named_agents = {name: make_agent(task, name) for name in names}
    return jaxac.sweep(named_agents, TASKS[task], episodes=max(EPISODES), **options)
