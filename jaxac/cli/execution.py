"""Runs a study, and prints and writes its report."""

import inspect
import tempfile
from collections.abc import Mapping
from typing import Any

import click
import xarray as xr

import jaxac
from jaxac.cli import output, reports
from jaxac.cli.messages import locate_errors
from jaxac.cli.studies import Study
from jaxac.sweeps.planning.grid import expand_grid
from jaxac.sweeps.selection.checks import check_stages, make_empty_results


def run_study(study: Study, *, dry_run: bool) -> None:
    options = dict(study.report or {})
    plot_directory = options.pop(
        "plots", None if study.report is None else study.options.get("out")
    )
    with locate_errors("[report]"):
        if options.get("latex") and not plot_directory:
            raise ValueError("latex = true requires out or plots, as the directory to write to")
        if plot_directory:
            # A sweep creates its own directory, so only the nearest existing one is tried.
            parent = next(x for x in (plot_directory, *plot_directory.parents) if x.exists())
            tempfile.TemporaryFile(dir=parent).close()
    if options.keys() - {"latex"}:
        plan = expand_grid(study.agent, study.env, study.options.get("eval_env"), study.grid)
        results = make_empty_results(plan, study.options)
        with locate_errors("[report]"):
            reports.Report.from_options(results, **options).check_options()

    if study.selection is None:
        results = jaxac.sweep(study.agent, study.env, study.grid, **study.options, dry_run=dry_run)
    elif dry_run:
        _describe_first_stage(study)
    else:
        results = _select_settings(study)
    if not dry_run:
        reports.Report.from_options(results, **options).print_and_write(plot_directory)


def _get_grid(study: Study) -> Any:
    """Returns the grid for `select`. The shared grid applies to agents without their own."""
    if not study.agent_grids:
        return study.grid
    return {name: study.agent_grids.get(name, study.grid) or None for name in study.agent}


def _select_settings(study: Study) -> xr.Dataset:
    assert study.selection is not None
    selection = jaxac.select(
        study.agent, study.env, _get_grid(study), **study.options, **study.selection
    )
    is_per_task = study.selection.get("per_task") and isinstance(study.env, Mapping)
    depth = isinstance(study.agent, Mapping) + bool(is_per_task)
    click.echo("\n".join(output.format_selected_settings(selection.setting, depth)))
    return selection.results


def _describe_first_stage(study: Study) -> None:
    """The later stages depend on the first one's results."""
    assert study.selection is not None
    default_stages = inspect.signature(jaxac.select).parameters["stages"].default
    stages = check_stages(study.selection.get("stages", default_stages))
    options: dict[str, Any] = study.options | {
        "seeds": stages[0][0],
        "out": None,
        "keep_states": False,
    }
    grids = _get_grid(study) if study.agent_grids else {None: study.grid}
    for name, grid in grids.items():
        click.echo(
            f"The first stage of [select]{f' for {name}' if name else ''}, if nothing is pruned:"
        )
        jaxac.sweep(
            study.agent[name] if name else study.agent, study.env, grid, **options, dry_run=True
        )
