import numpy as np
import pytest

from jaxac import agents, analysis, envs
from jaxac.sweeps.planning.grid import expand_grid
from tests.analysis.helpers import flag_run, make_results

UNIFORM = np.random.default_rng(0).random(30)


def make_search(**values):
    count = len(next(iter(values.values())))
    results = make_results(np.add.outer(np.arange(count), [0, 2]), setting=range(count))
    return results.assign_coords({key: ("setting", x) for key, x in values.items()})


@pytest.mark.parametrize(
    "values, scale",
    [
        (10 ** (-4 * UNIFORM), "log"),
        (10**-UNIFORM, "log"),
        (UNIFORM, "linear"),
        (1 - 10 ** (-1 - 2 * UNIFORM), "logit"),
        ([32, 64, 128, 256], "log"),
        ([1, 2, 3, 4], "linear"),
        ([0, 1e-4, 1e-3, 1e-2], "symlog"),
        ([-10, -1, 0.1, 100], "linear"),
    ],
)
def test_axis_scale_follows_values(values, scale):
    ax = analysis.plot_hyperparameters(make_search(x=values))
    assert ax.get_xscale() == scale and len(ax.get_xticks()) >= 3
    np.testing.assert_array_equal(ax.lines[0].get_xydata().T, [values, np.arange(len(values)) + 1])
    assert ax.get_xlim()[0] < min(values) and max(values) < ax.get_xlim()[1]


def test_categorical_values_are_literal_ticks():
    results = make_search(**{"a_$\\nope$": ["$\\nope$", "None", "$\\nope$"], "b": [7, 7, 7]})
    ax = analysis.plot_hyperparameters(results)
    assert [text.get_text() for text in ax.get_xticklabels()] == ["$\\nope$", "None"]
    assert ax.lines[0].get_xdata().tolist() == [0, 1, 0] and len(ax.figure.axes) == 1
    ax.figure.canvas.draw()


@pytest.mark.parametrize("minimize", [False, True])
def test_diverged_setting_is_cross_beyond_worst_score(minimize):
    results = flag_run(make_search(x=[1, 2, 3, 4]), "diverged", setting=2, seed=0)
    results = flag_run(results, "missing", setting=1, seed=1)
    ax = analysis.plot_hyperparameters(results, minimize=minimize)
    complete, unfinished, diverged = ax.lines
    assert complete.get_xydata().tolist() == [[1, 1], [4, 4]]
    assert (unfinished.get_xydata().tolist(), unfinished.get_mfc()) == ([[2, 1]], "none")
    ((x, y),) = (diverged.get_transform() - ax.transData).transform(diverged.get_xydata())
    assert x == pytest.approx(3) and diverged.get_marker() == "x"
    assert 4 < y < ax.get_ylim()[1] if minimize else ax.get_ylim()[0] < y < 1
    labels = [text.get_text() for text in ax.figure.legends[0].texts]
    assert labels == ["has diverged runs (1 of 4)", "has unfinished runs (1 of 4)"]


def test_every_setting_may_diverge():
    ax = analysis.plot_hyperparameters(flag_run(make_search(x=[1, 2, 3]), "diverged"))
    assert [line.get_marker() for line in ax.lines] == ["x"] and not len(ax.get_yticks())


def test_tasks_are_normalized_or_separate():
    results = make_results([[[3000], [2000], [1000]], [[2], [3], [1]]], env=["p", "q"], x=[1, 2, 3])
    ax = analysis.plot_hyperparameters(results)
    np.testing.assert_allclose(ax.lines[0].get_ydata(), [0.75, 0.75, 0])
    panels = analysis.plot_hyperparameters(results, average_tasks=False).figure.axes
    assert [x.lines[0].get_ydata().tolist() for x in panels] == [[3000, 2000, 1000], [2, 3, 1]]
    assert panels[1].get_ylabel() == "q\nmean eval return"


def test_agent_is_omitted_where_it_lacks_key():
    grid = {"epsilon": [0.1, 0.2], "hidden": [(4,), (8,)], "dt": [0.1, 0.2]}
    plan = expand_grid({"a": agents.SEGAC(), "b": agents.TD3()}, envs.CartPole(), None, grid)
    labels = {name: values for name, (_, values) in plan.coords.items()}
    results = make_results(np.zeros((2, 2, 2, 2, 1)), **labels).assign_attrs(plan.attrs)
    panels = analysis.plot_hyperparameters(results).figure.axes
    colors = {ax.get_xlabel(): [line.get_color() for line in ax.lines] for ax in panels}
    assert colors == {"epsilon": ["C0"], "hidden": ["C1"], "dt": ["C0", "C1"]}
    panels = analysis.plot_hyperparameters(results.sel(agent="b")).figure.axes
    assert [ax.get_xlabel() for ax in panels] == ["hidden", "dt"]


def test_invalid_keys_raise_value_error():
    with pytest.raises(ValueError, match="did you mean 'actor_lr'"):
        analysis.plot_hyperparameters(make_search(actor_lr=[1, 2]), keys="actor-lr")
    with pytest.raises(ValueError, match="no hyperparameter to plot"):
        analysis.plot_hyperparameters(make_search(actor_lr=[1, 1]))
