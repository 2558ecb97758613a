import io

import jax
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats

import jaxac
from jaxac import analysis, envs
from jaxac.analysis.statistics import compute_mean_interval
from jaxac.cli import output


@pytest.fixture
def results():
    """Score = 100 a + 10 b + seed + episode. One run of the highest-scoring setting diverged."""
    axes = {"a": [2, 1], "b": [1.0, 2.0, 3.0], "seed": range(4), "episode": range(1, 6)}
    data = xr.Dataset(coords=axes)
    score = 100 * data["a"] + 10 * data["b"] + data["seed"] + data["episode"]
    diverged = (data["a"] == 2) & (data["b"] == 3) & (data["seed"] == 0)
    variables = {"episode_return": score, "episode_length": score, "diverged": diverged}
    return data.assign(variables).assign_attrs(env="PuddleWorld")


def test_summary_reports_statistics_per_setting(results):
    table = analysis.summary(results)
    assert table.index.tolist() == [(a, b) for a in (2, 1) for b in (1, 2, 3)]
    row = table.loc[1, 2]
    expected = [126.5, np.std(range(4), ddof=1), 126.5, 4, 0]
    assert row[["mean", "std", "median", "runs", "diverged"]].tolist() == pytest.approx(expected)
    half_width = 3.182446 * np.std(range(4), ddof=1) / 2  # t(0.975) with 3 degrees of freedom.
    assert row[["low", "high"]].tolist() == pytest.approx([126.5 - half_width, 126.5 + half_width])


def test_summary_has_no_statistic_for_setting_with_diverged_run(results):
    table = analysis.summary(results)
    np.testing.assert_array_equal(table.loc[2, 3], [np.nan] * 5 + [3, 1])
    assert table["mean"].idxmax() == (2, 2)


@pytest.mark.parametrize("at, mean", [(2, 123.5), (slice(1, 4), 124), (slice(4, None), 126)])
def test_summary_selects_episode_or_averages_slice(results, at, mean):
    assert analysis.summary(results.sel(a=1, b=2), at=at)["mean"].item() == mean


def test_best_ranks_setting_with_diverged_run_last(results):
    assert analysis.best(results) == {"a": 2, "b": 2}
    assert analysis.best(results, "episode_length") == {"a": 1, "b": 1}
    assert analysis.best(results, "episode_length", minimize=False) == {"a": 2, "b": 2}
    with pytest.raises(ValueError, match="no setting has a score"):
        analysis.best(results.assign(diverged=results["diverged"] | True))


def test_mean_interval_matches_scipy_and_ignores_nan():
    values = np.random.default_rng(0).exponential(size=40)
    expected = stats.ttest_1samp(values, 0).confidence_interval()
    rows = np.array([np.r_[np.nan, values], np.r_[values, np.nan], np.r_[1, [np.nan] * 40]])
    np.testing.assert_allclose(
        np.transpose(compute_mean_interval(rows)), [expected, expected, [np.nan] * 2]
    )


def test_learning_curves_plots_means_and_labels(results):
    ax = analysis.learning_curves(results.sel(a=2))
    assert [text.get_text() for text in ax.get_legend().texts] == ["b=1", "b=2", "b=3 (1 diverged)"]
    np.testing.assert_array_equal(ax.lines[1].get_xydata(), [(e, 221.5 + e) for e in range(1, 6)])
    band = ax.collections[1].get_paths()[0].vertices
    interval = stats.ttest_1samp([225, 226, 227, 228], 0).confidence_interval()
    np.testing.assert_allclose(np.unique(band[band[:, 0] == 5, 1]), interval)
    assert (ax.get_xlabel(), ax.get_ylabel(), len(ax.collections)) == (
        "episode",
        "episode return",
        3,
    )


def test_learning_curve_ends_where_first_run_diverges(results):
    setting = results.sel(a=2, b=3)
    setting["episode_return"] = setting["episode_return"].astype(float)
    assert np.isnan(analysis.learning_curves(setting).lines[0].get_ydata()[-1])
    setting["episode_return"].loc[{"seed": 0, "episode": slice(3, None)}] = np.nan
    (line,) = analysis.learning_curves(setting).lines
    np.testing.assert_array_equal(line.get_ydata(), [232.5, 233.5, np.nan, np.nan, np.nan])
    assert (line.get_marker(), line.get_markevery()) == ("X", [1])


