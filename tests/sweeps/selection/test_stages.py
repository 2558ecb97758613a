import functools

import jax
import jax.numpy as jnp
import pytest
import xarray as xr

import jaxac
from tests.probes import Constant, Recorder
from tests.sweeps.helpers import AGENT, ENV


class NoisyRewardEnv(Constant):
    """The reward is `a - |b|` plus normal noise of scale `noise_scale`; a >= 100 diverges."""

    max_steps: int = 1
    a: float = 0.0
    b: float = 0.0
    noise_scale: float = 1.0

    def step(self, key, t, action):
        reward = self.a - abs(self.b) + self.noise_scale * jax.random.normal(key)
        return t, jnp.array([0.5]), reward / (self.a < 100), False


select = functools.partial(jaxac.select, Recorder(capacity=1), episodes=1, progress=False)


@pytest.mark.slow
def test_select_returns_best_non_diverging_setting(tmp_path):
    grid = {"a": [1, 100, 3, 2], "b": [-2, -1, 0, 1]}
    selection = select(NoisyRewardEnv(), grid, stages=[(2, 6), (40, 1)], seeds=25, out=tmp_path)
    assert selection.setting == {"a": 3, "b": 0}
    assert [stage["diverged"].shape for stage in selection.stages] == [(4, 4, 2), (6, 40)]
    seeds = [
        seed
        for results in (*selection.stages, selection.results)
        for seed in results["seed"].values
    ]
    assert len(set(seeds)) == 2 + 40 + 25
    assert jaxac.load(tmp_path / "winner")["a"] == 3


def test_final_score_has_no_selection_bias():
    """Every setting has mean 0, but the selected one scores higher on its selection seed."""
    selection = select(
        NoisyRewardEnv(), [{"noise_scale": x} for x in (-1, 1)], stages=[(1, 1)], seeds=2000
    )
    assert selection.stages[0]["episode_return"].max() > 0.2
    assert abs(selection.results["episode_return"].mean()) < 0.07


@pytest.mark.parametrize("stages", [[], [(2,)], [(2, 0)], 3])
def test_select_rejects_invalid_stages(stages):
    with pytest.raises((TypeError, ValueError), match="stages must"):
        select(NoisyRewardEnv(), {"a": [1, 2]}, stages=stages)


@pytest.mark.parametrize(
    "options, message",
    [
        ({"metric": "episode_retrun"}, "did you mean 'episode_return'"),
        ({"metric": "eval_return"}, "only with eval_every"),
        ({"metric": "episode_return", "metrics": ["episode_length"]}, "is not in results"),
        ({"metric": "episode_length"}, "no known direction"),
        ({"metric": "total_steps", "at": 1}, "at must be None"),
        ({"at": slice(2, 5)}, "beyond the last recorded episode"),
        ({"at": 3, "record_every": 2}, "selects no recorded episode"),
        ({"at": 3, "eval_every": 2}, "selects no evaluation"),
    ],
)
def test_select_rejects_invalid_score_before_training(options, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        select(NoisyRewardEnv(), {"a": [1, 2]}, episodes=4, out=tmp_path, **options)
    assert not any(tmp_path.iterdir())


@pytest.mark.slow
def test_select_ranks_by_evaluation_if_recorded(tmp_path):
    """The evaluation reward is the training reward with the opposite sign of `a`."""

    class OpposedEnv(NoisyRewardEnv):
        @property
        def test_task(self):
            return self.replace(a=-self.a)

    env, options = OpposedEnv(noise_scale=0), {"stages": [(1, 1)], "seeds": 1, "eval_every": 1}
    setting = select(env, {"env.a": [1, 2]}, **options).setting
    assert env.replace(**setting).a == 1 and Recorder().replace(**setting) == Recorder()
    assert select(env, {"a": [1, 2]}, metric="episode_return", **options).setting == {"a": 2}
    assert select(env, [setting], out=tmp_path, **options).setting == {"env.a": 1}


def test_saved_selection_extends_to_a_grid_with_another_winner(tmp_path):
    options = {"stages": [(3, 2), (2, 1)], "seeds": 2, "episodes": 13, "progress": False}
    run_selection = functools.partial(jaxac.select, AGENT, ENV, **options)
    first = run_selection({"puddle_cost": [5, 9]}, out=tmp_path)
    grid = {"puddle_cost": [0, 5, 9]}
    second, expected = run_selection(grid, out=tmp_path), run_selection(grid)
    assert second.setting == expected.setting != first.setting
    for name, selection in ("winner", expected), ("winner-previous1", first):
        xr.testing.assert_equal(jaxac.load(tmp_path / name).isel(setting=0), selection.results)
