"""Learning curves and heat maps with several tasks, several metrics and unfinished runs."""

import matplotlib.pyplot as plt
import numpy as np
import pytest

from jaxac import analysis
from tests.analysis.helpers import flag_run, make_results

AGENTS, TASKS = ["_a $\\nope$", "b & 5%"], ["x_$\\nope$", "y"]


@pytest.fixture
def results():
    scores = np.arange(12).reshape(2, 2, 3) * np.array([1, 100])[:, None]
    results = make_results(scores, agent=AGENTS, env=TASKS)
    ones = 0 * results["eval_return"] + 1
    return results.assign(
        critic_loss=ones * [1, 1e3, 1e6],
        q_value=ones * [1, -2, -1e9],
        entropy=(ones * [3, 2, 1]).where(results["agent"] == AGENTS[0]),
    )


def get_legend_labels(ax):
    (legend,) = ax.figure.legends
    return [text.get_text() for text in legend.texts]


def test_each_task_has_panel_with_same_colors(results):
    ax = analysis.learning_curves(flag_run(results, "failed", agent=AGENTS[0], env="y", seed=0))
    left, right = ax.figure.axes
    assert ax is left and [left.get_title(), right.get_title()] == TASKS
    assert [panel.lines[1].get_ydata()[-1] for panel in (left, right)] == [7, 1000]
    assert [panel.lines[0].get_marker() for panel in (left, right)] == ["", "X"]
    for lines in left.lines, right.lines, ax.figure.legends[0].get_lines():
        assert [line.get_color() for line in lines] == ["C0", "C1"]
    assert get_legend_labels(ax) == [f"{AGENTS[0]} (1 failed)", AGENTS[1]]
    ax.figure.canvas.draw()


def test_panels_divide_given_axes(results):
    figure, (other, ax) = plt.subplots(2)
    assert analysis.learning_curves(results, ax=ax) is ax
    assert len(figure.axes) == 3 and not other.lines
    assert all(x.get_position().y1 < other.get_position().y0 for x in figure.axes[1:])
    assert figure.get_size_inches().tolist() == plt.rcParams["figure.figsize"]


def test_all_metrics_of_one_run_skip_unrecorded_ones(results):
    figure = analysis.learning_curves(results.sel(agent=AGENTS[1], env="y", seed=2), "all").figure
    scales = {ax.get_ylabel(): ax.get_yscale() for ax in figure.axes}
    assert scales == {"eval return": "linear", "critic loss": "log", "q value": "symlog"}
    assert figure.get_suptitle() == "agent=b & 5%, env=y, seed=2"


def test_metrics_are_rows_and_tasks_are_columns(results):
    ax = analysis.learning_curves(results, ["entropy", "critic_loss"], log_scale=False)
    panels = ax.figure.axes
    assert [x.get_ylabel() for x in panels] == ["entropy", "", "critic loss", ""]
    assert [x.get_title() for x in panels] == [*TASKS, "", ""]
    assert {x.get_yscale() for x in panels} == {"linear"} and get_legend_labels(ax) == AGENTS


def test_show_seeds_draws_each_run(results):
    selection = flag_run(results, "diverged", seed=1).sel(agent=AGENTS[1], env="y")
    ax = analysis.learning_curves(selection, show_seeds=True)
    assert [line.get_ydata()[-1] for line in ax.lines[1:]] == [900, 1000, 1100]
    assert [line.get_marker() for line in ax.lines[1:]] == ["", "X", ""] and not ax.collections


def test_unfinished_runs_count_as_far_as_they_have_values():
    results = flag_run(make_results([10, 20, 60]), "missing")
    results["eval_return"].values[[0, 1, 1, 2, 2, 2], [2, 1, 2, 0, 1, 2]] = np.nan
    results = results.assign_attrs(eval_every=100)
    (line,) = analysis.learning_curves(results).lines
    assert line.get_xydata().tolist() == [[100, 13], [200, 9]]
    assert analysis.scores(results, at=100).isnull().all()
    assert analysis.summary(results, at=100).iloc[0][["runs", "missing"]].tolist() == [0, 3]


def test_wide_band_does_not_set_axis_limits():
    ax = analysis.learning_curves(make_results([10, 20]))
    assert ax.collections[0].get_paths()[0].vertices[:, 1].max() > 70
    assert ax.get_ylim() == pytest.approx((8, 20), abs=1)


def test_plots_accept_results_without_any_value(results):
    results = flag_run(results, "missing").assign_attrs(eval_every=100)
    results = results.map(lambda x: x * np.nan if "step" in x.dims else x, keep_attrs=True)
    assert len(analysis.learning_curves(results, "all").figure.axes) == 2
    run = flag_run(results.drop_vars("finished"), "diverged").assign(total_steps=37)
    ax = analysis.learning_curves(run.isel(agent=1, env=1, seed=0), "all")
    assert ax.texts[0].get_text() == "no recorded values"
    assert ax.figure.get_suptitle().endswith("seed=0; stopped at step 37")
    assert analysis.heat_map(results, "agent", "env").images[0].get_array().mask.all()


def test_every_agent_gets_its_best_settings():
    scores = np.add.outer([100, 0, 50], np.arange(5))[:, None, :, None] * np.ones((2, 1, 2))
    results = make_results(scores, agent=["a", "b", "c"], env=TASKS, x=range(5))
    ax = analysis.learning_curves(results)
    assert get_legend_labels(ax) == [f"{name}, x={x}" for name in "abc" for x in (4, 3)]
    assert ax.figure.legends[0].get_title().get_text() == "best 2 of 5 settings per agent"
    ax = analysis.plot_performance_profiles(make_results(np.eye(12), agent=[*"abcdefghijkl"]))
    assert len({(line.get_color(), line.get_linestyle()) for line in ax.lines}) == 12


def test_heat_map_normalizes_each_task():
    scores = np.arange(4).reshape(2, 1, 2, 1) * np.array([-1000, 1, 1])[:, None, None]
    results = make_results(scores, a=[0, 1], env=["x", "y", "z"], b=[0, 1])
    ax = analysis.heat_map(results, "b", "a")
    np.testing.assert_allclose(ax.images[0].get_array(), np.array([[3, 4], [5, 6]]) / 9)
    assert ax.figure.axes[1].get_ylabel() == "mean rank-normalized eval return"
    image = analysis.heat_map(results, "env", "a").images[0]
    np.testing.assert_allclose(image.get_array(), np.array([[3, 1, 1], [1, 3, 3]]) / 3)


@pytest.mark.parametrize(
    "options, error, message",
    [
        ({"metric": ["entropy", "critic_los"]}, ValueError, "did you mean 'critic_loss'"),
        ({"metric": []}, ValueError, "non-empty list"),
        ({"metric": ["entropy", "diverged"]}, ValueError, "no episode or step dimension"),
        ({"ax": [None, None]}, TypeError, "ax must be one Axes"),
    ],
)
def test_invalid_argument_is_rejected(results, options, error, message):
    with pytest.raises(error, match=message):
        analysis.learning_curves(results, **options)