def test_plots_rank_by_return_if_metric_has_no_direction(results):
    results = xr.concat([results, results.assign_coords(a=[4, 3])], "a")
    results["loss"] = -results["episode_return"]
    legend = analysis.learning_curves(results, "loss").get_legend()
    assert legend.get_title().get_text() == "best 8 of 12 settings by episode return"
    assert legend.texts[0].get_text() == "a=2, b=2"
    legend = analysis.learning_curves(results, "loss", minimize=False).get_legend()
    assert legend.texts[0].get_text() == "a=1, b=1"


def test_heat_map_uses_best_value_of_other_keys(results):
    results = xr.concat([results + 0, results + 1000], "c").assign(diverged=results["diverged"])
    image = analysis.heat_map(results, "a", "b", minimize=True).images[0]
    assert image.get_array()[0].tolist() == [216.5, 116.5]
    assert analysis.heat_map(results, "a", "b").images[0].get_array()[0, 0] == 1216.5


def test_learning_curves_plots_best_eight_settings(results):
    extended_results = xr.concat([results, results.assign_coords(a=[4, 3])], "a")
    legend = analysis.learning_curves(extended_results).get_legend()
    assert legend.get_title().get_text() == "best 8 of 12 settings"
    assert legend.texts[0].get_text() == "a=2, b=2"


def test_heat_map_plots_means_and_marks_divergence(results):
    _, ax = plt.subplots()
    assert analysis.heat_map(results, "b", "a", ax=ax) is ax
    expected = [[216.5, 226.5, np.nan], [116.5, 126.5, 136.5]]
    np.testing.assert_array_equal(ax.images[0].get_array().filled(np.nan), expected)
    assert [label.get_text() for label in ax.get_yticklabels()] == ["2", "1"]
    np.testing.assert_array_equal(ax.collections[0].get_offsets(), [[2, 0]])


def test_labels_are_not_parsed_as_mathtext(results):
    renamed_results = results.rename(a="agent").assign_coords(agent=["$\\nope$", "_hidden"])
    ax = analysis.learning_curves(renamed_results.sel(b=1))
    assert [text.get_text() for text in ax.get_legend().texts] == ["$\\nope$", "_hidden"]
    name = "$\\nope$ 5%"
    renamed_results = renamed_results.rename(b=name, episode_return=f"{name}.")
    for axes in (
        ax,
        analysis.learning_curves(renamed_results, f"{name}."),
        analysis.heat_map(renamed_results, "agent", name, f"{name}."),
    ):
        axes.figure.canvas.draw()


@pytest.mark.parametrize(
    "call, message",
    [
        (
            lambda results: analysis.summary(results, "episode_retrun"),
            "did you mean 'episode_return'",
        ),
        (lambda results: analysis.summary(results, at=slice(2, 99)), "beyond the last recorded"),
        (lambda results: analysis.summary(results, at="last"), "got at='last'"),
        (lambda results: analysis.summary(results, at=slice(1, 5, 2)), "with no step"),
        (lambda results: analysis.summary(results, at=6), "at=6 .* range is 1 to 5"),
        (
            lambda results: analysis.summary(results, confidence=95),
            r"confidence must be in \(0, 1\); got 95",
        ),
        (lambda results: analysis.heat_map(results, "a", "c"), "y='c' is not a grid dimension"),
    ],
)
def test_invalid_argument_raises_value_error(results, call, message):
    with pytest.raises(ValueError, match=message):
        call(results)


@pytest.mark.parametrize("key", ["std", "low", "iqm", "unscored"])
def test_grid_key_may_equal_statistic_name(results, key):
    renamed_results = results.rename(b=key)
    for make_table in analysis.summary, analysis.interquartile_means:
        table, expected = make_table(renamed_results), make_table(results)
        reloaded = pd.read_csv(io.StringIO(table.to_csv()))
        assert list(reloaded) == ["a", f"{key} (setting)", *expected] == list(table.reset_index())
        np.testing.assert_allclose(reloaded, expected.reset_index())
    assert analysis.best(renamed_results) == {"a": 2, key: 2}
    assert analysis.heat_map(renamed_results, "a", key).images[0].get_array()[1].tolist() == [
        226.5,
        126.5,
    ]
    assert len(analysis.learning_curves(renamed_results).lines) == 6
    summary = analysis.summary(renamed_results)
    text = output.format_summary(renamed_results, "episode_return", None, summary=summary)
    assert text.splitlines()[2].split()[:2] == ["2", "1"]


