"""Shared code of the experiment scripts: output paths, concatenation, printing and plotting."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure


def make_command(name: str) -> Callable[[Callable[[Path], Figure]], click.Command]:
    """Returns a decorator that makes a CLI command of `study(output_directory) -> Figure`."""

    def decorate(run_study: Callable[[Path], Figure]) -> click.Command:
        @click.command(help=run_study.__doc__)
        @click.option("--out", default="runs", type=click.Path(path_type=Path), show_default=True)
        @click.option("--figures", default="figures", type=click.Path(path_type=Path))
        def main(out: Path, figures: Path) -> None:
            figures.mkdir(parents=True, exist_ok=True)
            run_study(out / name).savefig(figures / f"{name}.png", dpi=110)

        return main

    return decorate


def stack_results(named_results: dict[str, xr.Dataset], dimension: str = "agent") -> xr.Dataset:
    """Concatenates results along a new `dimension`, dropping their non-index coordinates."""
    parts = [
        x.reset_coords(drop=True).expand_dims({dimension: [k]}) for k, x in named_results.items()
    ]
    return xr.concat(parts, dimension)


def create_subplots(row_count: int, column_count: int, **options: Any) -> tuple[Figure, Any]:
    figure = Figure((4.6 * column_count, 3.4 * row_count), layout="constrained")
    return figure, figure.subplots(row_count, column_count, **options)


def plot_intervals(ax: Any, table: pd.DataFrame, **style: Any) -> None:
    """Plots a summary table's means against its index, with their intervals as error bars."""
    errors = table["mean"] - table["low"], table["high"] - table["mean"]
    ax.errorbar(table.index, table["mean"], errors, capsize=2, markersize=4, **style)


def print_table(title: str, table: pd.DataFrame) -> None:
    print(f"\n{title}\n{table.to_string(float_format='{:.4g}'.format)}", flush=True)
