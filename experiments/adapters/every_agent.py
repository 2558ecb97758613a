"""Trains every agent through every adapter, past its first fit."""

import click
import numpy as np

import jaxac
from jaxac import agents, envs, features

TASKS = "gymnasium:Pendulum-v1", "gymnax:Pendulum-v1", "playground:PendulumSwingup"


def make_agent(name: str) -> jaxac.Agent:
    """Returns the default agent, but with features for unbounded observations, and a small XQC."""
    agent = getattr(agents, name)()
    if "features" in agent.field_specs:
        return agent.replace(features=features.RandomFourier(size=64), discount=0.9)
    return (
        agent.replace(hidden=(32,), actor_hidden=(32,), warmup_steps=500)
        if name == "XQC"
        else agent
    )


@click.command(help=__doc__)
@click.argument("tasks", nargs=-1)
def main(tasks: tuple[str, ...]) -> None:
    for task in tasks or TASKS:
        named_agents = {name: make_agent(name) for name in agents.__all__}
        results = jaxac.sweep(named_agents, envs.make(task, max_steps=100), seeds=1, episodes=7)
        assert np.isfinite(results["episode_return"]).all() and not results["diverged"].any()
        print(f"{len(named_agents)} agents train on {task}")


if __name__ == "__main__":
    main()
