"""A sweep's compiled program does not depend on the budget."""

import functools

import chex
import jax
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import jaxac
from jaxac.sweeps.execution import program
from jaxac.training.budget import make_budget
from jaxac.training.state import Setup
from tests.marks import mark_slow
from tests.probes import ActionRewardEnv, Counter, DiagnosticAgent
from tests.sweeps.helpers import run_sweep
from tests.training.helpers import get_program_arguments, start_cpu_batch
from tests.windows import compute_expected_curves

run_probe_sweep = functools.partial(
    run_sweep, DiagnosticAgent(), Counter(), seeds=3, eval_env=ActionRewardEnv()
)
parametrize_width = pytest.mark.parametrize("width", [1, 2], ids=["sequential", "vectorized"])


@pytest.mark.slow
@parametrize_width
def test_other_budget_compiles_nothing(width, compilations):
    run_probe_sweep(episodes=5, eval_every=2, width=width)
    compilations.clear()
    for budget, row_count in [
        ({"episodes": 9, "eval_every": 2}, 9),
        ({"episodes": 5, "eval_every": 3}, 5),
        ({"episodes": 900, "eval_every": 100, "record_every": 8}, 117),
        ({"steps": 40, "eval_every": 7}, 6),
        ({"steps": 2000, "eval_every": 2}, 1000),
    ]:
        assert run_probe_sweep(**budget, width=width)["eval_return"].shape == (3, row_count)
    assert not compilations


@pytest.mark.parametrize("is_vectorized", [False, True])
def test_slot_state_and_chunk_output_sizes_are_independent_of_budget(is_vectorized):
    shapes = []
    for options in {"episodes": 2}, {"episodes": 10**5}, {"steps": 10**9, "record_every": 3}:
        budget = make_budget(3, eval_every=10**4, **options)
        setup = Setup(agent=DiagnosticAgent(), env=Counter(), eval_env=ActionRewardEnv())
        batch, _ = start_cpu_batch(setup, budget, run_count=2, is_vectorized=is_vectorized)
        run_chunk, _ = program.make_program((jax.devices("cpu")[0],), is_vectorized)
        shapes.append(run_chunk.eval_shape(*get_program_arguments(batch)))
    chex.assert_trees_all_equal_shapes_and_dtypes(*shapes)
    assert shapes[0][1].rows.shape == (2, program.get_row_capacity(is_vectorized), 8)


@parametrize_width
@settings(max_examples=20)
@given(
    unit=st.sampled_from(["episode", "step"]),
    total=st.integers(1, 1300),
    eval_every=st.integers(1, 30),
    record_every=st.integers(1, 5),
)
@example(unit="episode", total=1100, eval_every=9, record_every=1)
@example(unit="episode", total=1101, eval_every=9, record_every=2)
@example(unit="step", total=1025, eval_every=1, record_every=1)
@example(unit="step", total=2051, eval_every=2, record_every=2)
@example(unit="step", total=512, eval_every=1, record_every=1)
def test_curves_match_numpy_windows(width, unit, total, eval_every, record_every):
    budget = {f"{unit}s": total, "eval_every": eval_every, "record_every": record_every}
    results = run_probe_sweep(**budget, width=width)
    for seed in range(3):
        row_ends, expected = compute_expected_curves(seed, **budget)
        np.testing.assert_array_equal(results[unit], row_ends)
        actual = {name: results[name].values[seed] for name in expected}
        chex.assert_trees_all_close(actual, expected, rtol=1e-6)


@parametrize_width
@pytest.mark.parametrize("record_every", [1, 2])
@pytest.mark.parametrize(
    "budget",
    [{"episodes": 1100, "eval_every": 9}, mark_slow({"steps": 2200, "eval_every": 2})],
    ids=["episodes", "steps"],
)
def test_curves_longer_than_row_capacity_equal_train(budget, record_every, width):
    results = run_probe_sweep(**budget, record_every=record_every, width=width).sel(seed=2)
    assert results["episode_return"].size > program.get_row_capacity(width > 1)
    _, metrics = jaxac.train(
        jax.random.key(2), DiagnosticAgent(), Counter(), eval_env=ActionRewardEnv(), **budget
    )
    rows = results["episode"].values - 1 if "episodes" in budget else slice(None)
    expected = {name: np.asarray(x)[rows] if x.ndim else x for name, x in metrics.items()}
    chex.assert_trees_all_close({k: x.values for k, x in results.items()}, expected, rtol=1e-7)
