import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxac
from jaxac.training.metrics import Window, measure_saturation
from tests.marks import mark_slow
from tests.probes import ActionRewardEnv, Counter, DiagnosticAgent
from tests.windows import compute_expected_curves

KEY = jax.random.key(0)


@pytest.mark.parametrize(
    "budget",
    [{"steps": 300, "eval_every": 14}, mark_slow({"episodes": 120, "eval_every": 9})],
    ids=["steps", "episodes"],
)
def test_diagnostics_are_window_means(budget):
    """With `eval_every=14`, every second fit follows the last step of a window."""
    _, metrics = jaxac.train(
        KEY, DiagnosticAgent(), Counter(), eval_env=ActionRewardEnv(), **budget
    )
    _, expected = compute_expected_curves(0, **budget)
    assert metrics.keys() == {*expected, "diverged", "total_steps"}
    chex.assert_trees_all_close({name: metrics[name] for name in expected}, expected, rtol=1e-6)


class ConstantActionAgent(jaxac.Agent):
    """Its diagnostics have every type, and two have no finite derivative."""

    action: float = 0.25

    def init(self, key, env):
        return ()

    def explore(self, key, state, obs):
        return jnp.full(1, self.action)

    def learn(self, key, state, step):
        scalars = {"float": 1.5, "int": np.int8(2), "bool": jnp.bool_(True)}
        singular = {"nan": jnp.sqrt(-step.reward), "zero": jnp.sqrt(0 * step.reward)}
        others = {"vector": step.obs, "single": step.action, "none": None, "nested": {"x": 1.0}}
        return state, scalars | singular | others | {"key": key}


def test_only_real_scalars_are_recorded_and_nan_is_not_a_sample():
    _, metrics = jaxac.train(KEY, ConstantActionAgent(), ActionRewardEnv(), episodes=1)
    expected = {
        "float": 1.5,
        "int": 2,
        "bool": 1,
        "nan": np.nan,
        "zero": 0,
        "saturated_fraction": 0,
    }
    expected |= {"episode_length": 1, "episode_return": 0.25, "diverged": False, "total_steps": 1}
    np.testing.assert_equal({name: x.item() for name, x in metrics.items()}, expected)


@pytest.mark.parametrize(
    "action, expected", [([0.98, -0.98], 0), ([0.995, 0.0], 0.5), ([-3.0, 1.0], 1), (1.0, 1)]
)
def test_saturation_counts_dimensions_at_or_beyond_bounds(action, expected):
    assert measure_saturation(jnp.array(action)) == {"saturated_fraction": expected}


def test_agent_diagnostic_replaces_saturated_fraction():
    class ReportingAgent(ConstantActionAgent):
        def learn(self, key, state, step):
            return state, {"saturated_fraction": 7}

    metrics = jaxac.train(KEY, ReportingAgent(), ActionRewardEnv(), episodes=1)[1]
    assert metrics["saturated_fraction"] == 7


def test_step_diagnostic_is_accurate_over_long_window():
    """A plain float32 sum of 0.1 has an error of 4% after 3 million terms."""

    class TenthAgent(ConstantActionAgent):
        def learn(self, key, state, step):
            return state, {"tenth": 0.1}

    options = {"steps": 3_000_000, "window_size": 3_000_000}
    with jax.default_device("cpu"):
        metrics = jaxac.train(KEY, TenthAgent(), ActionRewardEnv(), **options)[1]
    assert metrics["tenth"].item() == pytest.approx(0.1, rel=5e-6)


def test_singular_diagnostics_leave_gradient_finite():
    def compute_return(action):
        agent = ConstantActionAgent(action=action)
        return jaxac.train(KEY, agent, ActionRewardEnv(), episodes=3)[1]["episode_return"].sum()

    assert float(jax.jit(jax.grad(compute_return))(0.25)) == pytest.approx(3)


def test_window_mean_is_accurate_over_30_million_samples():
    """An uncompensated float32 sum of 0.1 stops increasing at 2²¹, which gives a mean of 0.07."""
    with jax.default_device("cpu"):
        empty = Window.from_names(["reward"])
        samples = {"reward": jnp.float32(0.1)}
        window = jax.lax.fori_loop(0, 30_000_000, lambda _, x: x.add_samples(samples), empty)
    assert window.sums[1] == 30_000_000 and window.sums.dtype == np.float32
    assert window.compute_means().item() == pytest.approx(0.1, rel=3e-7)
