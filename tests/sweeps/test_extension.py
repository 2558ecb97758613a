"""A saved sweep, called with a larger budget, equals one uninterrupted sweep."""

import functools
import os
import shutil

import numpy as np
import pytest
import xarray as xr
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import jaxac
from jaxac import agents, analysis, envs
from tests.marks import mark_slow
from tests.probes import Counter, DiagnosticAgent, Recorder
from tests.sweeps.helpers import AGENT, ENV

run_sweep = functools.partial(
    jaxac.sweep, agent=AGENT, env=ENV, seeds=2, keep_states=True, progress=False
)
TD3 = agents.TD3(hidden=(4,), batch_size=4, buffer_size=2000, warmup_steps=50)


def extend_sweep(directory, step_counter, unit, totals, **options):
    """Returns the last results, and the steps that all the calls took."""
    step_counter.count = 0
    for total in totals:
        results = run_sweep(out=directory, **{unit: total}, **options)
    return results, step_counter.count


@pytest.mark.parametrize(
    "unit, totals, options",
    [
        ("steps", (120, 300, 600), {}),
        ("steps", (20, 600), {}),
        ("steps", (130, 410), {"window_size": 25, "record_every": 2}),
        ("episodes", (3, 8), {"record_every": 2}),
        mark_slow("steps", (200, 250, 400), {"eval_every": 100}),
        mark_slow("steps", (70, 400), {"eval_every": 100}),
        mark_slow("episodes", (3, 4, 9), {"eval_every": 2}),
        mark_slow("steps", (300, 600), {"width": 2}),
        mark_slow("steps", (120, 300), {"engine": "kernel"}),
        mark_slow("steps", (120, 300), {"agent": TD3}),
        mark_slow("steps", (120, 300), {"agent": agents.RLSEGAC()}),
    ],
)
def test_extension_equals_one_sweep_and_repeats_no_step(
    tmp_path, step_counter, unit, totals, options
):
    expected = run_sweep(**{unit: totals[-1]}, **options)
    results, step_count = extend_sweep(tmp_path, step_counter, unit, totals, **options)
    xr.testing.assert_identical(results, expected)
    xr.testing.assert_identical(jaxac.load(tmp_path), expected)
    assert step_count == expected["total_steps"].sum()


@pytest.mark.slow
def test_only_the_latest_states_are_kept_without_their_unused_rows(tmp_path, step_counter):
    agent = Recorder(capacity=10_000)
    results, _ = extend_sweep(tmp_path, step_counter, "steps", (60, 120), agent=agent, seeds=1)
    xr.testing.assert_identical(results, run_sweep(agent=agent, steps=120, seeds=1))
    (path,) = (tmp_path / "states").iterdir()
    assert np.load(path)["run.state.1.obs"].shape == (1, 120, 2)


@pytest.mark.slow
@settings(max_examples=20, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))
@given(
    unit=st.sampled_from(["steps", "episodes"]),
    totals=st.lists(st.integers(1, 40), min_size=2, max_size=3, unique=True).map(sorted),
    eval_every=st.integers(1, 12),
    record_every=st.integers(1, 3),
    max_steps=st.sampled_from([2, 15]),
)
def test_any_budgets_equal_one_sweep(
    tmp_path_factory, step_counter, unit, totals, max_steps, **options
):
    class_options = {"agent": DiagnosticAgent(), "env": NegativeCounter(max_steps=max_steps)}
    options |= class_options | {"eval_episodes": 1}
    results, _ = extend_sweep(tmp_path_factory.mktemp("x"), step_counter, unit, totals, **options)
    xr.testing.assert_identical(results, run_sweep(**{unit: totals[-1]}, **options))


class NegativeCounter(Counter):
    """An unfinished first episode with a negative return is extrapolated."""

    def step(self, key, state, action):
        state, obs, reward, terminated = super().step(key, state, action)
        return state, obs, action[0] - reward, terminated


