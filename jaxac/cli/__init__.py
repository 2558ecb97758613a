"""The command-line interface. Commands import JAX lazily, so that `--help` is fast."""

import contextlib
import signal
import sys
from pathlib import Path
from typing import Any

import click

import jaxac
from jaxac.cli.arguments import SweepCommand, normalize_option_name
from jaxac.cli.messages import INPUT_ERRORS, locate_errors, print_warnings


class _ErrorReportingGroup(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:  # click exits silently when the reader, such as `head`, closes.
            raise
        except (click.UsageError, *INPUT_ERRORS) as error:
            message = error.format_message() if isinstance(error, click.UsageError) else error
            click.echo(f"Error: {message}".replace("overwrite=True", "--overwrite"), err=True)
            ctx.exit(2)
        except SystemExit as error:
            if error.code == 128 + signal.SIGTERM:
                message = "Stopped by SIGTERM. With --out, the same command resumes the sweep."
                click.echo(message, err=True)
            raise


@click.group(
    cls=_ErrorReportingGroup,
    context_settings={
        "help_option_names": ["-h", "--help"],
        "token_normalize_func": normalize_option_name,
    },
)
@click.version_option(package_name="jaxac")
def main() -> None:
    """Continuous-action actor-critic learning in pure JAX."""
    if str(Path.cwd()) not in sys.path:  # For `module:Class`. An installed command lacks it.
        sys.path.append(str(Path.cwd()))


@main.command(cls=SweepCommand)
@click.argument("agent", metavar="STUDY.toml | AGENT")
@click.argument("env", required=False, metavar="ENV")
@click.argument("options", nargs=-1, metavar="[NAME=VALUE,VALUE...]...")
@click.option("--seeds", help="A count, or seeds: 3,7 or 100-129.  [default: 10]")
@click.option("--episodes", metavar="N", help="The budget in episodes.")
@click.option("--steps", metavar="N", help="The budget in steps.")
@click.option("--eval-every", metavar="N", help="Evaluation interval, in the budget's unit.")
@click.option("--eval-episodes", metavar="N", help="Episodes per evaluation.  [default: 10]")
@click.option(
    "--window-size", metavar="N", help="Steps per point of a curve, without --eval-every."
)
@click.option("--record-every", metavar="N", help="Keep each N-th episode or window, and the last.")
@click.option("--metrics", metavar="NAME,NAME", help="The curves to keep.  [default: all]")
@click.option("--keep-states/--no-keep-states", default=None, help="Keep each run's trained agent.")
@click.option(
    "--out", type=click.Path(path_type=Path), help="Directory to save to and resume from."
)
@click.option("--tensorboard", type=click.Path(path_type=Path), help="Directory for live curves.")
@click.option("--checkpoint-seconds", metavar="S", help="Checkpoint interval.  [default: 10]")
@click.option(
    "--assume-same-code", is_flag=True, default=None, help="Resume even if the code has changed."
)
@click.option("--width", metavar="N", help="Runs per batch on each core or device.")
@click.option("--workers", metavar="N", help="Processes for Gymnasium.  [default: one per core]")
@click.option(
    "--engine",
    type=click.Choice(["auto", "xla", "kernel"], case_sensitive=False),
    help="XLA's loop, or one GPU kernel for a block of steps.  [default: auto]",
)
@click.option("--dry-run", is_flag=True, help="Print the sweep's estimated cost, and exit.")
@click.option("--progress/--no-progress", default=None, help="Show a progress bar.")
def sweep(
    agent: str, env: str | None, options: tuple[str, ...], dry_run: bool, **flags: Any
) -> None:
    """Train every setting with every seed, and print a table.

    AGENT and ENV are comma-separated lists of names; `jaxac list` shows the names and options.
    AGENT may be a preset: preset:pendulum.
    ENV may come from another library: gymnasium:NAME, gymnax:NAME or playground:NAME.
    Either may be one's own: module:Class.
    A study file replaces both, and flags and NAME=VALUE arguments override it.

    \b
    jaxac sweep segac puddle-world discount=1 actor_lr=0.001,0.005 epsilon=0.01,1 --episodes 100
    jaxac sweep study.toml --seeds 3
    """
    from jaxac.cli import execution, studies

    flags = {name: value for name, value in flags.items() if value is not None}
    study = studies.parse_arguments(agent, env, options, flags)
    with contextlib.chdir(study.directory):
        execution.run_study(study, dry_run=dry_run)


@main.command()
@click.argument("directory", type=click.Path(path_type=Path))
@click.option("--metric", help="[default: eval_return if it was recorded, else episode_return]")
@click.option("--at", help="An episode or step, or a range to average: 91-100.  [default: last]")
@click.option(
    "--minimize/--maximize", default=None, help="The metric's direction, where it is not known."
)
@click.option(
    "--plots", type=click.Path(path_type=Path), help="Plot directory.  [default: DIRECTORY]"
)
@click.option("--latex", is_flag=True, help="Also write the tables as LaTeX, beside the plots.")
def report(directory: Path, at: str | None, plots: Path | None, **options: Any) -> None:
    """Print a saved sweep's table, and write its plots."""
    from jaxac.cli import parsing, reports

    time_selection = parsing.parse_time_selection(at)
    with print_warnings():
        results = jaxac.load(directory)
    sweep_report = reports.Report.from_options(results, at=time_selection, **options)
    with locate_errors(f"--at {at}") if at else contextlib.nullcontext():
        sweep_report.check_options()
    default_directory = directory.parent if directory.is_file() else directory
    sweep_report.print_and_write((plots or default_directory).expanduser())


def _load_agent(source: Path, task: str | None, like: str | None, env: Any = None) -> Any:
    """Returns a saved agent, or the best one of a sweep that kept its states."""
    from jaxac.cli import components

    options = {"like": like and components.create_agent(like), "env": env}
    if source.expanduser().is_dir():
        return jaxac.analysis.load_best_agent(jaxac.load(source), task=task, **options)
    return jaxac.Trained.load(source, **options)


_source_argument = click.argument("source", type=click.Path(path_type=Path))
_path_argument = click.argument("path", type=click.Path(path_type=Path))
_task_option = click.option("--task", help="The task's label, if the sweep has several.")
_like_option = click.option("--like", metavar="MODULE:NAME", help="The agent, if it is one's own.")
_overwrite_option = click.option("--overwrite", is_flag=True, help="Replace an existing file.")


@main.command()
@_source_argument
@_path_argument
@_task_option
@_like_option
@click.option("--batched/--no-batched", default=True, help="Take a batch, or one observation.")
@_overwrite_option
def export(source: Path, path: Path, task: str | None, like: str | None, **options: bool) -> None:
    """Write a policy to PATH as a jax.export artefact.

    SOURCE is a saved agent, or a sweep with --keep-states, whose best run is taken.
    """
    _load_agent(source, task, like).export(path, **options)
    click.echo(f"Wrote {path}")


@main.command()
@_source_argument
@click.argument("env")
@_path_argument
@_task_option
@_like_option
@click.option("--seed", default=0, show_default=True, help="The episode's seed.")
@click.option("--speed", default=1.0, show_default=True, help="Relative to real time.")
@_overwrite_option
def animate(
    source: Path,
    env: str,
    path: Path,
    task: str | None,
    like: str | None,
    seed: int,
    speed: float,
    overwrite: bool,
) -> None:
    """Write an episode on ENV to PATH, a .gif, .webp or .mp4 file.

    SOURCE is a saved agent, or a sweep with --keep-states, whose best run is taken.
    """
    import jax

    from jaxac.animation.encoding import check_suffix
    from jaxac.cli import components
    from jaxac.serialization.destinations import check_destination

    check_suffix(check_destination(path, overwrite))
    trained = _load_agent(source, task, like, components.create_env(env))
    animation = jaxac.animate(jax.random.key(seed), trained, speed=speed)
    animation.save(path, overwrite=overwrite)
    click.echo(f"Wrote {path}: {animation}")


@main.command("list")
@click.argument("names", nargs=-1)
def list_components(names: tuple[str, ...]) -> None:
    """Show the agents and environments, with their options and defaults."""
    from jaxac.cli import output

    click.echo(output.format_components(names))
