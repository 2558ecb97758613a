"""Tests whether each published mean is consistent with a mean of 30 jaxac runs."""

import click
import numpy as np
import pandas as pd
import xarray as xr

from experiments.zhang2016 import rows

RUN_COUNT, RESAMPLE_COUNT = 30, 100_000


def compare_with_published(task: str, results: xr.Dataset) -> pd.DataFrame:
    """Returns, per row and episode, the central 99% interval of resampled 30-run means."""
    resample_indices = np.random.default_rng(0).integers(
        results.sizes["seed"], size=(RESAMPLE_COUNT, RUN_COUNT)
    )
    statistics = {}
    for name in results["agent"].values:
        for episode in rows.EPISODES:
            steps = results["episode_length"].sel(agent=name, episode=episode).values.astype(float)
            low, high = np.quantile(steps[resample_indices].mean(axis=1), [0.005, 0.995])
            published_mean = rows.PUBLISHED.loc[(task, name), f"steps{episode}_mean"]
            statistics[name, episode] = (published_mean, steps.mean(), np.median(steps), low, high)
    table = pd.DataFrame(statistics, index=["paper", "mean", "median", "low", "high"]).T
    return table.assign(inside=table["paper"].between(table["low"], table["high"]))


@click.command(help=__doc__)
@click.option("--seeds", default=300, show_default=True, type=click.IntRange(120))
def main(seeds: int) -> None:
    table = pd.concat(
        {
            task: compare_with_published(task, rows.run_rows(task, seeds=seeds))
            for task in rows.TASKS
        }
    )
    print(table.to_string(float_format="{:.1f}".format))
    print(f"{table['inside'].sum()} of {len(table)} published means lie inside the central 99%.")


if __name__ == "__main__":
    main()