@pytest.mark.slow
@pytest.mark.parametrize("totals", [(6000, 12_000), (6000, 9000, 24_000), (200, 18_000)])
def test_default_windows_are_combined_into_longer_ones(tmp_path, step_counter, totals):
    options = {"env": envs.PuddleWorld(max_steps=20)}
    results, step_count = extend_sweep(tmp_path, step_counter, "steps", totals, **options)
    expected = run_sweep(steps=totals[-1], **options)
    xr.testing.assert_allclose(results, expected, atol=1e-6)
    xr.testing.assert_identical(results.drop_dims("step"), expected.drop_dims("step"))
    assert step_count == 2 * totals[-1]


@pytest.mark.slow
def test_default_windows_that_cannot_be_combined_keep_their_size(tmp_path, step_counter):
    results, step_count = extend_sweep(tmp_path, step_counter, "steps", (6000, 9030, 9030))
    xr.testing.assert_identical(results, run_sweep(steps=9030, window_size=60))
    assert step_count == 2 * 9030


@pytest.mark.slow
@settings(max_examples=20, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))
@given(
    totals=st.lists(st.integers(1, 60), min_size=2, max_size=2, unique=True).map(sorted),
    size=st.integers(1, 5),
    factor=st.integers(2, 4),
    max_steps=st.sampled_from([2, 15]),
)
def test_any_combined_windows_equal_one_sweep(tmp_path_factory, totals, size, factor, max_steps):
    options = {"agent": DiagnosticAgent(), "env": NegativeCounter(max_steps=max_steps)}
    run_sweep(
        steps=totals[0], window_size=size, out=(out := tmp_path_factory.mktemp("x")), **options
    )
    options |= {"steps": totals[1], "window_size": size * factor}
    xr.testing.assert_allclose(run_sweep(out=out, **options), run_sweep(**options), atol=1e-6)


@pytest.mark.slow
def test_runs_restart_if_a_new_window_ends_within_their_last(tmp_path, step_counter):
    results, step_count = extend_sweep(tmp_path, step_counter, "steps", (121, 242))
    xr.testing.assert_identical(results, run_sweep(steps=242))
    assert step_count == 2 * (121 + 242)


@pytest.mark.slow
def test_earlier_budget_keeps_its_results_and_can_gain_seeds(tmp_path, step_counter):
    _, step_count = extend_sweep(tmp_path, step_counter, "episodes", (2, 4, 2, 4))
    assert step_count == run_sweep(episodes=4)["total_steps"].sum()
    for episodes in 2, 4:
        results = run_sweep(episodes=episodes, seeds=3, out=tmp_path)
        xr.testing.assert_identical(results, run_sweep(episodes=episodes, seeds=3))
    assert jaxac.load(tmp_path / "episodes-2").sizes["episode"] == 2
    with pytest.raises(FileExistsError, match="episodes is 4 there and 3 here"):
        run_sweep(episodes=3, out=tmp_path)


def test_where_continues_the_best_setting_and_the_others_can_follow(tmp_path, step_counter):
    run_grid = functools.partial(run_sweep, grid={"actor_lr": [0.001, 0.01, 0.1]})
    expected, step_counter.count = run_grid(steps=240), 0
    best = analysis.best(first := run_grid(steps=120, out=tmp_path))
    results = run_grid(steps=240, out=tmp_path, where=best)
    xr.testing.assert_identical(results.sel(best).drop_vars("finished"), expected.sel(best))
    assert results["finished"].sum() == 2 and step_counter.count == (6 + 2) * 120
    with pytest.warns(UserWarning, match="4 of 6 runs are missing"):
        loaded = jaxac.load(tmp_path)
    xr.testing.assert_equal(loaded["episode_return"][..., :2], first["episode_return"])
    xr.testing.assert_identical(run_grid(steps=240, out=tmp_path), expected)
    assert step_counter.count == 6 * 240


def test_where_takes_labels_or_a_mask_and_rejects_anything_else():
    run_grid = functools.partial(run_sweep, grid={"actor_lr": [0.001, 0.01]}, steps=60)
    seeds = run_grid()["total_steps"].sel(actor_lr=0.01)
    for where, expected in [
        ({"seed": [1]}, [[False, True], [False, True]]),
        (seeds > 0, [[False, False], [True, True]]),
        (seeds.isel(seed=[0]) > 0, [[False, False], [True, False]]),
        (seeds < 0, [[False, False], [False, False]]),
    ]:
        assert run_grid(where=where)["finished"].values.tolist() == expected
    for where, error, message in [
        ({"actr_lr": 0.01}, ValueError, "actor_lr"),
        ({"seed": 5}, ValueError, r"seed=5, but that axis is \[0, 1\]"),
        (seeds, TypeError, "int64 DataArray"),
        ([True, False], TypeError, "got a list"),
    ]:
        with pytest.raises(error, match=message):
            run_grid(where=where)