def test_summary_separates_std_setting_from_std_statistic(results):
    setting_results = results.sel(a=1).rename(b="setting").assign_coords(std=("setting", [7, 8, 9]))
    table = analysis.summary(setting_results)
    assert table["std (setting)"].tolist() == [7, 8, 9]
    np.testing.assert_allclose(table["std"], np.std(range(4), ddof=1))


def make_results(values, diverged=0):
    flags = np.arange(len(values)) < diverged
    return xr.Dataset({"episode_return": ("seed", values), "diverged": ("seed", flags)})


def test_rank_statistics_match_scipy():
    rng = np.random.default_rng(0)
    x, y = rng.normal(0.5, size=41).round(1), rng.normal(size=30).round(1)

    row = analysis.interquartile_means(make_results(x)).iloc[0]
    assert row["iqm"] == pytest.approx(stats.trim_mean(x, 0.25))
    # Against a constant, Yuen's two-sample test reduces to the one-sample trimmed t interval.
    interval = stats.ttest_ind(x, np.zeros(9), equal_var=False, trim=0.25).confidence_interval()
    np.testing.assert_allclose(row[["low", "high"]], interval)

    def compute_probability(x, y, axis=-1):
        return stats.mannwhitneyu(x, y, axis=axis).statistic / (41 * 30)

    row = analysis.probability_of_improvement(make_results(x), make_results(y)).iloc[0]
    assert row["probability"] == pytest.approx(compute_probability(x, y))
    interval = stats.bootstrap((x, y), compute_probability, method="percentile", rng=rng)
    np.testing.assert_allclose(row[["low", "high"]], interval.confidence_interval, atol=0.03)


def test_rank_statistics_give_diverged_run_worst_score(results):
    assert (
        analysis.interquartile_means(make_results([9.0, 1, 2, 3], diverged=1))["iqm"].item() == 1.5
    )
    assert (
        analysis.interquartile_means(make_results([9.0, 1, 2, 3], diverged=2))["iqm"].item()
        == -np.inf
    )
    assert analysis.interquartile_means(results, "episode_length").loc[2, 3]["iqm"] == 237.5
    for metric, expected in ("episode_return", [1, 1, 0.75]), ("episode_length", [0, 0, 0]):
        table = analysis.probability_of_improvement(results.sel(a=2), results.sel(a=1), metric)
        assert table["probability"].tolist() == expected and table.index.name == "b"
    single_baseline_table = analysis.probability_of_improvement(results, results.sel(a=1, b=2))
    assert single_baseline_table.loc[1]["probability"].tolist() == [0, 0.5, 1]


def test_maps_plot_agent_values_actions_and_trajectories():
    class AffineAgent(jaxac.Agent):
        def mean_action(self, state, obs):
            return obs * np.array([1, -1])

        def value(self, state, obs):
            return obs[0] - 10 * obs[1]

    class LabelledCar(envs.MountainCar):
        observation_names = "position", "$\\nope$"

    puddle, car = envs.PuddleWorld(), LabelledCar()
    ax = analysis.value_map(jaxac.Trained(AffineAgent(), None, car))
    mesh_values = ax.collections[0].get_array()
    assert (ax.get_xlabel(), ax.get_ylabel()) == car.observation_names
    ax.figure.canvas.draw()
    np.testing.assert_allclose([mesh_values[0, -1], mesh_values[-1, 0]], [1.2, -2.2], rtol=1e-6)

    ax = plt.subplots()[1]
    assert analysis.policy_map(jaxac.Trained(AffineAgent(), None, puddle), ax=ax) is ax
    arrows = ax.collections[-1]
    np.testing.assert_allclose([arrows.U, arrows.V], [arrows.X / 40, -arrows.Y / 40], atol=1e-7)

    episode = jaxac.rollout(jax.random.key(0), lambda key, obs: np.ones(2), puddle)
    path = analysis.trajectories(episode, puddle).lines[0].get_xydata()
    np.testing.assert_allclose(path[[0, -1]], [[0.2, 0.4], [0.925, 1]], rtol=1e-5)
    with pytest.raises(ValueError, match="size must be 2 for this plot; got 3"):
        analysis.value_map(jaxac.Trained(AffineAgent(), None, envs.Pendulum()))
