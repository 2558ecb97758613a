"""Directories that jaxac 0.3.0 wrote. They must never be regenerated."""

import shutil
from pathlib import Path

import jax
import numpy as np
import pytest
import xarray as xr

import jaxac
from jaxac import agents, envs, features, policies
from jaxac.sweeps.execution.scheduler import Scheduler
from tests.marks import mark_slow

DATA_DIRECTORY = Path(__file__).parents[2] / "data" / "format-1"
REPLAY_OPTIONS = {"hidden": (3,), "batch_size": 4, "buffer_size": 40, "warmup_steps": 10}
FIT_OPTIONS = {"actor_hidden": (2,), "iterations": 2, "critic_steps": 2, "actor_steps": 2}
ORIGINAL_DENFAC_OPTIONS = {"reward_scale": 1, "importance_weight": "truncated"}
ORIGINAL_DENFAC_OPTIONS |= {"observation_prior": True, "max_fit_interval": None}
ORIGINAL_DENFAC_OPTIONS |= {"policy": policies.TruncatedGaussian(std=1)}
NEURAL_AGENTS = {
    "steps": agents.TD3(**REPLAY_OPTIONS, reward_scale=1, standardize=False),
    "episodes": agents.DENFAC(**REPLAY_OPTIONS, **FIT_OPTIONS, **ORIGINAL_DENFAC_OPTIONS),
}
BUDGETS = {
    "steps": {"steps": 300, "eval_every": 40, "eval_episodes": 2, "record_every": 2},
    "episodes": {"episodes": 12},
}


def run_stored_sweep(unit, output_directory, agent_names=("linear", "neural")):
    """Repeats the request that wrote `finished-<unit>` and `paused-<unit>`."""
    linear_agent = agents.SEGAC.make_undiscounted(features=features.RBF(per_dimension=2))
    named_agents = {"linear": linear_agent, "neural": NEURAL_AGENTS[unit]}
    named_agents = {name: named_agents[name] for name in agent_names}
    env, options = envs.PuddleWorld(max_steps=25), {"seeds": 2, "progress": False}
    with jax.default_device("cpu"):
        return jaxac.sweep(named_agents, env, out=output_directory, **options, **BUDGETS[unit])


@pytest.mark.parametrize(
    "unit, agent_name, pause_step",
    [
        ("steps", "linear", 128),
        ("episodes", "linear", 128),
        mark_slow("steps", "neural", 128),
        mark_slow("episodes", "neural", 150),
    ],
)
def test_paused_runs_resume_and_match_uninterrupted_results(
    tmp_path, step_counter, unit, agent_name, pause_step
):
    """Step 128 is inside an episode and a recorded window, and step 150 ends an episode."""
    output_directory = shutil.copytree(DATA_DIRECTORY / f"paused-{unit}", tmp_path / "copy")
    expected = jaxac.load(DATA_DIRECTORY / f"finished-{unit}").sel(agent=[agent_name])
    results = run_stored_sweep(unit, output_directory, [agent_name])
    assert step_counter.count == expected["total_steps"].sum() - 2 * pause_step > 0
    xr.testing.assert_allclose(results[list(expected)], expected, rtol=1e-4)


@pytest.mark.parametrize("unit", BUDGETS)
def test_finished_sweep_is_not_recomputed(tmp_path, monkeypatch, unit):
    output_directory = shutil.copytree(DATA_DIRECTORY / f"finished-{unit}", tmp_path / "copy")
    expected = jaxac.load(output_directory)
    monkeypatch.delattr(Scheduler, "compute_runs")
    xr.testing.assert_identical(run_stored_sweep(unit, output_directory), expected)
    xr.testing.assert_identical(jaxac.load(output_directory), expected)


@pytest.mark.parametrize("name", ["observation_prior", "max_fit_interval"])
def test_new_default_of_unstored_option_is_refused(tmp_path, monkeypatch, name):
    output_directory = shutil.copytree(DATA_DIRECTORY / "finished-episodes", tmp_path / "copy")
    agent, default = NEURAL_AGENTS["episodes"], getattr(agents.DENFAC(), name)
    monkeypatch.setitem(NEURAL_AGENTS, "episodes", agent.replace(**{name: default}))
    with pytest.raises(FileExistsError, match=f"{name} is {getattr(agent, name)} there"):
        run_stored_sweep("episodes", output_directory)


def test_unfinished_sweep_and_its_agent_load(tmp_path):
    """A sweep of two seeds that was interrupted while it added a third, and an agent of it."""
    output_directory = shutil.copytree(DATA_DIRECTORY, tmp_path / "copy")
    with pytest.warns(UserWarning, match="1 of 12 runs are missing"):
        results = jaxac.load(output_directory)
    assert results["episode_return"].dims == ("agent", "critic_lr", "seed", "episode")
    assert results["agent"].values.tolist() == ["segac", "td3"]
    assert results["diverged"].sum(["agent", "seed"]).values.tolist() == [0, 5]
    assert results["episode_length"].sum() == 6 * 3 * 20
    assert results["eval_return"].count() == 6 * 2
    assert results.attrs["agents.td3.policy"] == "Gaussian"

    run = results.sel(agent="td3", critic_lr=0.01, seed=0)
    for trained in (
        jaxac.Trained.from_sweep(run),
        jaxac.Trained.load(output_directory / "agent.npz"),
    ):
        assert trained.agent.hidden == (3,)
        np.testing.assert_allclose(trained.act([0.3, 0.6]), [-0.00173305, 0.00364917], rtol=1e-4)
