import chex
import numpy as np
import pytest
import xarray as xr

import jaxac
from jaxac import agents, analysis, envs
from jaxac.sweeps.planning.grid import expand_grid
from tests.analysis.helpers import flag_run, make_results


@pytest.fixture
def results():
    """Agent b has the better mean on x and y. Agent a has the single best run on every task."""
    scores = [[[9, 1, 2], [900, 100, 200], [7, 8, 9]], [[5, 7, 6], [700, 500, 600], [4, 5, 6]]]
    return make_results(scores, agent=["a", "b"], env=["x", "y", "z"])


def test_best_run_belongs_to_best_setting(results):
    assert analysis.find_best_run(results.sel(env="x")) == {"agent": "b", "seed": 1}
    assert analysis.find_best_run(results.sel(env="x"), minimize=True) == {"agent": "a", "seed": 1}
    results["eval_return"].loc["a", "z", :, 300] = [3, 4.5, 9]
    assert analysis.find_best_run(results, task="z") == {"agent": "b", "env": "z", "seed": 2}
    assert analysis.find_best_run(results.sel(env="z"), task="z") == {"agent": "a", "seed": 2}


def test_best_run_has_score(results):
    results = flag_run(results, "diverged", seed=1)
    assert analysis.find_best_run(results.sel(env="x", agent="b")) == {"seed": 2}
    with pytest.raises(ValueError, match="no run with a score on task='x'"):
        analysis.find_best_run(flag_run(results, "diverged", env="x"), task="x")


def test_best_run_requires_known_task(results):
    with pytest.raises(ValueError, match=r"task= must name one of \['x', 'y', 'z'\]"):
        analysis.find_best_run(results)
    with pytest.raises(ValueError, match=r"task='X' .* did you mean 'x'"):
        analysis.find_best_run(results, task="X")


def test_worst_run_is_diverged_or_furthest_below_its_task(results):
    results["eval_return"].loc["b", "z", 2] = -20
    assert analysis.find_worst_run(results) == {"agent": "b", "env": "z", "seed": 2}
    results = flag_run(results, "missing", agent="b", env="z")
    assert analysis.find_worst_run(results)["agent"] == "a"
    results = flag_run(results, "unscored", agent="b", env="x", seed=1)
    assert analysis.find_worst_run(results) == {"agent": "b", "env": "x", "seed": 1}
    results = flag_run(results, "diverged", agent="a", env="y")
    results["total_steps"] = ("seed", [120, 250, 180])
    assert analysis.find_worst_run(results) == {"agent": "a", "env": "y", "seed": 1}
    with pytest.raises(ValueError, match="no finished run"):
        analysis.find_worst_run(flag_run(results, "missing"))


def make_planned_results(agent, env, grid):
    """The last cell has the highest score."""
    plan = expand_grid(agent, env, None, grid)
    scores = np.arange(len(plan.setups)).reshape(*plan.sizes.values(), 1)
    variables = {"episode_return": ((*plan.sizes, "seed"), scores), "diverged": False}
    return xr.Dataset(variables, plan.coords, plan.attrs)


def test_best_agent_includes_values_fixed_by_selection():
    named_agents = {"linear": agents.SEGAC(), "td3": agents.TD3()}
    grid = {"actor_lr": [0.1, 0.2], "hidden": [(4,), (8,)], "dt": [0.1]}
    results = make_planned_results(named_agents, envs.CartPole(), grid)
    assert analysis.make_best_agent(results, named_agents) == agents.TD3(actor_lr=0.2, hidden=(8,))
    selection = results.sel(agent="linear", actor_lr=0.1)
    assert analysis.make_best_agent(selection, named_agents) == agents.SEGAC(actor_lr=0.1)
    with pytest.raises(ValueError, match="for the agent named 'td3'"):
        analysis.make_best_agent(results, agents.SEGAC())
    with pytest.raises(ValueError, match="no key for the best agent, 'td3'"):
        analysis.make_best_agent(results, {"linear": agents.SEGAC()})


def test_setting_across_tasks_rebuilds_agent_and_each_environment():
    tasks = {"pole": envs.CartPole(), "acrobot": envs.Acrobot()}
    results = make_planned_results(agents.SEGAC(), tasks, [{"dt": 0.5}, {"epsilon": 0.25}])
    assert analysis.make_best_agent(results, agents.SEGAC()) == agents.SEGAC().replace(epsilon=0.25)
    setting = analysis.best(results)
    assert all(env.replace(**setting) == env for env in tasks.values())


def test_load_best_agent_without_states_names_remedy(results):
    with pytest.raises(ValueError, match=r"keep_states=True.*make_best_agent"):
        analysis.load_best_agent(results)


@pytest.mark.slow
def test_load_best_agent_returns_trained_winner():
    named_agents = {
        "frozen": agents.SEGAC(actor_lr=0),
        "learning": agents.SEGAC.make_undiscounted(),
    }
    tasks = {"puddle": envs.PuddleWorld(), "car": envs.MountainCar()}
    results = jaxac.sweep(named_agents, tasks, seeds=3, episodes=50, keep_states=True)
    trained = analysis.load_best_agent(results, task="car", like=named_agents, env=tasks["car"])
    runs = results.sel(agent="learning", env="car")
    seed = runs["episode_return"].sel(episode=50).idxmax("seed").item()
    chex.assert_trees_all_equal(trained.state, jaxac.Trained.from_sweep(runs.sel(seed=seed)).state)
    assert (trained.agent, trained.env) == (named_agents["learning"], tasks["car"])
