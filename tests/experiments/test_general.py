"""The general agent's reports, on results with known values."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from experiments.general import crossq, reports, studies


def make_results(tasks, steps, returns, lengths=1000):
    """One agent with two seeds. `returns` and `lengths` broadcast to (env, seed, step)."""
    dimensions, shape = ("agent", "env", "seed", "step"), (1, len(tasks), 2, len(steps))
    return xr.Dataset(
        {
            "eval_return": (dimensions, np.broadcast_to(returns, shape).astype(float)),
            "eval_length": (dimensions, np.broadcast_to(lengths, shape).astype(float)),
            "diverged": (dimensions[:3], np.zeros(shape[:3], bool)),
        },
        coords={"agent": ["GENERAL"], "env": list(tasks), "seed": [0, 1], "step": steps},
    )


def test_returns_are_compared_at_the_published_steps():
    results = make_results(studies.MUJOCO_TASKS, [50_000, 70_000, 100_000], [[1, 0, 5], [3, 0, 9]])
    table = reports.compare_with_xqc(results)
    assert len(table) == 8
    assert table.loc[(50_000, "Ant-v4"), "ratio"] == pytest.approx(2 / 1249.3)
    assert table.loc[(100_000, "Hopper-v4"), "ratio"] == pytest.approx(7 / 2828.2)


def test_solved_seeds_are_counted_at_the_end_and_at_any_evaluation():
    returns, lengths = [[1, 0.9], [-101, -99]], [[1000, 90], [1000, 1000]]
    table = reports.count_solved_seeds(make_results(studies.PAPER_TASKS, [1, 2], returns, lengths))
    assert table.T.to_dict("list") == {
        "MountainCar": [1, 1],
        "PuddleWorld": [1, 1],
        "CartPole": [2, 2],
        "Acrobot": [0, 1],
    }


@pytest.mark.parametrize("target_return, expected", [(-200, 500), (-150, 1000), (0, np.inf)])
def test_first_step_is_that_of_the_first_evaluation_at_the_target(target_return, expected):
    returns = pd.Series([-900, -200, -400, -140], [250, 500, 750, 1000])
    assert crossq.find_first_step(returns, target_return) == expected


def test_ablations_are_paired_with_general_by_seed():
    general = make_results(["MountainCar"], [1, 2], [[-900, -100], [-30, -10]])
    ablated = make_results(["MountainCar"], [1, 2], [[-904, -104], [-32, -20]])
    results = xr.concat([general, ablated.assign_coords(agent=["ablated"])], "agent")
    (row,) = reports.subtract_general(results).itertuples()
    # The differences are -4 and -6, and t is 12.706 with one degree of freedom.
    assert (row.mean, row.high) == pytest.approx((-5, -5 + 12.706), abs=1e-3)
