import functools

import numpy as np
import pytest
import xarray as xr

import jaxac
from jaxac import agents
from jaxac.sweeps.execution import scheduler
from jaxac.sweeps.storage import directory
from tests.sweeps.helpers import ENV

NAMED_AGENTS = {"=1+1 é/$x$": agents.SEGAC(), "007": agents.STAC()}
GRID = {"actor_lr": [0.01, 1e30], "gradient": ["regular"]}
LONG_LIST = [{"std": 2}, {"max_steps": 60, "discount": 0.5}, {"features.width": 0.3}]
VERSIONS = {"v1": agents.SEGAC(), "v1.5": agents.SEGAC(discount=0.5)}
run_sweep = functools.partial(
    jaxac.sweep, agent=NAMED_AGENTS, env=ENV, grid=GRID, seeds=2, episodes=13
)


@pytest.mark.parametrize("grid", [GRID, None, [{"epsilon": 0.5}, {"max_steps": 60}]])
def test_saved_results_round_trip_and_are_not_recomputed(tmp_path, monkeypatch, grid):
    results = run_sweep(grid=grid, out=tmp_path / "a" / "b")
    xr.testing.assert_identical(jaxac.load(str(tmp_path / "a" / "b")), results)
    monkeypatch.delattr(scheduler.Scheduler, "compute_runs")
    xr.testing.assert_identical(run_sweep(grid=grid, out=tmp_path / "a" / "b"), results)


@pytest.mark.parametrize(
    "change, message",
    [
        (
            {"agent": NAMED_AGENTS | {"007": agents.STAC(discount=0.5)}},
            "agents.007.discount is 0.975 there",
        ),
        ({"keep_states": True}, "recorded is"),
        ({"episodes": 5}, "episodes is 13 there and 5 here"),
        ({"env": ENV.replace(puddle_cost=1)}, "env.puddle_cost is 2.0 there and 1.0 here"),
        ({"eval_every": 5}, "eval_every is not set there and 5 here"),
        ({"grid": {"actor_lr": [0.01]}}, "the set of dimensions is actor_lr, agent, episode, grad"),
    ],
)
def test_incompatible_sweep_is_rejected_and_saved_results_are_unchanged(tmp_path, change, message):
    results = run_sweep(out=tmp_path)
    with pytest.raises(FileExistsError, match=message):
        run_sweep(out=tmp_path, **change)
    xr.testing.assert_identical(jaxac.load(tmp_path), results)


@pytest.fixture
def run_counts(monkeypatch):
    """The number of runs that each sweep computes."""
    counts, compute_runs = [], scheduler.Scheduler.compute_runs

    def compute_and_count(self, run_indices, *args):
        counts.append(len(run_indices))
        compute_runs(self, run_indices, *args)

    monkeypatch.setattr(scheduler.Scheduler, "compute_runs", compute_and_count)
    return counts


@pytest.mark.parametrize(
    "first, second, computed_count, stored_count",
    [
        ({}, {"seeds": 5}, 12, 20),
        ({}, {"seeds": [1]}, 0, 8),
        ({}, {"seeds": [7, 1]}, 4, 12),
        ({}, {"grid": GRID | {"actor_lr": [0.5, 0.01]}}, 4, 12),
        ({}, {"agent": {"more": agents.SEGAC(discount=0.5), "007": agents.STAC()}}, 4, 12),
        ({"grid": [{"std": 2}]}, {"grid": [{"std": 2}, {"std": 0.5}]}, 4, 8),
        ({"grid": [{"std": 2}, {"std": 1}]}, {"grid": [{"std": 2}], "seeds": 3}, 2, 10),
        ({}, {"grid": {"gradient": ["regular"], "actor_lr": [0.5, 0.01]}}, 4, 12),
        ({"grid": LONG_LIST[:1]}, {"grid": LONG_LIST}, 8, 12),
        ({"grid": LONG_LIST}, {"grid": LONG_LIST[:1], "seeds": 3}, 2, 14),
        ({"agent": {"v1": agents.SEGAC()}}, {"agent": VERSIONS}, 4, 8),
        ({"agent": VERSIONS}, {"agent": {"v1": agents.SEGAC()}}, 0, 8),
        ({"grid": {"epsilon": [0.5]}}, {"grid": {"epsilon": [0.1, 0.5]}}, 2, 8),
    ],
)
@pytest.mark.filterwarnings("ignore:.*is unfinished")
def test_extended_sweep_computes_only_missing_runs(
    tmp_path, run_counts, first, second, computed_count, stored_count
):
    first_results = run_sweep(out=tmp_path, **first)
    results = run_sweep(out=tmp_path, **second)
    assert sum(run_counts[1:]) == computed_count
    xr.testing.assert_identical(results, run_sweep(**second))
    assert (jaxac.load(tmp_path)["total_steps"] > 0).sum() == stored_count
    run_counts.clear()
    xr.testing.assert_identical(run_sweep(out=tmp_path, **first), first_results)
    assert not run_counts


