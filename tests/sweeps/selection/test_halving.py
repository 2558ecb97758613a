import tempfile

import numpy as np
import pytest
import xarray as xr
from hypothesis import given, strategies

from jaxac import agents
from jaxac.sweeps.selection.halving import Rung, choose_window_size
from jaxac.training.budget import make_budget
from tests.marks import mark_slow
from tests.sweeps.helpers import AGENT, ENV, run_sweep
from tests.sweeps.selection.helpers import Aim, Ramp, select

GRID = {"start": [0, 0.25, 0.5, 0.125], "slope": [0, 1 / 16]}
TASK = Aim(target=1)


def list_survivors(stages):
    return [results["setting"].values.tolist() for results in stages]


def test_each_budget_keeps_its_fraction_of_the_best_settings(step_counter, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    selection = select(Ramp(), TASK, GRID, budgets=[2, 4], episodes=8, stages=[(1, 1)], seeds=1)
    assert selection.stages[0]["episode_return"].shape == (4, 2, 1, 2)
    assert list_survivors(selection.stages[1:]) == [[2, 3, 4, 5], [4, 5]]
    assert selection.setting == {"start": 0.5, "slope": 1 / 16}
    assert step_counter.count == 8 * 2 + 4 * 2 + 2 * 4 + 8
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    "budgets, expected_counts",
    [([1, 4], [3, 3]), ([4, 8], [4]), ({1: 5, 2: 1}, [5, 1]), (np.array([7]), [7])],
)
def test_survivor_counts(budgets, expected_counts):
    options = {"budgets": budgets, "episodes": 8, "stages": [(1, 3)], "seeds": 1}
    stages = select(Ramp(), TASK, GRID, **options).stages
    assert [results.sizes["setting"] for results in stages[1:]] == expected_counts


def test_survivors_are_ranked_across_tasks():
    tasks = {"a": Aim(), "b": Aim(), "loud": Aim(target=1, scale=1000)}
    grid = [{"start": x} for x in (0.75, 0, 0.5, 0.25)]
    selection = select({"ramp": Ramp()}, tasks, grid, budgets=[1], episodes=2)
    assert list_survivors(selection.stages["ramp"]) == [[0, 1, 2, 3], [1, 3], [0, 1]]
    assert selection.stages["ramp"][1]["episode_return"].dims[:2] == ("env", "setting")
    assert selection.agent == {"ramp": Ramp(start=0)}


@pytest.mark.parametrize(
    "agent, env, options",
    [
        (AGENT, ENV, {"episodes": 13, "budgets": [3, 6]}),
        mark_slow(AGENT, ENV, {"steps": 1000, "budgets": [250, 500], "record_every": 2}),
        mark_slow(
            agents.TD3(hidden=(8,), batch_size=8, warmup_steps=20),
            ENV,
            {"steps": 400, "budgets": [100, 230], "eval_every": 100, "eval_episodes": 1},
        ),
    ],
)
def test_survivor_continues_and_equals_an_uninterrupted_run(agent, env, options, step_counter):
    grid = {"actor_lr": [0.001, 0.003, 0.01, 0.03]}
    selection = select(agent, env, grid, stages=[(2, 1)], **options)
    first, *_, last = selection.stages
    steps = first["total_steps"].values.copy()
    for results in selection.stages[1:]:
        steps[results["setting"]] = results["total_steps"]
    assert step_counter.count == steps.sum() + selection.results["total_steps"].sum()

    options = {name: x for name, x in options.items() if name != "budgets"}
    if "record_every" in options:
        options["window_size"] = last["step"][0].item() // 2
    settings = [{"actor_lr": x} for x in last["actor_lr"].values]
    expected = run_sweep(agent, env, settings, seeds=last["seed"].values, **options)
    xr.testing.assert_equal(last.drop_vars("setting"), expected.drop_vars("setting"))


def test_interrupted_selection_resumes_and_then_trains_nothing(tmp_path, step_counter):
    options = {"budgets": [2, 4], "episodes": 8}
    expected, step_count = select(Ramp(), TASK, GRID, **options), step_counter.count
    step_counter.count, step_counter.limit = 0, 19
    with pytest.raises(KeyboardInterrupt):
        select(Ramp(), TASK, GRID, out=tmp_path, **options)
    step_counter.limit = np.inf
    for _ in range(2):
        selection = select(Ramp(), TASK, GRID, out=tmp_path, **options)
        assert step_counter.count == step_count
        for results, expected_results in zip(selection.stages, expected.stages, strict=True):
            xr.testing.assert_equal(results, expected_results)


@pytest.mark.slow
def test_saved_selection_grows_by_settings_and_by_budget(tmp_path):
    settings = [{"start": x} for x in (0, 0.25, 0.125, 0.75, 0.5)]
    select(Ramp(), TASK, settings[:3], budgets=[2], episodes=4, out=tmp_path)
    for options in {"budgets": [2], "episodes": 4}, {"budgets": [2, 4], "episodes": 8}:
        selection = select(Ramp(), TASK, settings, out=tmp_path, **options)
        expected = select(Ramp(), TASK, settings, **options)
        assert selection.setting == {"start": 0.75}
        for results, expected_results in zip(selection.stages, expected.stages, strict=True):
            xr.testing.assert_equal(results, expected_results)


@pytest.mark.parametrize(
    "at, expected",
    [(None, None), (90, slice(30, 30)), (slice(61, 90), slice(21, 30)), (slice(90), slice(0, 30))],
)
def test_score_range_scales_with_the_budget(at, expected):
    assert Rung(30, 90, None).scale_at(at, 90) == expected


@given(strategies.integers(1, 1000), strategies.sets(strategies.integers(1000, 10**5), min_size=1))
def test_last_window_of_each_budget_holds_an_episode(max_steps, totals):
    *budgets, total = sorted(totals)
    rungs = [Rung(budget, total, None) for budget in budgets]
    size = choose_window_size(make_budget(max_steps, steps=total), max_steps, rungs)
    for steps in totals:
        ends = make_budget(max_steps, steps=steps, window_size=size).compute_row_ends()
        assert np.diff(ends, prepend=0).min() >= max_steps


@pytest.mark.parametrize(
    "budgets, message",
    [
        (300, "budgets must be a tuple"),
        ([0.5], "each a whole number"),
        ([400, 300], "must increase, up to steps=900"),
        ([1000], "must increase, up to steps=900"),
        ({300: 0}, "the values of budgets"),
        ([50], "an episode of 60 steps may not end"),
    ],
)
def test_invalid_budgets_are_rejected_before_training(budgets, message, tmp_path):
    with pytest.raises((TypeError, ValueError), match=message):
        select(AGENT, ENV, {"std": [1, 2]}, steps=900, budgets=budgets, out=tmp_path)
    assert not any(tmp_path.iterdir())
