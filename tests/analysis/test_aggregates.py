"""Statistics over tasks equal their definitions, and their intervals contain the truth."""

import itertools
import statistics
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from experiments.benchmarks import aggregate_coverage
from jaxac import analysis
from jaxac.analysis.aggregates import STATISTICS
from tests.analysis.helpers import flag_run, make_results
from tests.marks import mark_slow_except

IDENTITY = {"reference_scores": (0, 1)}
OUTCOMES = "diverged", "failed", "unscored", "missing"


def make_comparison(task_count=3, seed_count=5, seed=0, decimals=12):
    scores = np.random.default_rng(seed).normal(0.7, 0.4, (2, task_count, seed_count))
    scores = scores.round(decimals)
    tasks = [f"task_{index}" for index in range(task_count)]
    return scores, make_results(scores, agent=["a", "b"], env=tasks)


def compute_definitions(scores_by_task):
    """The statistics of Agarwal et al. (2021), as rliable defines them."""
    pooled = sorted(itertools.chain(*scores_by_task))
    quarter = len(pooled) // 4
    task_means = [statistics.fmean(scores) for scores in scores_by_task]
    return [
        statistics.fmean(pooled[quarter : len(pooled) - quarter]),
        statistics.fmean(task_means),
        statistics.median(task_means),
        statistics.fmean(max(1 - score, 0) for score in pooled),
    ]


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.integers(1, 6), st.integers(1, 7), st.integers(0, 99))
def test_point_estimates_match_definitions(task_count, seed_count, seed):
    (x, y), results = make_comparison(task_count, seed_count, seed, decimals=1)
    table = analysis.aggregate_scores(results, resample_count=2, **IDENTITY)
    np.testing.assert_allclose(table.loc["a", [*STATISTICS]], compute_definitions(x), atol=1e-12)

    table = analysis.compute_performance_profiles(results, thresholds=[0.5, 1], **IDENTITY)
    assert table.loc["b"]["fraction"].tolist() == [(y > 0.5).mean(), (y > 1).mean()]

    expected = statistics.fmean(
        statistics.fmean((a > b) + (a == b) / 2 for a in task_x for b in task_y)
        for task_x, task_y in zip(x, y, strict=True)
    )
    baseline = results.sel(agent="b").isel(env=slice(None, None, -1))
    table = analysis.probability_of_improvement(results, baseline, average_tasks=True)
    assert table["probability"].tolist() == pytest.approx([expected, 0.5])


def test_intervals_match_scipy_bootstrap_within_tasks():
    (x, _), results = make_comparison(3, 8)
    row = analysis.aggregate_scores(results, confidence=0.8, **IDENTITY).loc["a"]
    level = 1 - 2 * stats.norm.cdf(stats.t.ppf(0.1, 21) * np.sqrt(8 / 7))
    interval = stats.bootstrap(
        tuple(x),
        lambda *samples: compute_definitions(samples),
        n_resamples=3000,
        confidence_level=level,
        method="percentile",
        rng=np.random.default_rng(0),
    ).confidence_interval
    bounds = [[row[f"{name} {side}"] for name in STATISTICS] for side in ("low", "high")]
    np.testing.assert_allclose(bounds, interval, atol=0.015)


def test_intervals_do_not_resample_tasks():
    results = make_results([[0.1] * 4, [0.5] * 4, [0.9] * 4], env=["x", "y", "z"])
    row = analysis.aggregate_scores(results, statistics="mean", **IDENTITY).iloc[0]
    assert row.tolist() == pytest.approx([0.5, 0.5, 0.5, 12, 0])
    assert analysis.aggregate_scores(results.sel(seed=0))["iqm low"].isna().all()


def test_profile_band_of_one_task_matches_binomial_quantiles():
    results = make_results(np.arange(20))
    row = analysis.compute_performance_profiles(results, thresholds=5, **IDENTITY).iloc[0]
    tail = stats.norm.cdf(stats.t.ppf(0.025, 19) * np.sqrt(20 / 19))
    expected = stats.binom.ppf([tail, 1 - tail], 20, np.array([14, 14.5]) / 20.5) / 20
    assert row[["fraction", "low", "high"]].tolist() == [0.7, *expected]


@pytest.mark.parametrize("size", mark_slow_except([(3, 5), (3, 10), (10, 3)], (3, 5)))
def test_intervals_cover_truth_on_normal_scores(size):
    coverages = aggregate_coverage.measure_coverage("normal", *size, trial_count=300)
    assert all(0.86 <= coverage <= 0.99 for coverage in coverages.values()), coverages


@pytest.mark.filterwarnings("ignore:.*unfinished")
@pytest.mark.parametrize("options", [{}, IDENTITY, IDENTITY | {"min_score": 0.5}])
@pytest.mark.parametrize("outcome", OUTCOMES)
def test_run_without_score_never_improves_its_agent(outcome, options):
    (x, _), results = make_comparison()

    def compute_statistics(results):
        row = analysis.aggregate_scores(results, resample_count=50, **options).loc["a"]
        profile = analysis.compute_performance_profiles(results, thresholds=[0, 0.6], **options)
        probability = analysis.probability_of_improvement(
            results.sel(agent="a"), results.sel(agent="b"), average_tasks=True
        )["probability"]
        values = row[[*STATISTICS]] * [1, 1, 1, -1], profile.loc["a"]["fraction"], probability
        assert row.notna().all()
        return row, np.concatenate(values)

    _, upper_bounds = compute_statistics(results)
    for index in x.argmin(), x.argmax():
        run = {"agent": "a", "env": f"task_{index // 5}", "seed": index % 5}
        row, values = compute_statistics(flag_run(results, outcome, **run))
        assert (values <= upper_bounds + 1e-12).all()
        assert row[["runs", outcome]].tolist() == [14, 1]
    assert values[1] < upper_bounds[1]


