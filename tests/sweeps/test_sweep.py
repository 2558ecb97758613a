import jax
import numpy as np
import pytest
import xarray as xr

import jaxac
from jaxac import agents, envs, policies
from tests.sweeps.helpers import AGENT, ENV, run_sweep


@pytest.mark.slow
@pytest.mark.parametrize("width", [None, 3])
@pytest.mark.parametrize("budget", [{"episodes": 11}, {"steps": 700}])
def test_each_cell_equals_train(float64, budget, width):
    grid = {"epsilon": [0.5, 0.1], "puddle_cost": [1, 30], "gradient": ["regular", "natural"]}
    options = {**budget, "eval_every": 4 if "episodes" in budget else 300, "eval_episodes": 2}
    results = run_sweep(AGENT, ENV, grid, seeds=[7, 2**32 - 1], width=width, **options)
    unit = next(iter(budget))[:-1]
    assert results["episode_return"].dims == (*grid, "seed", unit)
    assert (
        results[unit].values.tolist() == {"episode": [*range(1, 12)], "step": [300, 600, 700]}[unit]
    )
    for index in np.ndindex(results["diverged"].shape):
        cell = results.isel(dict(zip(results["diverged"].dims, index, strict=True)))
        policy = policies.EpsilonGreedyGaussian(epsilon=cell["epsilon"].item())
        agent = AGENT.replace(policy=policy, gradient=cell["gradient"].item())
        env = ENV.replace(puddle_cost=cell["puddle_cost"].item())
        _, metrics = jaxac.train(jax.random.key(cell["seed"].item()), agent, env, **options)
        assert set(metrics) == set(cell.data_vars)
        for name, values in metrics.items():
            np.testing.assert_allclose(cell[name], values, rtol=1e-7)


def test_other_values_and_grid_sizes_compile_nothing(compilations):
    env = ENV.replace(max_steps=59)  # No other test compiles for this value.
    run_sweep(AGENT, env, {"actor_lr": [0.1, 0.2]}, seeds=2, episodes=14)
    assert compilations
    compilations.clear()
    grid = {"discount": [1, np.float32(0.5), 0], "max_move": [1], "std": np.arange(1, 4)}
    run_sweep(AGENT, env, grid, seeds=40, episodes=14)
    assert not compilations


def test_divergence_is_flagged_and_affects_no_other_run():
    for budget in {"episodes": 9}, {"steps": 600}:
        results = run_sweep(AGENT, ENV, {"critic_lr": [0.05, 1e30]}, seeds=3, width=2, **budget)
        assert results["diverged"].values.tolist() == [[False] * 3, [True] * 3]
        assert results["episode_return"][1].isnull().all()
        assert (results["total_steps"][1] < 10).all()
        expected = run_sweep(AGENT, ENV, seeds=3, width=2, **budget)
        xr.testing.assert_equal(results.isel(critic_lr=0, drop=True), expected)


def test_progress_shows_remaining_time(capsys):
    jaxac.sweep(AGENT, ENV, seeds=5, episodes=13)
    stdout, stderr = capsys.readouterr()
    assert not stdout and "5/5 runs" in stderr and "left]" in stderr


def test_record_every_and_metrics_select_subset_of_results():
    full_results = run_sweep(AGENT, ENV, seeds=2, episodes=13)
    reduced_results = run_sweep(
        AGENT, ENV, seeds=2, episodes=13, record_every=5, metrics="episode_return"
    )
    xr.testing.assert_equal(
        reduced_results,
        full_results[["episode_return", "diverged", "total_steps"]].sel(episode=[5, 10, 13]),
    )


def test_dry_run_describes_remaining_work_and_writes_nothing(tmp_path, capsys):
    grid = {"gradient": ["regular", "natural"], "std": [1, 2]}
    run_sweep(AGENT, ENV, grid, seeds=2, episodes=13, out=tmp_path / "new", dry_run=True)
    assert not list(tmp_path.iterdir())
    run_sweep(AGENT, ENV, grid, seeds=2, episodes=13, out=tmp_path)
    results = run_sweep(AGENT, ENV, grid, seeds=250, episodes=13, out=tmp_path, dry_run=True)
    text = " ".join(capsys.readouterr().out.split())
    assert "1,000, of which 992 remain" in text and "2 to compile" in text and "about 00:" in text
    assert f"results {(6 * 13 * 4 + 10):d}kB" in text
    assert results["finished"].sum() == jaxac.load(tmp_path)["diverged"].size == 8


class WidthFieldEnv(envs.PuddleWorld):
    width: float = 1.0


@pytest.mark.parametrize(
    "change, message",
    [
        (
            {"grid": {"actr_lr": [1]}},
            "not an option of SEGAC or PuddleWorld; did you mean 'actor_lr'",
        ),
        ({"grid": [{}, {"p0": 1}]}, "'p0' is not an option"),
        ({"grid": {"discount": [0.9, 1.5]}}, r"discount must be a number in \[0, 1\], not 1.5"),
        ({"grid": {"std": [[1, 2]]}}, "std must be one number"),
        ({"grid": {"std": []}}, "'std' is empty"),
        ({"grid": {"std": [1, 1.0]}}, "'std' repeats a value"),
        ({"grid": {"std": [1], "policy.std": [2]}}, "sets agent.policy.std twice"),
        ({"grid": {"seed": [1]}}, "cannot be a grid key"),
        (
            {"grid": {"width": [1]}, "env": WidthFieldEnv()},
            "write agent.features.width or env.width",
        ),
        ({"grid": []}, "one or more dicts"),
        ({"grid": "std"}, "dict of axes"),
        ({"agent": {}}, "at least one"),
        ({"seeds": 0}, "seeds must be a whole number"),
        ({"seeds": [1, 1]}, "each once"),
        ({"seeds": [-1]}, "a seed must be"),
        ({"width": 0}, "width must be"),
        ({"record_every": 0}, "record_every must be"),
        ({"checkpoint_seconds": -1}, "checkpoint_seconds must be"),
        ({"metrics": ["episode_retrun"]}, "did you mean 'episode_return'"),
        ({"metrics": "eval_return"}, "needs eval_every"),
        ({"width": 10**9}, "at most .* do"),
        ({"agent": agents.TD3(buffer_size=2e9, hidden=(10**6,) * 2)}, r"one run needs [\d.]+TB"),
        (
            {"seeds": 10**6, "episodes": 10**6},
            "results of 1,000,000 runs need 72.0TB.*record_every",
        ),
        (
            {"grid": dict.fromkeys(["std", "actor_lr", "critic_lr"], range(1, 9999))},
            "settings need",
        ),
    ],
)
def test_invalid_argument_is_rejected_before_compilation(change, message, compilations, tmp_path):
    arguments = {"agent": AGENT, "env": ENV, "seeds": 2, "episodes": 17} | change
    with pytest.raises((TypeError, ValueError, MemoryError), match=message):
        run_sweep(**arguments, out=tmp_path / "out")
    assert not compilations and not (tmp_path / "out").exists()
