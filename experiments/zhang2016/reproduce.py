"""Runs Tables 1 and 2 of Zhang et al. (2016) with 30 seeds, and draws Figures 1 to 3."""

from pathlib import Path

import click
import pandas as pd
import xarray as xr

from experiments.zhang2016 import figures, rows
from jaxac import analysis


def make_table(task: str, results: xr.Dataset) -> pd.DataFrame:
    """Returns the steps to the goal, as mean ± standard deviation, with the published values."""
    published, columns, format_mean_std = rows.PUBLISHED.xs(task), {}, "{:.1f} ± {:.1f}".format
    for episode in rows.EPISODES:
        summary, title = (
            analysis.summary(results, "episode_length", at=episode),
            f"episode {episode}",
        )
        mean, std = published[f"steps{episode}_mean"], published[f"steps{episode}_std"]
        columns[title, "paper"] = mean.combine(std, format_mean_std)
        columns[title, "jaxac"] = summary["mean"].combine(summary["std"], format_mean_std)
        columns[title, "median"] = summary["median"]
    columns["", "diverged"] = summary["diverged"]
    return pd.DataFrame(columns).rename_axis(None)


@click.command(help=__doc__)
@click.option("--seeds", default=30, show_default=True)
@click.option("--figures", "figure_directory", type=Path, default="figures", show_default=True)
def main(seeds: int, figure_directory: Path) -> None:
    figure_directory.mkdir(parents=True, exist_ok=True)
    figures.plot_perturbations().savefig(figure_directory / "zhang2016-figure1.png")
    for number, task in enumerate(rows.TASKS, start=1):
        results = rows.run_rows(task, seeds=seeds)
        print(f"\nTable {number}, {task}: steps to the goal over {seeds} runs")
        print(make_table(task, results).to_string(), end="\n\n")
        figures.plot_comparison(task, results).savefig(
            figure_directory / f"zhang2016-figure{number + 1}.png"
        )
    print(f"The figures are in {figure_directory}/")


if __name__ == "__main__":
    main()