def test_changed_list_of_settings_is_rejected(tmp_path):
    run_sweep(grid=[{"std": 2}, {"std": 1}], out=tmp_path)
    with pytest.raises(FileExistsError, match=r"std in setting 1 is 1\.0 there and 3\.0 here"):
        run_sweep(grid=[{"std": 2}, {"std": 3}], out=tmp_path)


def test_longer_list_that_changes_a_shared_setting_is_rejected(tmp_path):
    run_sweep(grid=[{"std": 2}], out=tmp_path)
    with pytest.raises(FileExistsError, match=r"discount is .* there and 0\.5 here"):
        run_sweep(grid=[{"std": 2, "discount": 0.5}, {"std": 1}], out=tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize(
    "first, second, is_grid_independent",
    [
        ({"max_steps": [20]}, {"max_steps": [20, 60]}, True),
        ([{"std": 2}], [{"std": 2}, {"max_steps": 20}], False),
    ],
)
def test_step_budget_extends_to_another_max_steps(
    tmp_path, run_counts, first, second, is_grid_independent
):
    run_steps = functools.partial(run_sweep, agent=agents.SEGAC(), episodes=None, steps=600)
    saved = run_steps(grid=first, out=tmp_path)
    results = run_steps(grid=second, out=tmp_path)
    assert run_counts == [2, 2]
    np.testing.assert_array_equal(results["episode_return"][:1], saved["episode_return"])
    assert results.equals(run_steps(grid=second)) == is_grid_independent


def test_results_with_states_convert_to_a_data_frame(tmp_path):
    results = run_sweep(agent=agents.SEGAC(), keep_states=True, out=tmp_path)
    expected = run_sweep(agent=agents.SEGAC())
    assert results.to_dataframe().equals(expected.to_dataframe())
    assert jaxac.load(tmp_path).sel(seed=0).to_dataframe().shape == (26, len(expected) + 1)


def test_relative_directory_survives_a_change_of_working_directory(tmp_path, monkeypatch):
    compute_runs = scheduler.Scheduler.compute_runs

    def change_directory_and_compute(*args):
        monkeypatch.chdir(tmp_path.parent)
        compute_runs(*args)

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(scheduler.Scheduler, "compute_runs", change_directory_and_compute)
    xr.testing.assert_identical(run_sweep(out="runs"), jaxac.load(tmp_path / "runs"))


def test_any_text_is_an_agent_name(tmp_path):
    named_agents = dict.fromkeys(["RAC (lr 1/100)", "ε-greedy", "a ", "x" * 300], agents.SEGAC())
    run_sweep(agent=named_agents, out=tmp_path, seeds=1)
    xr.testing.assert_identical(run_sweep(agent=named_agents, out=tmp_path), jaxac.load(tmp_path))


def test_saved_sweep_keeps_its_width(tmp_path):
    run_sweep(agent=agents.SEGAC(), out=tmp_path, width=2)
    assert run_sweep(agent=agents.SEGAC(), out=tmp_path, seeds=3).attrs["width"] == 2


def test_load_error_names_the_cause(tmp_path):
    file = tmp_path / directory.RESULTS_NAME
    with pytest.raises(FileNotFoundError, match="holds no sweep"):
        jaxac.load(tmp_path)
    file.write_text("not netCDF")
    with pytest.raises(OSError, match="cannot be read"):
        jaxac.load(tmp_path)
    xr.Dataset(attrs={"format_version": 99}).to_netcdf(file, engine="h5netcdf")
    with pytest.raises(ValueError, match="upgrade jaxac"):
        jaxac.load(tmp_path)


def test_directory_without_option_resumes_only_with_its_default(tmp_path):
    results = run_sweep(out=tmp_path)
    names = "learn_std", "std_range", "actor_network", "_schedule"
    attributes = {name: x for name, x in results.attrs.items() if not name.endswith(names)}
    results.drop_attrs().assign_attrs(attributes).to_netcdf(
        tmp_path / "results.nc", engine="h5netcdf"
    )
    with pytest.raises(FileExistsError, match="learn_std is False there and True here"):
        run_sweep(agent=NAMED_AGENTS | {"007": agents.STAC(learn_std=True)}, out=tmp_path)
    xr.testing.assert_equal(run_sweep(seeds=3, out=tmp_path).sel(seed=[0, 1]), results)