@pytest.mark.slow
def test_interrupted_runs_continue_under_either_budget(tmp_path, step_counter):
    step_counter.limit = 700
    with pytest.raises(KeyboardInterrupt):
        run_sweep(steps=600, seeds=3, out=tmp_path, checkpoint_seconds=1e-9)
    step_counter.limit = 2000
    with pytest.raises(KeyboardInterrupt):
        run_sweep(steps=1200, seeds=3, out=tmp_path, checkpoint_seconds=1e-9)
    step_counter.limit = np.inf
    results = run_sweep(steps=1200, seeds=3, out=tmp_path)
    assert step_counter.count == 3 * 1200
    xr.testing.assert_identical(results, run_sweep(steps=1200, seeds=3))
    xr.testing.assert_identical(
        run_sweep(steps=600, seeds=3, out=tmp_path), run_sweep(steps=600, seeds=3)
    )


def test_other_sweep_is_rejected_and_leaves_the_directory_unchanged(tmp_path):
    run_sweep(steps=120, out=tmp_path / "kept")
    run_sweep(steps=120, out=tmp_path / "plain", keep_states=False)
    files = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    for name, options, message in [
        ("kept", {"agent": AGENT.replace(discount=0.5)}, "discount is"),
        ("kept", {"env": envs.PuddleWorld(max_steps=30)}, "max_steps is"),
        ("kept", {"keep_states": False}, "recorded is"),
        ("kept", {"window_size": 50, "record_every": 2}, "record_every is"),
        ("plain", {"keep_states": False}, "steps is 120 there and 240 here.*keep_states=True"),
    ]:
        with pytest.raises(FileExistsError, match=message):
            run_sweep(steps=240, out=tmp_path / name, **options)
    assert files == {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}


@pytest.mark.slow
@pytest.mark.parametrize("change", ["truncate", "flip", "delete", "replace"])
def test_unusable_states_are_recomputed(tmp_path, change):
    run_sweep(steps=120, out=(directory := tmp_path / "a"))
    for path in (directory / "states").iterdir():
        content = bytearray(path.read_bytes())
        content[len(content) // 2] ^= 1
        path.write_bytes(content[: 500 if change == "truncate" else None])
    if change in ("delete", "replace"):
        shutil.rmtree(directory / "states")
    if change == "replace":
        run_sweep(agent=AGENT.replace(discount=0.5), steps=120, out=tmp_path / "b")
        (tmp_path / "b" / "states").rename(directory / "states")
    xr.testing.assert_identical(run_sweep(steps=240, out=directory), run_sweep(steps=240))


@pytest.mark.slow
def test_failure_at_any_write_loses_neither_budget(tmp_path, monkeypatch):
    expected, fsync = {n: run_sweep(steps=n) for n in (120, 240)}, os.fsync
    run_sweep(steps=120, out=tmp_path / "original")
    for failure_index in range(99):
        directory = shutil.copytree(tmp_path / "original", tmp_path / str(failure_index))
        outcomes = iter([False] * failure_index)

        def fsync_or_fail(descriptor, outcomes=outcomes):
            if next(outcomes, True):
                raise OSError("No space left on device")

        monkeypatch.setattr(os, "fsync", fsync_or_fail)
        try:
            run_sweep(steps=240, out=directory)
            break
        except OSError:
            monkeypatch.setattr(os, "fsync", fsync)
        for steps in 120, 240, 120:
            xr.testing.assert_identical(run_sweep(steps=steps, out=directory), expected[steps])
    assert 4 < failure_index < 98


def test_dry_run_of_an_extension_writes_nothing(tmp_path, capsys):
    run_sweep(steps=120, out=tmp_path)
    run_sweep(steps=240, out=tmp_path, dry_run=True)
    assert "2 remain" in capsys.readouterr().out and jaxac.load(tmp_path).attrs["steps"] == 120
