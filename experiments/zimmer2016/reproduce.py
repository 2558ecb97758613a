"""Compares DENFAC with related agents as Zimmer et al. (2016) do, and runs an ablation study."""

from pathlib import Path

import click
import pandas as pd

from experiments.script import print_table
from experiments.zimmer2016 import report
from experiments.zimmer2016.protocol import AGENTS, TASKS
from experiments.zimmer2016.runs import Study

QUICK_OPTIONS = {"seeds": 2, "tuning_seeds": (), "episodes": 20}


@click.command(help=__doc__)
@click.option("--quick", is_flag=True, help="The comparison alone, untuned: 2 seeds, 20 episodes.")
@click.option("--out", type=Path, default="runs/zimmer2016", show_default=True)
def main(quick: bool, out: Path) -> None:
    study = Study(out / "quick", **QUICK_OPTIONS) if quick else Study(out)
    figure_directory = study.output_directory if quick else Path("figures")

    comparisons = {task: study.run_comparison(task) for task in TASKS}
    for task, results in comparisons.items():
        selected_settings = {name: study.tune_agent(task, name) for name in AGENTS}
        print_table(f"Settings on {task}", pd.DataFrame(selected_settings).T.fillna(""))
        print_table(f"Comparison on {task}", report.make_table(task, results))
    report.plot_poster(comparisons).savefig(figure_directory / "zimmer2016-poster.png")

    if not quick:
        for results in study.run_defaults():
            print_table("Defaults on pendulum", report.make_table("pendulum", results))
        ablations = {task: study.run_ablation(task) for task in ["pendulum", *TASKS]}
        for task, results in ablations.items():
            print_table(f"Ablation on {task}", report.make_table(task, results))
        report.plot_ablation(ablations).savefig(figure_directory / "zimmer2016-ablation.png")
        for task in TASKS:
            print_table(
                f"The published settings at length on {task}",
                report.make_table(task, study.run_published_budget(task)),
            )
    print(f"\nThe figures are in {figure_directory}/")


if __name__ == "__main__":
    main()
