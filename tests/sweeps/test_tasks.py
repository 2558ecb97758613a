"""A dict of environments as an axis of a sweep."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr

import jaxac
from jaxac import agents, envs
from jaxac.core.env import NO_STEP_LIMIT
from jaxac.sweeps.planning.grid import expand_grid
from tests.probes import Constant, Recorder
from tests.sweeps.helpers import AGENT, ENV, run_sweep

CAR = envs.MountainCar(max_steps=90)
TASKS = {"puddle": ENV, "dm/car.v1": CAR}
COSTS = {"cheap": ENV.replace(puddle_cost=1), "cheap.x": ENV, "a/b": ENV.replace(puddle_cost=9)}
OPTIONS = {"seeds": 2, "episodes": 13}


def test_dimensions_and_attributes_name_each_agent_and_task():
    named_agents = {"greedy": AGENT, "plain": agents.STAC()}
    eval_envs = {"dm/car.v1": CAR.replace(max_steps=7), "puddle": None}
    plan = expand_grid(named_agents, TASKS, eval_envs, {"puddle_cost": [1, 3], "std": [0.5]})
    assert [*plan.sizes.items()] == [("agent", 2), ("env", 2), ("puddle_cost", 2), ("std", 1)]
    assert plan.coords["env"][1].tolist() == list(TASKS)
    expected_envs = [ENV.replace(puddle_cost=1), ENV.replace(puddle_cost=3), CAR, CAR]
    assert [setup.env for setup in plan.setups] == expected_envs * 2
    assert [type(setup.agent) for setup in plan.setups] == [agents.SEGAC] * 4 + [agents.STAC] * 4
    assert plan.attrs["envs.puddle"] == "PuddleWorld"
    assert plan.attrs["envs.dm/car.v1.max_steps"] == 90
    assert plan.attrs["eval_envs.dm/car.v1.max_steps"] == 7
    assert not {"env", "envs.puddle.puddle_cost", "eval_envs.puddle"} & plan.attrs.keys()


@pytest.mark.parametrize(
    "limits, grid, expected",
    [
        ((60, 90), None, 90),
        ((60, NO_STEP_LIMIT), None, NO_STEP_LIMIT),
        ((5000, NO_STEP_LIMIT), None, 5000),
        ((60, 90), {"max_steps": [500]}, 1),
    ],
)
def test_default_window_holds_the_longest_episode(limits, grid, expected):
    tasks = {str(limit): ENV.replace(max_steps=limit) for limit in limits}
    assert expand_grid(AGENT, tasks, None, grid).max_steps == expected


@pytest.mark.parametrize(
    "env, eval_env, grid, message",
    [
        ([ENV, CAR], None, None, "several environments as a dict"),
        ({}, None, None, "needs at least one"),
        ({1: ENV}, None, None, "a str for each name"),
        ({"a": "puddle"}, None, None, r"env\['a'\] must be of type Env"),
        (TASKS, {"puddle": ENV}, None, r"same keys; got \['puddle'\] for eval_env"),
        (ENV, {"puddle": ENV}, None, "one PuddleWorld for env"),
        ({"a": ENV}, {"a": 3}, None, r"eval_env\['a'\] must be"),
        (TASKS, None, {"env": [ENV]}, "cannot be a grid key when env is a dict"),
        (TASKS, None, [{"env": ENV}], "cannot be a grid key when env is a dict"),
        ({"a": CAR, "b": ENV, "c": CAR}, None, {"pudle_cost": [1]}, "mean 'puddle_cost'"),
    ],
)
def test_invalid_tasks_are_rejected(env, eval_env, grid, message):
    with pytest.raises((TypeError, ValueError), match=message):
        run_sweep(AGENT, env, grid, eval_env=eval_env, eval_every=1, **OPTIONS)


def test_env_is_a_grid_key_of_a_single_task():
    results = run_sweep(AGENT, ENV, {"env": [ENV, COSTS["cheap"]]}, **OPTIONS)
    expected = run_sweep(AGENT, COSTS["cheap"], **OPTIONS)
    xr.testing.assert_equal(results.isel(env=1, drop=True), expected)


@pytest.mark.parametrize("grid", [{"std": [0.5, 1]}, [{"std": 0.5}, {"critic_lr": 0.02}]])
def test_saved_sweep_grows_by_a_task_and_reads_a_subset(grid, tmp_path, step_counter):
    named_agents = {"slow": AGENT.replace(actor_lr=0.001, critic_lr=0.001), "fast": AGENT}

    def run_tasks(*names, **options):
        tasks = {name: COSTS[name] for name in names}
        return run_sweep(named_agents, tasks, grid, seeds=1, episodes=2, **options)

    run_tasks("cheap", "cheap.x", out=tmp_path)
    step_counter.count = 0
    grown = run_tasks("a/b", "cheap", out=tmp_path)
    assert step_counter.count == grown["total_steps"].sel(env="a/b").sum()
    subset = run_tasks("cheap.x", out=tmp_path)
    assert step_counter.count == grown["total_steps"].sel(env="a/b").sum()
    expected = run_tasks(*COSTS)
    xr.testing.assert_identical(jaxac.load(tmp_path), expected)
    xr.testing.assert_equal(subset, expected.sel(env=["cheap.x"]))


def test_saved_sweep_rejects_an_edited_task(tmp_path):
    run_saved = functools.partial(run_sweep, AGENT, out=tmp_path, **OPTIONS)
    run_saved(COSTS)
    with pytest.raises(FileExistsError, match=r"envs.a/b.puddle_cost is 9.0 there and 2.0 here"):
        run_saved({"a/b": ENV, "new": ENV})
    with pytest.raises(FileExistsError, match="the set of dimensions"):
        run_saved(ENV)


def test_saved_list_rejects_exchanged_values_of_an_omitted_key(tmp_path):
    options = {"grid": [{"puddle_cost": 5}, {"std": 2}], "out": tmp_path, **OPTIONS}
    run_sweep(AGENT, {"a": ENV, "b": COSTS["cheap"]}, **options)
    with pytest.raises(FileExistsError, match="puddle_cost in setting 1"):
        run_sweep(AGENT, {"b": ENV, "a": COSTS["cheap"]}, **options)


@pytest.mark.slow
def test_saved_sweep_compares_the_code_of_each_task(tmp_path):
    def make_task(reward):
        class Task(Constant):
            def step(self, key, t, action):
                return t, jnp.array([0.5]), jnp.float32(reward), False

        return Task(max_steps=1)

    run_saved = functools.partial(run_sweep, Recorder(capacity=1), episodes=1, out=tmp_path)
    run_saved({"a": make_task(1)}, seeds=1)
    run_saved({"b": make_task(2)}, seeds=1)
    results = run_saved({"a": make_task(1), "b": make_task(2)}, seeds=1)
    assert results["episode_return"].values.ravel().tolist() == [1, 2]
    with pytest.raises(FileExistsError, match="a constant of Task has changed"):
        run_saved({"a": make_task(2)}, seeds=[5])


@pytest.mark.slow
def test_each_run_equals_that_of_its_task_alone(tmp_path, capsys):
    """The tasks differ in their spaces, their `max_steps` and where they are simulated."""
    tasks = {**TASKS, "host": envs.make("gymnasium:Pendulum-v1").replace(max_steps=20)}
    eval_envs = {"puddle": COSTS["a/b"], "dm/car.v1": None, "host": None}
    options = {"seeds": 2, "steps": 200, "eval_every": 100, "eval_episodes": 1, "keep_states": True}
    grid = {"puddle_cost": [1, 3]}
    results = run_sweep(AGENT, tasks, grid, eval_env=eval_envs, out=tmp_path, **options)
    assert results["eval_return"].dims == ("env", "puddle_cost", "seed", "step")
    for name, task in tasks.items():
        task = task.replace(puddle_cost=3) if name == "puddle" else task
        expected = run_sweep(AGENT, task, eval_env=eval_envs[name], **options).sel(seed=1)
        run = jaxac.load(tmp_path).sel(env=name, puddle_cost=3, seed=1)
        for metric in "episode_return", "eval_return":
            np.testing.assert_array_equal(run[metric], expected[metric])
        states = (jaxac.Trained.from_sweep(x).state for x in (run, expected))
        jax.tree.map(np.testing.assert_array_equal, *states)

    with pytest.raises(FileExistsError, match="puddle is PuddleWorld there and not set here"):
        run_sweep(AGENT, tasks, grid, out=tmp_path, **options)
    run_sweep(
        AGENT, tasks, grid, eval_env=eval_envs, out=tmp_path, dry_run=True, **options | {"seeds": 3}
    )
    assert "18, of which 4 remain" in capsys.readouterr().out


@pytest.mark.slow
def test_subset_of_tasks_reads_the_windows_of_the_saved_sweep(tmp_path):
    results = run_sweep(AGENT, TASKS, seeds=1, steps=900, out=tmp_path)
    assert results["step"].values.tolist() == list(range(90, 901, 90))
    assert results["episode_return"].notnull().all()
    subset = run_sweep(AGENT, {"puddle": ENV}, seeds=1, steps=900, out=tmp_path)
    xr.testing.assert_equal(subset, results.sel(env=["puddle"]))
