"""`select` with named agents and tasks."""

import pickle

import numpy as np
import pytest
import xarray as xr

import jaxac
from jaxac import agents, analysis, envs
from jaxac.sweeps.selection.searches import make_searches
from tests.sweeps.helpers import AGENT, ENV, run_sweep
from tests.sweeps.selection.helpers import Aim, Ramp, WideRamp, select

AGENTS = {"narrow": Ramp(), "../wide": WideRamp()}
TASKS = {"a": Aim(target=0.25), "b": Aim(target=0.25), "loud": Aim(target=0.75, scale=1000)}
GRID = {"start": [0.25, 0.75]}


def test_one_setting_serves_all_tasks_by_normalized_score():
    """The raw mean would follow the task with the largest rewards."""
    selection = select(Ramp(), TASKS, GRID, episodes=1)
    setting, results, stages = selection
    assert setting == {"start": 0.25} and selection.agent == Ramp(start=0.25)
    assert results["episode_return"].dims == ("env", "seed", "episode")
    assert stages[0]["episode_return"].mean(["env", "seed", "episode"]).idxmax() == 0.75
    assert pickle.loads(pickle.dumps(selection)).agent == selection.agent

    reference_scores = {"a": (-100, 0), "b": (-100, 0), "loud": (-1000, 0)}
    selection = select(Ramp(), TASKS, GRID, episodes=1, reference_scores=reference_scores)
    assert selection.setting == {"start": 0.75}


def test_each_agent_and_task_gets_its_own_setting(tmp_path):
    tasks = {name: TASKS[name] for name in ("loud", "a")}
    grid = {"start": [0.25, 0.375], "gain": [2, 0.5]}
    options = {"episodes": 2, "per_task": True, "keep_states": True, "out": tmp_path / "out"}
    selection = select(AGENTS, tasks, grid, **options | {"stages": [(1, 1)]})
    assert selection.setting == {
        "narrow": {"loud": {"start": 0.375}, "a": {"start": 0.25}},
        "../wide": {"loud": {"start": 0.375, "gain": 2}, "a": {"start": 0.375, "gain": 0.5}},
    }
    results = selection.results
    assert results["episode_return"].dims == ("agent", "env", "seed", "episode")
    assert analysis.scores(results).sel(seed=1).values.tolist() == [[-375, 0], [0, -0.0625]]
    assert results["count"].isnull().all(["env", "seed", "episode"]).values.tolist() == [1, 0]
    assert results.attrs["agents.../wide.start"] == 0.375
    assert "agents.../wide.gain" not in results.attrs
    for name, agent in AGENTS.items():
        trained = jaxac.Trained.from_sweep(results.sel(agent=name, env="a", seed=0), like=agent)
        assert trained.agent == selection.agent[name]["a"]
        assert trained.agent == agent.replace(**selection.setting[name]["a"])
        assert (trained.state == 2).all()
    assert [path.name for path in tmp_path.iterdir()] == ["out"]
    xr.testing.assert_identical(jaxac.load(tmp_path / "out" / "winners"), results)


def test_agents_have_their_own_grids_and_the_same_seeds():
    named_agents = {"start": Ramp(), "slope": Ramp(), "fixed": Ramp(start=0.5)}
    grids = {"slope": [{"slope": 0.25}, {"slope": 0}], "start": GRID, "fixed": None}
    selection = select(named_agents, TASKS["a"], grids, episodes=2)
    assert selection.setting == {"start": {"start": 0.25}, "slope": {"slope": 0.25}, "fixed": {}}
    seeds = {k: [x["seed"].item() for x in stages] for k, stages in selection.stages.items()}
    assert seeds == {"start": [2**31, 2**31 + 1], "slope": [2**31, 2**31 + 1], "fixed": []}
    expected = run_sweep(selection.agent, TASKS["a"], seeds=2, episodes=2)
    xr.testing.assert_identical(selection.results, expected)


