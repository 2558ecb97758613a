"""Scores of different tasks are compared only after normalisation."""

import numpy as np
import pytest
from scipy import stats

from jaxac import analysis
from jaxac.analysis.ranking import rank_settings
from tests.analysis.helpers import flag_run, make_results

TASKS = ["large", "small", "tiny"]
REFERENCE_SCORES = {"large": (0, 1000), "small": (0, 100), "tiny": (0, 10), "unused": (0, 1)}


@pytest.fixture
def results():
    """Agent a is better on the task with large returns, and agent b on the other two."""
    scores = [[[900, 1000], [1, 2], [0.1, 0.2]], [[100, 200], [3, 4], [0.3, 0.4]]]
    return make_results(scores, agent=["a", "b"], env=TASKS)


@pytest.mark.parametrize("minimize", [False, True])
def test_default_scores_are_ranks_within_each_task(minimize):
    scores = np.random.default_rng(0).integers(8, size=(4, 3, 5))
    results = make_results(scores, x=range(4), env=TASKS)
    normalized = analysis.normalize_scores(results, minimize=minimize)
    for index, task in enumerate(TASKS):
        ranks = stats.rankdata(scores[:, index] * (-1 if minimize else 1)).reshape(4, 5)
        np.testing.assert_allclose(normalized.sel(env=task), (ranks - 1) / 19, atol=1e-12)
    assert analysis.normalize_scores(results.sel(x=0, env="tiny", seed=1)).values.tolist() == [0.5]


def test_outlier_does_not_change_other_scores(results):
    expected = analysis.normalize_scores(results)
    results["eval_return"].loc["b", "large", 0] = -1e30
    np.testing.assert_array_equal(analysis.normalize_scores(results), expected)


def test_reference_scores_map_linearly(results):
    normalized = analysis.normalize_scores(results, reference_scores=REFERENCE_SCORES)
    np.testing.assert_allclose(normalized.sel(agent="b"), [[0.1, 0.2], [0.03, 0.04], [0.03, 0.04]])
    costs = results.sel(env="small").rename(eval_return="cost")
    for reference_scores in (3, 1), {"small": (3, 1)}:
        normalized = analysis.normalize_scores(costs, "cost", reference_scores=reference_scores)
        assert normalized.values.tolist() == [[1, 0.5], [0, -0.5]]


@pytest.mark.parametrize("outcome", ["diverged", "failed", "unscored", "missing"])
def test_run_without_score_has_lowest_score(results, outcome):
    run = {"agent": "a", "env": "large", "seed": 1}
    results = flag_run(results, outcome, **run)
    assert analysis.normalize_scores(results).sel(run) == 0
    options = {"reference_scores": REFERENCE_SCORES}
    assert analysis.normalize_scores(results, **options).sel(run) == -np.inf
    clipped = analysis.normalize_scores(results, min_score=0.05, **options)
    assert clipped.sel(run) == clipped.min() == 0.05
    assert analysis.summary(results).loc["a", "large"][["runs", outcome]].tolist() == [1, 1]


@pytest.mark.parametrize(
    "reference_scores, message",
    [
        ({"larg": (0, 1)}, "no key for the task 'large'; did you mean 'larg'"),
        (REFERENCE_SCORES | {"tiny": (1, 1)}, r"\['tiny'\] must be two different finite"),
        (REFERENCE_SCORES | {"tiny": 5}, "two different finite numbers.*got 5"),
        ("random", "two different finite numbers.*got 'random'"),
        ((0, np.inf), "two different finite"),
        ((1, 0), "worse score first, and higher is better"),
    ],
)
def test_invalid_reference_scores_raise_value_error(results, reference_scores, message):
    with pytest.raises(ValueError, match=message):
        analysis.normalize_scores(results, reference_scores=reference_scores)


def test_best_aggregates_over_tasks(results):
    assert analysis.best(results) == {"agent": "b"}
    assert analysis.best(results.transpose("env", ...), minimize=True) == {"agent": "a"}
    assert analysis.best(results, reference_scores=REFERENCE_SCORES) == {"agent": "a"}
    assert analysis.best(results.sel(env=["large"])) == {"agent": "a"}
    assert analysis.best(results.sel(agent="a")) == {}
    assert analysis.best(flag_run(results, "diverged", agent="b", env="large", seed=0)) == {
        "agent": "a"
    }


def test_ranked_rows_enumerate_dimensions_other_than_env():
    scores = np.arange(6).reshape(2, 1, 3, 1) * np.array([1, 10])[:, None, None]
    results = make_results(scores, agent=["a", "b"], env=["x", "y"], setting=range(3))
    results = results.assign_coords(std=("setting", [7, 8, 9]), suite=("env", ["p", "q"]))
    runs, rows = rank_settings(results, None, None, None)
    assert rows.tolist() == [5, 4, 3, 2, 1, 0]
    assert runs.settings.iloc[4].to_dict() == {"agent": "b", "setting": 1, "std": 8}


@pytest.mark.parametrize(
    "tasks, attrs",
    [
        (["x", "y"], {"envs.x": "CartPole", "envs.y": "Acrobot"}),
        (["CartPole(dt=0.02)", "Acrobot(dt=0.2)"], {}),
    ],
)
def test_each_task_has_its_own_direction(tasks, attrs):
    scores = [[[9, 8, 7, 6], [1, 2, 3, 4]], [[1, 2, 3, 4], [9, 8, 7, 6]]]
    results = make_results(scores, "eval_length", agent=["a", "b"], env=tasks).assign_attrs(attrs)
    assert (analysis.normalize_scores(results).sel(agent="a") > 0.5).all()
    table = analysis.interquartile_means(flag_run(results, "diverged", agent="a", seed=0))
    assert table.loc["a"]["iqm"].tolist() == [6.5, 3.5]


def test_tasks_in_list_of_settings_are_not_compared_silently():
    results = make_results([[1], [2]], setting=[0, 1]).assign_coords(env=("setting", ["x", "y"]))
    with pytest.warns(UserWarning, match="raw scores of different tasks"):
        assert analysis.best(results) == {"setting": 1}
    with pytest.raises(ValueError, match="pass a dict of environments"):
        analysis.normalize_scores(results)
