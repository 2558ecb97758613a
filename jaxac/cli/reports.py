"""The tables and plots of a sweep's results."""

import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click
import numpy as np
import xarray as xr

from jaxac import analysis
from jaxac.analysis.metrics import get_signs, resolve_ranking_metric
from jaxac.analysis.normalization import ReferenceScores
from jaxac.analysis.scoring import At, get_time_dimension
from jaxac.cli import output, registry
from jaxac.cli.messages import print_warnings


@dataclasses.dataclass(frozen=True)
class Report:
    """Results, and how to score them."""

    results: xr.Dataset
    metric: str
    at: At = None
    minimize: bool | None = None
    reference_scores: ReferenceScores = None
    latex: bool = False

    @classmethod
    def from_options(
        cls, results: xr.Dataset, metric: str | None = None, **options: Any
    ) -> "Report":
        metric = metric and (registry.match_name(metric, map(str, results)) or metric)
        return cls(results, resolve_ranking_metric(metric, results), **options)

    @property
    def scoring(self) -> dict[str, Any]:
        return {"at": self.at, "minimize": self.minimize, "reference_scores": self.reference_scores}

    @property
    def has_aggregates(self) -> bool:
        """Whether there are several tasks, with scores that can be normalised."""
        has_direction = not np.isnan(get_signs(self.results, self.metric, self.minimize)).any()
        return self.results.sizes.get("env", 1) > 1 and (
            has_direction or bool(self.reference_scores)
        )

    def check_options(self) -> None:
        analysis.scores(self.results, self.metric, at=self.at)
        if self.reference_scores is not None:
            analysis.normalize_scores(self.results, self.metric, **self.scoring)

    def print_and_write(self, output_directory: Path | None) -> None:
        """Prints the tables. Given a directory, it also writes the plots and any LaTeX to it."""
        results, metric = self.results, self.metric
        has_runs = bool(results.get("finished", np.True_).any())
        with print_warnings():
            tables = {"summary": analysis.summary(results, metric, at=self.at)}
            if has_runs and self.has_aggregates:
                tables["aggregates"] = analysis.aggregate_scores(results, metric, **self.scoring)
            click.echo(output.format_summary(results, metric, **self.scoring, **tables))
            if output_directory and has_runs:
                output_directory.mkdir(parents=True, exist_ok=True)
                for path in self._write_plots(output_directory):
                    click.echo(f"Wrote {path}")
                for name, table in tables.items() if self.latex else ():
                    path = output_directory / f"{metric}_{name}.tex"
                    path.write_text(table.format_intervals().to_latex(), encoding="utf-8")
                    click.echo(f"Wrote {path}")

    def _write_plots(self, output_directory: Path) -> Iterator[Path]:
        import matplotlib.pyplot as plt

        plt.switch_backend("agg")
        for name, ax in self._draw_plots():
            ax.figure.savefig(path := output_directory / f"{self.metric}_{name}.png", dpi=150)
            plt.close(ax.figure)
            yield path

    def _draw_plots(self) -> Iterator[tuple[str, Any]]:
        """Yields those plots that apply. The heat map is over the two largest grid dimensions."""
        results, metric, scoring = self.results, self.metric, self.scoring
        if get_time_dimension(results[metric]):
            yield (
                "learning_curves",
                analysis.learning_curves(results, metric, minimize=self.minimize),
            )
        sizes = {str(name): size for name, size in results["diverged"].sizes.items() if size > 1}
        names = sorted(sizes.keys() - {"seed", "env"}, key=lambda x: (-sizes[x], [*sizes].index(x)))
        if len(names) > 1:
            yield "heat_map", analysis.heat_map(results, names[0], names[1], metric, **scoring)
        keys = [
            x for x in results.coords.values() if x.dims == ("setting",) and x.name != "setting"
        ]
        if any(len(set(map(str, key.values))) > 1 for key in keys):
            yield "hyperparameters", analysis.plot_hyperparameters(results, metric, **scoring)
        if self.has_aggregates:
            yield (
                "performance_profiles",
                analysis.plot_performance_profiles(results, metric, **scoring),
            )