def test_unfinished_runs_give_warning():
    results = flag_run(make_comparison()[1], "missing", agent="a", env="task_0")
    for function in analysis.aggregate_scores, analysis.plot_performance_profiles:
        with pytest.warns(UserWarning, match="5 runs are unfinished"):
            function(results)


def test_each_setting_has_its_own_row_independent_of_other_rows():
    scores = np.random.default_rng(0).random((2, 3, 150, 4))
    results = make_results(scores, agent=["a", "b"], env=["x", "y", "z"], setting=range(150))
    results = results.assign_coords(mean=("setting", np.arange(150) / 8))
    options = {"resample_count": 4000, **IDENTITY}
    table = analysis.aggregate_scores(results, **options)
    assert table.index.names == ["agent", "setting"] and len(table) == 300
    expected = analysis.aggregate_scores(results.sel(agent="b", setting=149), **options).iloc[0]
    assert table.loc["b", 149].to_dict() == {"mean (setting)": 149 / 8, **expected}


def test_bootstrap_memory_does_not_grow_with_resamples_times_runs():
    results = make_comparison(4, 2500)[1]
    tracemalloc.start()
    analysis.aggregate_scores(results, resample_count=400)  # 64 MB, if they were held at once.
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 10e6


def test_table_exports_estimates_with_intervals():
    results = make_results([[[0.25, 0.75]], [[1, 1]]], agent=["a_1 & 5%", "b"], env=["x"])
    results = flag_run(results, "diverged", agent="b", seed=0)
    table = analysis.aggregate_scores(results, statistics=["mean", "optimality_gap"], **IDENTITY)
    text = table.format_intervals().to_latex()
    assert r"normalized eval\_return & mean & optimality\_gap & runs & diverged \\" in text
    assert r"a\_1 \& 5\% & 0.50 {[}0.25, 0.75] & 0.50 {[}0.25, 0.75] & 2 & 0 \\" in text
    assert r"b & -inf {[}-inf, 1.00] & inf {[}0.00, inf] & 1 & 1 \\" in text
    summary = analysis.summary(results).format_intervals(1)
    assert summary["mean"].tolist() == ["0.5 [-2.7, 3.7]", "nan"] and "low" not in summary


def test_profile_plot_shows_table():
    results = make_comparison()[1]
    table = analysis.compute_performance_profiles(results).loc["b"].reset_index()
    ax = analysis.plot_performance_profiles(results)
    np.testing.assert_array_equal(ax.lines[1].get_xydata(), table[["threshold", "fraction"]])
    band = ax.collections[1].get_paths()[0].vertices
    assert {*band[band[:, 0] == 0.5, 1]} == {*table.loc[50, ["low", "high"]]}
    assert [text.get_text() for text in ax.get_legend().texts] == ["a", "b"]


def test_default_thresholds_ignore_outlier():
    results = make_results([-1e9, 0.2, 0.4, 2, 3])
    thresholds = analysis.compute_performance_profiles(results, **IDENTITY).index
    assert (thresholds[0], thresholds[-1]) == (0, 2)


def test_probability_compares_runs_within_one_task():
    results = make_comparison()[1]
    a, b = results.sel(agent="a"), results.sel(agent="b")
    table = analysis.probability_of_improvement(a, b)
    assert table.index.tolist() == ["task_0", "task_1", "task_2"]
    one_task_table = analysis.probability_of_improvement(a, b.sel(env="task_1"))
    assert one_task_table["probability"].to_dict() == {"task_1": table["probability"]["task_1"]}
    with pytest.warns(UserWarning, match="scores of different tasks are compared"):
        analysis.probability_of_improvement(a, b.sel(env="task_1", drop=True))
    with pytest.raises(ValueError, match="requires the same tasks"):
        analysis.probability_of_improvement(a, b.isel(env=[0, 1]), average_tasks=True)


@pytest.mark.parametrize(
    "function, options, message",
    [
        (analysis.aggregate_scores, {"statistics": ["IQM"]}, "did you mean 'iqm'"),
        (analysis.aggregate_scores, {"resample_count": 0}, "resample_count"),
        (analysis.aggregate_scores, {"confidence": 95}, "confidence"),
        (analysis.aggregate_scores, {"min_score": np.nan}, "min_score"),
        (analysis.aggregate_scores, {"reference_scores": {"task_0": (0, 1)}}, "'task_1'"),
        (analysis.compute_performance_profiles, {"thresholds": []}, "one or more numbers"),
        (analysis.plot_performance_profiles, {"thresholds": [np.nan]}, "must be finite"),
    ],
)
def test_invalid_argument_raises_value_error(function, options, message):
    with pytest.raises(ValueError, match=message):
        function(make_comparison()[1], **options)
