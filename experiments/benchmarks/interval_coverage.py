"""Measures by simulation how often each 95% interval of `jaxac.analysis` contains the truth."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy import stats

from jaxac import analysis

SEED_COUNTS = 3, 5, 10, 30
DISTRIBUTIONS = {
    "normal": stats.norm(),
    "exponential": stats.expon(),
    "log-normal": stats.lognorm(1),
    "10% of runs 10σ lower": stats.Mixture(
        [stats.Normal(mu=0, sigma=1), stats.Normal(mu=-10, sigma=1)], weights=[0.9, 0.1]
    ),
}
SHIFTS = 0, 0.25, 0.5, 1, 1.5, 2, 3
"""The improvements over the baseline, in interquartile ranges."""


def measure_coverage(distribution: Any, seed_count: int, trial_count: int) -> dict[str, float]:
    """Returns each interval's coverage. That of the probability is the lowest over `SHIFTS`."""
    rng = np.random.default_rng([2027, seed_count])
    inverse_cdf = getattr(distribution, "icdf", None) or distribution.ppf
    population = inverse_cdf((np.arange(200_000) + 0.5) / 200_000)

    def sample_results(shift: float = 0) -> xr.Dataset:
        scores = rng.choice(population, (trial_count, seed_count)) + shift
        return xr.Dataset({"episode_return": (("trial", "seed"), scores), "diverged": False})

    def compute_coverage(table: pd.DataFrame, truth: float) -> float:
        return ((table["low"] <= truth) & (truth <= table["high"])).mean()

    results = sample_results()
    return {
        "mean": compute_coverage(analysis.summary(results), population.mean()),
        "interquartile mean": compute_coverage(
            analysis.interquartile_means(results), stats.trim_mean(population, 0.25)
        ),
        "probability of improvement": min(
            compute_coverage(
                analysis.probability_of_improvement(sample_results(shift), results),
                population.searchsorted(population + shift).mean() / len(population),
            )
            for shift in stats.iqr(population) * np.array(SHIFTS)
        ),
    }


def main() -> None:
    for name, distribution in DISTRIBUTIONS.items():
        table = pd.DataFrame({n: measure_coverage(distribution, n, 10_000) for n in SEED_COUNTS})
        print(f"\n{name}: coverage in %, by seed count\n{(100 * table).round(1)}", flush=True)


if __name__ == "__main__":
    main()
