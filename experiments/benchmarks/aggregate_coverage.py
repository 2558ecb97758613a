"""Measures by simulation how often each 95% interval over several tasks contains the truth."""

import numpy as np
import pandas as pd
import xarray as xr
from scipy import stats

from experiments.benchmarks.interval_coverage import DISTRIBUTIONS
from jaxac import analysis
from jaxac.analysis.aggregates import STATISTICS

SIZES = (3, 3), (3, 5), (3, 10), (10, 3), (10, 10)
"""Pairs of a task count and a seed count."""
POPULATION_SIZE, RESAMPLE_COUNT = 20_000, 1000
SHIFTS = 0, 0.1, 0.25, 0.5
"""The improvements over the baseline, in normalized score."""


def make_populations(name: str, task_count: int) -> np.ndarray:
    """Returns each task's scores: medians from 0.3 to 0.9, and interquartile ranges of 0.25."""
    distribution = DISTRIBUTIONS[name]
    inverse_cdf = getattr(distribution, "icdf", None) or distribution.ppf
    values = inverse_cdf((np.arange(POPULATION_SIZE) + 0.5) / POPULATION_SIZE)
    values = 0.25 * (values - np.median(values)) / stats.iqr(values)
    return np.linspace(0.3, 0.9, task_count)[:, None] + values


def sample_results(
    rng: np.random.Generator, populations: np.ndarray, row_count: int, seed_count: int
) -> xr.Dataset:
    indices = rng.integers(POPULATION_SIZE, size=(row_count, len(populations), seed_count))
    scores = np.take_along_axis(populations[None], indices, 2)
    variables = {"episode_return": (("trial", "env", "seed"), scores), "diverged": False}
    return xr.Dataset(variables, {"env": [f"task {i}" for i in range(len(populations))]})


def compute_truths(populations: np.ndarray) -> list[float]:
    means, gap = populations.mean(1), np.maximum(1 - populations, 0).mean()
    return [stats.trim_mean(populations, 0.25, None), means.mean(), np.median(means), gap]


def compute_coverage(table: pd.DataFrame, truth: float, prefix: str = "") -> float:
    return ((table[f"{prefix}low"] <= truth) & (truth <= table[f"{prefix}high"])).mean()


def measure_coverage(
    name: str, task_count: int, seed_count: int, trial_count: int
) -> dict[str, float]:
    """Returns each interval's coverage. The profile's and the probability's are minima."""
    rng = np.random.default_rng([2029, task_count, seed_count])
    populations = make_populations(name, task_count)
    results = sample_results(rng, populations, trial_count, seed_count)
    table = analysis.aggregate_scores(
        results, reference_scores=(0, 1), resample_count=RESAMPLE_COUNT
    )
    coverages = {
        statistic: compute_coverage(table, truth, f"{statistic} ")
        for statistic, truth in zip(STATISTICS, compute_truths(populations), strict=True)
    }

    quartiles = np.quantile(populations, [0.25, 0.5, 0.75])
    table = analysis.compute_performance_profiles(
        results, reference_scores=(0, 1), thresholds=quartiles
    )
    coverages["profile"] = min(
        compute_coverage(table.xs(x, level="threshold"), (populations > x).mean())
        for x in quartiles
    )
    coverages["probability"] = min(
        compute_coverage(
            analysis.probability_of_improvement(
                sample_results(rng, populations + shift, trial_count, seed_count),
                results,
                average_tasks=True,
            ),
            populations[0].searchsorted(populations[0] + shift).mean() / POPULATION_SIZE,
        )
        for shift in SHIFTS
    )
    return coverages


def measure_rank_coverage(task_count: int, seed_count: int, trial_count: int) -> dict[str, float]:
    """Returns the coverage of the best of three agents' statistics, with the default ranks."""
    rng = np.random.default_rng([2028, task_count, seed_count])
    populations = make_populations("normal", task_count)
    offsets = xr.DataArray([0, -0.1, -0.2], dims="trial")
    pooled = np.sort(np.add.outer(offsets.values, populations[0]), None)
    truths = compute_truths(pooled.searchsorted(populations[:1]) / len(pooled))
    rows = []
    for _ in range(trial_count):
        results = sample_results(rng, populations, 3, seed_count)
        results["episode_return"] += offsets
        rows.append(analysis.aggregate_scores(results, resample_count=RESAMPLE_COUNT)[:1])
    return {
        statistic: compute_coverage(pd.concat(rows), truth, f"{statistic} ")
        for statistic, truth in zip(STATISTICS[:2], truths, strict=False)
    }


def main() -> None:
    for name in DISTRIBUTIONS:
        print_table(name, {size: measure_coverage(name, *size, 2000) for size in SIZES})
    print_table("normal, ranks", {size: measure_rank_coverage(*size, 500) for size in SIZES})


def print_table(name: str, coverages: dict[tuple[int, int], dict[str, float]]) -> None:
    table = pd.DataFrame(coverages).rename_axis(columns=["tasks", "seeds"])
    print(f"\n{name}: coverage in %\n{(100 * table).round(1)}", flush=True)


if __name__ == "__main__":
    main()