def test_shared_list_has_no_duplicates_for_an_agent_that_lacks_a_key():
    grid = [{"start": 1, "gain": 2}, {"gain": 3, "start": 1}, {"start": 0, "gain": 2}]
    narrow, wide = make_searches(AGENTS, Aim(), None, iter(grid), False)
    assert narrow.grid == [{"start": 1}, {"start": 0}] and wide.grid == grid
    assert make_searches(AGENTS, Aim(), None, {"gain": [1]}, False)[0].grid is None


def test_values_of_the_grid_key_env_compete():
    assert select(Ramp(), Aim(), {"env": [TASKS["a"], Aim()]}, episodes=1).setting == {"env": Aim()}


def test_saved_selection_trains_only_a_new_agent(tmp_path, step_counter):
    options = {"episodes": 1, "out": tmp_path}
    select({"first": Ramp()}, TASKS, GRID, **options)
    step_count = step_counter.count
    selection = select({"first": Ramp(), "second": Ramp(slope=1)}, TASKS, GRID, **options)
    assert step_counter.count == 2 * step_count and selection.results.sizes["agent"] == 2
    with pytest.raises(FileExistsError, match=r"agents\.first\.slope is 0\.0 there"):
        select({"first": Ramp(slope=1)}, TASKS, GRID, **options)


@pytest.mark.parametrize(
    "change, message",
    [
        ({"grid": {"narrow": GRID}}, r"requires the keys \['narrow', '../wide'\]"),
        ({"grid": {"narow": GRID, "wide": GRID}}, "requires the keys"),
        ({"grid": {"narrow": {"gain": [1]}, "../wide": None}}, "'gain' is not an option of Ramp"),
        ({"grid": {"narrow": GRID, "../wide": {"gain": ["x"]}}}, "gain must be a number"),
        ({"grid": dict.fromkeys(AGENTS)}, "non-empty grid"),
        ({"grid": []}, "non-empty grid"),
        ({"grid": {"strat": [1]}}, "did you mean 'start'"),
        ({"env": Aim(), "per_task": True}, "requires a dict for env"),
        ({"metric": "total_steps"}, "no known direction"),
        ({"agent": {"a": WideRamp(), "b": Ramp()}, "metric": "count", "minimize": True}, "count"),
        ({"reference_scores": {"a": (0, 1)}}, "no key for the task 'b'"),
        ({"eval_env": {"a": Aim()}, "eval_every": 1}, "the same keys"),
        ({"keep_states": "yes"}, "keep_states must be"),
        ({"budget": [1]}, "did you mean 'budgets'"),
        ({"where": {"start": 0.25}}, "does not support where"),
    ],
)
def test_invalid_arguments_are_rejected_before_training(change, message, tmp_path):
    arguments = {"agent": AGENTS, "env": TASKS, "grid": GRID} | change
    with pytest.raises((TypeError, ValueError), match=message):
        select(**arguments, episodes=2, out=tmp_path)
    assert not any(tmp_path.iterdir())


@pytest.mark.slow
def test_winners_on_tasks_of_different_sizes_share_one_step_axis():
    named_agents = {"greedy": AGENT, "plain": agents.STAC()}
    tasks = {"puddle": ENV, "car": envs.MountainCar(max_steps=90)}
    grid = {"actor_lr": [0.001, 0.01], "puddle_cost": [2]}
    selection = select(named_agents, tasks, grid, steps=1000, per_task=True, keep_states=True)
    assert selection.results["episode_return"].notnull().all()
    run = selection.results.sel(agent="plain", env="car", seed=1)
    options = {"seeds": [1], "steps": 1000, "window_size": run["step"][0].item()}
    expected = run_sweep(selection.agent["plain"]["car"], tasks["car"], **options)
    np.testing.assert_array_equal(run["episode_return"], expected["episode_return"][0])
    assert jaxac.Trained.from_sweep(run).act(np.zeros(2)).shape == (1,)
    assert len(analysis.aggregate_scores(selection.results)) >= 2
