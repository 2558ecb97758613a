"""The variables that hold an agent's diagnostics."""

import functools

import numpy as np
import pytest
import xarray as xr

import jaxac
from tests.probes import Constant, Recorder
from tests.sweeps.helpers import run_sweep

VARIABLES = {
    "loss/critic": "loss_critic",
    "episode_return": "diagnostic_episode_return",
    "total_steps": "diagnostic_total_steps",
    "key": "diagnostic_key",
    "file": "diagnostic_file",
    "seed": "diagnostic_seed",
    "scale": "diagnostic_scale",  # A grid key.
}


class ReservedNameAgent(Recorder):
    """Its diagnostic number i, from 1, is i times `scale`."""

    scale: float = 1.0

    def learn(self, key, state, step):
        return state, {name: i * self.scale for i, name in enumerate(VARIABLES, start=1)}


run_named_sweep = functools.partial(
    run_sweep,
    {"reporting": ReservedNameAgent(capacity=1), "silent": Recorder(capacity=1)},
    Constant(),
    {"scale": [1, 10]},
    seeds=2,
    episodes=3,
)


def test_reserved_names_are_renamed_and_round_trip(tmp_path):
    results = run_named_sweep(out=tmp_path)
    assert (results["episode_return"] == 5).all() and (results["total_steps"] == 15).all()
    for i, name in enumerate(VARIABLES.values(), start=1):
        assert (results[name].sel(agent="reporting") == i * results["scale"]).all()
    xr.testing.assert_identical(jaxac.load(tmp_path), results)


def test_renamed_diagnostics_survive_interruption(tmp_path, step_counter):
    expected = run_named_sweep(episodes=20)
    step_counter.count, step_counter.limit = 0, 200
    with pytest.raises(KeyboardInterrupt):
        run_named_sweep(episodes=20, out=tmp_path, checkpoint_seconds=1e-9)
    step_counter.limit = np.inf
    xr.testing.assert_identical(run_named_sweep(episodes=20, out=tmp_path), expected)
    assert step_counter.count == 3 * 2 * 100  # The silent agent's two cells are equal.


def test_agent_without_diagnostic_has_nan():
    results = run_named_sweep().sel(agent="silent")
    assert all(results[name].isnull().all() for name in VARIABLES.values())
    assert results["episode_return"].notnull().all()


def test_metrics_selects_diagnostics_by_variable_name():
    names = ["loss_critic", "diagnostic_key"]
    expected = run_named_sweep()[[*names, "diverged", "total_steps"]]
    xr.testing.assert_equal(run_named_sweep(metrics=names), expected)
    with pytest.raises(ValueError, match="did you mean 'loss_critic'"):
        run_named_sweep(metrics="loss/critic")
