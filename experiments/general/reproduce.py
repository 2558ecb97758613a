"""Runs the studies of docs/general.md, prints their tables and draws their figures.

STUDIES selects some of them. An interrupted study resumes. "xqc" needs an accelerator.
"""

from pathlib import Path

import click

from experiments.general import crossq, reports
from experiments.general.studies import STUDIES
from experiments.script import print_table

NAMES = [*STUDIES, "crossq"]


@click.command(help=__doc__)
@click.argument("studies", nargs=-1, type=click.Choice(NAMES))
@click.option("--out", default="runs/general", type=click.Path(path_type=Path), show_default=True)
@click.option("--figures", default="figures", type=click.Path(path_type=Path), show_default=True)
def main(studies: tuple[str, ...], out: Path, figures: Path) -> None:
    figures.mkdir(parents=True, exist_ok=True)
    for name in studies or [name for name in NAMES if name != "xqc"]:
        if name == "crossq":
            print_table("Steps to the target return", crossq.count_steps(out / name))
            continue
        figure = reports.report_study(name, STUDIES[name].run(out / name, checkpoint_seconds=60))
        figure.savefig(figures / f"general-{name}.png", dpi=110)


if __name__ == "__main__":
    main()
