"""Times the statistics and plots over several tasks, and measures their peak memory."""

import functools
import os
import time
import tracemalloc
from collections.abc import Callable
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import xarray as xr

from experiments.script import print_table
from jaxac import analysis

CASES = {
    "3 × 3 × 5": (3, 3, 5, 10_000),
    "10 × 30 × 10": (10, 30, 10, 50_000),
    "2,500 × 4 × 10": (2500, 4, 10, 10_000),
    "5 × 4 × 5,000": (5, 4, 5000, 10_000),
}
"""The counts of settings, tasks, seeds and resamples."""


def make_results(setting_count: int, task_count: int, seed_count: int) -> xr.Dataset:
    rng = np.random.default_rng(0)
    curves = rng.standard_normal((setting_count, task_count, seed_count, 100), np.float32)
    coords = {key: ("setting", 10 ** rng.uniform(-5, -1, setting_count)) for key in "abc"}
    coords |= {"env": [f"task {i}" for i in range(task_count)], "step": range(1, 101)}
    coords |= {"setting": range(setting_count), "seed": range(seed_count)}
    dimensions = "setting", "env", "seed", "step"
    return xr.Dataset({"episode_return": (dimensions, curves), "diverged": False}, coords)


def render(plot: Callable, results: xr.Dataset) -> None:
    plot(results).figure.savefig(os.devnull)
    plt.close("all")


def measure_seconds(call: Callable[[], Any]) -> float:
    start_time = time.process_time()
    call()
    return time.process_time() - start_time


def measure_case(*counts: int) -> dict[str, float]:
    results = make_results(*counts[:3])
    baseline = results.isel(setting=0)
    calls = {
        "best": lambda: analysis.best(results),
        "aggregate_scores": lambda: analysis.aggregate_scores(results, resample_count=counts[3]),
        "compute_performance_profiles": lambda: analysis.compute_performance_profiles(results),
        "probability_of_improvement": lambda: analysis.probability_of_improvement(
            results, baseline, average_tasks=True
        ),
    }
    for name in "plot_performance_profiles", "plot_hyperparameters", "learning_curves":
        calls[name] = functools.partial(render, getattr(analysis, name), results)
    measurements = {name: measure_seconds(call) for name, call in calls.items()}
    tracemalloc.start()
    calls["aggregate_scores"]()
    measurements["aggregate_scores, peak MB"] = tracemalloc.get_traced_memory()[1] / 1e6
    tracemalloc.stop()
    return measurements


def main() -> None:
    plt.switch_backend("agg")
    table = pd.DataFrame({name: measure_case(*counts) for name, counts in CASES.items()})
    print_table("CPU seconds, by settings × tasks × seeds", table)


if __name__ == "__main__":
    main()
