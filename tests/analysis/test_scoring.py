"""Every run counts, and settings are compared by value."""

import tracemalloc

import numpy as np
import pytest
import xarray as xr

from experiments.benchmarks import interval_coverage
from jaxac import analysis
from tests.marks import mark_slow_except


def make_results(metric="eval_return", **attrs):
    """Setting x=1 scores 10 to 13, and x=2 scores 20 to 23, at steps 100 and 200."""
    data = xr.Dataset(coords={"x": [1, 2], "seed": range(4), "step": [100, 200]}, attrs=attrs)
    score = 10.0 * data["x"] + data["seed"] + 0 * data["step"]
    return data.assign({metric: score, "diverged": score.isel(step=0, drop=True) < 0})


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("metric", ["eval_return", "episode_return"])
def test_run_without_score_counts_as_failed(metric, value):
    results = make_results(metric)
    results[metric].loc[2, 3, 200] = value
    np.testing.assert_array_equal(analysis.summary(results).loc[2], [np.nan] * 5 + [3, 0, 1])
    assert analysis.interquartile_means(results)["iqm"].tolist() == [11.5, 20.5]
    row = analysis.probability_of_improvement(results.sel(x=2), results.sel(x=1)).iloc[0]
    assert row[["probability", "unscored", "baseline runs"]].tolist() == [0.75, 1, 4]
    with pytest.warns(UserWarning, match=f"1 runs have no {metric}"):
        assert analysis.best(results) == {"x": 1}
    ax = analysis.learning_curves(results)
    np.testing.assert_array_equal(ax.lines[1].get_ydata(), [21.5, np.nan])
    assert ax.get_legend().texts[1].get_text() == "x=2 (1 unscored)"


def test_average_over_time_requires_every_evaluation_but_not_every_episode_end():
    results = make_results(eval_every=100)
    results["eval_return"].loc[1, 0, 100] = results["eval_return"].loc[2, :, 100] = np.nan
    results["episode_return"] = results["eval_return"]
    assert analysis.summary(results, "eval_return", at=slice(None))["unscored"].tolist() == [1, 4]
    table = analysis.summary(results, "episode_return", at=slice(None))
    assert table["mean"].tolist() == [11.5, 21.5]


def test_setting_with_unfinished_runs_is_not_ranked_as_complete():
    results = make_results()
    results["finished"] = (results["x"] == 1) | (results["seed"] == 0)
    with pytest.warns(UserWarning, match="3 runs are unfinished, in 1 of 2 settings"):
        assert analysis.best(results) == {"x": 1}
    row = analysis.summary(results).loc[2]
    assert row[["mean", "runs", "missing"]].tolist() == [20, 1, 3] and np.isnan(row["low"])
    assert analysis.interquartile_means(results)["iqm"].tolist() == [11.5, 20]
    assert analysis.learning_curves(results).get_legend().texts[1].get_text() == "x=2 (3 missing)"


def test_only_ranking_defaults_to_evaluation_return():
    results = make_results()
    results["episode_return"] = -results["eval_return"]
    assert analysis.best(results) == {"x": 2}
    assert analysis.summary(results)["mean"].tolist() == [-11.5, -21.5]
    table = analysis.probability_of_improvement(results, results.drop_vars("eval_return"))
    assert table["probability"].tolist() == [0.5, 0.5]


@pytest.mark.parametrize(
    "metric, attrs, expected",
    [
        ("episode_length", {"env": "MountainCar"}, 1),
        ("total_steps", {"env": "CartPole"}, 2),
        ("eval_length", {"env": "MountainCar", "eval_env": "CartPole"}, 2),
        ("episode_length", {"env": "CustomEnv"}, None),
        ("critic_loss", {"env": "CartPole"}, None),
    ],
)
def test_direction_is_known_or_required(metric, attrs, expected):
    results = make_results(metric, **attrs)
    assert analysis.best(results, metric, minimize=True) == {"x": 1}
    if expected:
        assert analysis.best(results, metric) == {"x": expected}
        return
    with pytest.raises(ValueError, match="pass minimize=True"):
        analysis.best(results, metric)
    with pytest.raises(ValueError, match="pass minimize=True"):
        analysis.probability_of_improvement(results, results, metric)
    results["diverged"].loc[1, 0] = True
    table = analysis.interquartile_means(results, metric)
    np.testing.assert_array_equal(table["iqm"], [np.nan, 21.5])


def test_probability_of_improvement_matches_settings_by_value():
    grid = make_results()
    listed = grid.assign_coords(setting=("x", [0, 1])).swap_dims(x="setting")
    reordered = listed.isel(setting=[1, 0]).assign_coords(setting=[0, 1])
    with_none = grid.reindex(x=[2, 1, 3]).assign_coords(x=["2.0", "1.0", "None"])
    for results, baseline in (listed, reordered), (grid, reordered), (reordered, with_none):
        table = analysis.probability_of_improvement(results, baseline).reset_index()
        assert table["probability"].tolist() == [0.5, 0.5]
        assert table["x"].tolist() == results["x"].values.tolist()

    table = analysis.probability_of_improvement(listed, reordered.rename(x="y"))
    assert table.index.names == ["setting", "baseline setting"]
    expected = [[1, 2, 0], [1, 1, 0.5], [2, 2, 0.5], [2, 1, 1]]
    assert table[["x", "y", "probability"]].values.tolist() == expected
    with pytest.raises(ValueError, match=r"no setting with the same values of \['x'\]"):
        analysis.probability_of_improvement(listed.isel(setting=[0]), reordered.isel(setting=[0]))


@pytest.mark.parametrize("seed_count", mark_slow_except([3, 4, 5, 10, 30], 3))
def test_intervals_cover_at_least_90_percent_on_normal_scores(seed_count):
    normal = interval_coverage.DISTRIBUTIONS["normal"]
    coverages = interval_coverage.measure_coverage(normal, seed_count, trial_count=1500)
    assert all(0.9 <= coverage <= 0.98 for coverage in coverages.values()), coverages


def test_summary_memory_is_proportional_to_scores():
    curves = np.broadcast_to(np.arange(100_000, dtype=np.float32)[:, None], (100_000, 1000))
    variables = {"episode_return": (("seed", "episode"), curves), "diverged": False}
    results = xr.Dataset(variables, {"episode": range(1, 1001)})
    tracemalloc.start()
    table = analysis.summary(results)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert table["mean"].item() == 49_999.5 and peak_bytes < 20e6
