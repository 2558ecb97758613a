"""The result of `best` selects the winning runs, and gives the winning agent and environment."""

import functools
import pickle

import numpy as np
import optax
import pytest
import xarray as xr

from jaxac import agents, analysis, envs, features, networks, policies
from jaxac.sweeps.planning.grid import expand_grid

ENV = envs.CartPole()
NAMED_AGENTS = {"greedy": agents.SEGAC(), "slow": agents.SEGAC(actor_lr=0), "td3": agents.TD3()}


class CustomPolicy(policies.Gaussian):
    name: str = "1"
    limit: float = np.inf


def iterate_winners(agent, grid):
    """Yields `best`, and the setup that a sweep trains, with each cell in turn as the winner."""
    plan = expand_grid(agent, ENV, None, grid)
    for index, setup in enumerate(plan.setups):
        score = np.eye(len(plan.setups))[index].reshape(*plan.sizes.values(), 1)
        variables = {"episode_return": ((*plan.sizes, "seed"), score), "diverged": False}
        results = xr.Dataset(variables, plan.coords, plan.attrs)
        setting = pickle.loads(pickle.dumps(analysis.best(results)))
        assert results.sel(setting)["episode_return"].item() == 1
        yield setting, setup


@pytest.mark.parametrize(
    "agent, grid",
    [
        (agents.CACLA(), {"std": [0.1, 0.3], "hidden": [(4,), (4, 4)]}),
        (agents.CACLA(), {"init_std": [None, 0.1], "standardize": [True, False]}),
        (agents.CACLA(), {"normalization": ["none", "layer"], "optimizer": [optax.sgd]}),
        (agents.TD3(), {"actor_network": [None, networks.MLP(hidden=(2,), activation="tanh")]}),
        (agents.SEGAC(), {"policy.std": [2, 3], "policy": [policies.Gaussian(), CustomPolicy()]}),
        (agents.SEGAC(), {"agent.discount": [0.5], "random_start": [True], "env.dt": [0.1, 0.2]}),
        (agents.SEGAC(), [{"epsilon": 0.5}, {"features": features.TileCoding()}, {"dt": 0.1}]),
        (NAMED_AGENTS, {"epsilon": [0.1, 0.2], "hidden": [(4,)]}),
        (NAMED_AGENTS, [{"actor_lr": 0.5}, {"std": 2}]),
    ],
)
def test_replace_with_best_gives_trained_agent_and_environment(agent, grid):
    for setting, setup in iterate_winners(agent, grid):
        base = agent[setting["agent"]] if "agent" in setting else agent
        assert (base.replace(**setting), ENV.replace(**setting)) == (setup.agent, setup.env)


def test_replace_rejects_agent_other_than_winner():
    setting, _ = next(iterate_winners(NAMED_AGENTS, {"epsilon": [0.1]}))
    for name in "slow", "td3":
        with pytest.raises(ValueError, match="for the agent named 'greedy'"):
            NAMED_AGENTS[name].replace(**setting)
    setting, _ = next(iterate_winners(agents.SEGAC(), {"epsilon": [0.1]}))
    with pytest.raises(TypeError, match="no option 'epsilon'"):
        agents.TD3().replace(**setting)


def test_user_function_must_be_passed_explicitly():
    agent, grid = agents.TD3(), {"optimizer": [lambda learning_rate: optax.sgd(learning_rate)]}
    setting, setup = next(iterate_winners(agent, grid))
    with pytest.raises(ValueError, match=r"optimizer=.* cannot be rebuilt"):
        agent.replace(**setting)
    assert agent.replace(**setting | {"optimizer": grid["optimizer"][0]}) == setup.agent


def test_partial_of_library_function_is_rebuilt():
    agent, grid = agents.TD3(), {"optimizer": [functools.partial(optax.adam, b1=0.5)]}
    optimizer = agent.replace(**next(iterate_winners(agent, grid))[0]).optimizer
    assert (optimizer.func, optimizer.keywords) == (optax.adam, {"b1": 0.5})
