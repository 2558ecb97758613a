"""`sweep`: every setting and seed, as a labelled Dataset."""

import dataclasses
import functools
import importlib.util
import math
import os
from collections.abc import Callable, Iterable, Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any, Literal

import jax
import numpy as np
import xarray as xr

from jaxac.backend import memory
from jaxac.core import Agent, Count, Env, Positive, Range
from jaxac.core.fields import Field, check_value
from jaxac.sweeps.execution.configuration import describe_options
from jaxac.sweeps.execution.dispatcher import start_processes_early
from jaxac.sweeps.execution.dry_run import describe_work
from jaxac.sweeps.execution.job import Job
from jaxac.sweeps.execution.monitor import Listener, Monitor, make_callback_listener
from jaxac.sweeps.execution.placement import SavedPlacement, choose_placement
from jaxac.sweeps.execution.scheduler import Scheduler
from jaxac.sweeps.execution.termination import defer_termination
from jaxac.sweeps.planning.compatibility import Request
from jaxac.sweeps.planning.fingerprints import Fingerprinter
from jaxac.sweeps.planning.grid import Grid, Plan, expand_grid
from jaxac.sweeps.planning.groups import make_groups
from jaxac.sweeps.planning.masks import select_runs
from jaxac.sweeps.planning.output import Output, find_directory
from jaxac.sweeps.planning.recording import Recording
from jaxac.sweeps.planning.windows import make_sweep_budget
from jaxac.sweeps.storage.directory import FORMAT_VERSION
from jaxac.sweeps.storage.table import Table

_VERSIONS = {"jaxac_version": version("jaxac"), "jax_version": jax.__version__}


def sweep(
    agent: Agent | Mapping[str, Agent],
    env: Env | Mapping[str, Env],
    grid: Grid = None,
    *,
    seeds: int | Iterable[int],
    episodes: int | None = None,
    steps: int | None = None,
    eval_every: int | None = None,
    eval_episodes: int = 10,
    eval_env: Env | Mapping[str, Env | None] | None = None,
    window_size: int | None = None,
    record_every: int = 1,
    metrics: Iterable[str] | None = None,
    keep_states: bool | Literal["checkpoints"] = False,
    out: str | os.PathLike[str] | None = None,
    checkpoint_seconds: float = 10.0,
    where: Mapping[str, Any] | xr.DataArray | None = None,
    dry_run: bool = False,
    progress: bool = True,
    callback: Callable[[xr.Dataset], Any] | None = None,
    tensorboard: str | os.PathLike[str] | None = None,
    width: int | None = None,
    engine: Literal["auto", "xla", "kernel"] = "auto",
    workers: int | None = None,
    assume_same_code: bool = False,
) -> xr.Dataset:
    """Trains every setting with every seed, on all cores or accelerators.

    A sweep too small to gain from an accelerator runs on the CPU, unless `width`, `engine` or
    `jax.default_device` is set.

    The budget and evaluation keywords are `train`'s.

    Args:
        agent: an agent, or a dict of named agents, which adds an `agent` dimension.
        env: a task, or a dict of named tasks, which adds an `env` dimension. `eval_env` may then
            be a dict with the same keys.
        grid: a dict of axes, or a list of settings, which makes one `setting` dimension. A key is
            a field of the agent, its components or the environment: the bare name where that is
            unique, and otherwise a dotted path. Named agents and tasks ignore keys that they lack.
        seeds: a count, or the seeds themselves. Seed `s` trains from `jax.random.key(s)`.
        record_every: keep only every `record_every`-th episode or window, the last, and those
            with an evaluation.
        metrics: the curves to keep, if not all. `diverged` and `total_steps` are always kept.
        keep_states: whether to keep each run's final state, for `Trained.from_sweep`. With
            `out`, a later call with a larger budget then continues the runs. "checkpoints" keeps
            only what that needs, and no states in the results.
        out: a directory to save to. Runs that it holds already are not recomputed, and paused
            ones resume. If it holds a sweep with other settings or code, the call is refused.
        checkpoint_seconds: how often to save to `out`.
        where: the runs to compute, if not all: labels as for `Dataset.sel`, such as the result of
            `analysis.best`, or a boolean DataArray. The other runs have `finished` false.
        dry_run: print what the sweep would take, and return only what `out` holds already.
        progress: whether to show a progress bar on standard error.
        callback: receives a copy of the results so far, with the variable `finished` and without
            states: at most once a second, and at the end. An exception from it stops the sweep.
        tensorboard: a directory to which the curves are written as they grow.
        width: how many runs a core or an accelerator steps in one batch. By default 1 on a CPU,
            and on an accelerator as many as its memory holds, up to a limit for each engine.
        engine: "xla" for XLA's loop, or "kernel" for a block of steps as one GPU kernel, which a
            CPU interprets. "auto" chooses for each compiled program.
        workers: how many worker processes run Gymnasium's simulators; by default one for each
            core. With 0 they run in this process, where an exception stops the sweep.
        assume_same_code: use the runs in `out` even if the code of the agent or the environment
            has changed, or cannot be compared after an upgrade. The settings must still match.

    Returns:
        `train`'s metrics, with a dimension per grid key, then `seed`, then `episode` or `step`.

    >>> from jaxac import agents, envs
    >>> grid = {"epsilon": [0.01, 1.0]}
    >>> results = sweep(agents.SEGAC(), envs.PuddleWorld(), grid, seeds=3, episodes=5)
    >>> dict(results["episode_length"].sizes)
    {'epsilon': 2, 'seed': 3, 'episode': 5}
    """
    plan, seed_array = expand_grid(agent, env, eval_env, grid), _list_seeds(seeds)
    width = check_value("width", Count | None, width)
    workers = check_value("workers", Annotated[int, Range(0)] | None, workers)
    engine = check_value("engine", Literal["auto", "xla", "kernel"], engine)
    checkpoint_seconds = check_value("checkpoint_seconds", Positive, checkpoint_seconds)
    assume_same_code = check_value("assume_same_code", bool, assume_same_code)
    make_budget = functools.partial(
        make_sweep_budget,
        plan,
        episodes=episodes,
        steps=steps,
        eval_every=eval_every,
        eval_episodes=eval_episodes,
        eval_env=eval_env,
        window_size=window_size,
        record_every=record_every,
    )
    root = None if out is None else Path(out).expanduser().resolve()
    directory, saved_header = find_directory(root, make_budget()) if root else (None, None)
    budget = make_budget(saved_header)
    keep_states = check_value("keep_states", bool | Literal["checkpoints"], keep_states)
    if keep_states and budget.can_combine_windows:  # Also without `out`, for equal rounding.
        budget = dataclasses.replace(budget, records_counts=True)
    saved_placement = None if saved_header is None else SavedPlacement.from_header(saved_header)
    if saved_header is None:  # A saved sweep may have no run left to compute.
        start_processes_early(plan.setups, len(seed_array), workers)

    fingerprinter = Fingerprinter(evaluates=budget.eval_every is not None)
    groups, canonical_cells = make_groups(plan.setups, seed_array, budget, fingerprinter)
    with defer_termination() as termination, fingerprinter.ignore_side_effects():
        recording = Recording(groups, plan.coords, metrics, keep_states)
        run_count = len(plan.setups) * (seed_count := len(seed_array))
        placement = choose_placement(groups, run_count, width, engine, saved_placement, workers)
        scheduler = Scheduler(recording, placement, termination)
        table = _make_table(plan, seed_array, scheduler)
        canonical_runs = np.add.outer(canonical_cells * seed_count, np.arange(seed_count)).ravel()
        is_selected = select_runs(where, table.results["diverged"])
        monitor = Monitor(table, [] if dry_run else _make_listeners(table, callback, tensorboard))
        job, output = Job(table, canonical_runs, scheduler, progress, is_selected, monitor), None
        if root and directory:

            def make_request(table: Table) -> Request:
                return Request(
                    plan, table, groups, canonical_cells, fingerprinter, assume_same_code
                )

            output = Output.from_request(
                root, directory, saved_header, table, recording, make_request
            )
        if dry_run:
            if output and (saved := output.read_finished_runs()):
                table.merge_table(saved.table)
                table.clear_failed_runs(table.run_ids)
            print(describe_work(scheduler, table, job.find_missing_runs(), output))
        elif output:
            job.resume_from(output, checkpoint_seconds)
        else:
            job.compute_missing_runs()
    monitor.notify_listeners()
    return table.results


def _make_listeners(table: Table, callback: Any, tensorboard: Any) -> list[Listener]:
    if callback is not None and not callable(callback):
        raise TypeError(f"callback must be a function of a Dataset; got {callback!r}")
    listeners = [] if callback is None else [make_callback_listener(callback)]
    if tensorboard is not None:
        if not isinstance(tensorboard, str | os.PathLike):
            raise TypeError(f"tensorboard must be the path of a directory; got {tensorboard!r}")
        if not importlib.util.find_spec("tensorboard"):
            raise ModuleNotFoundError(
                "tensorboard= requires the module tensorboard; install jaxac with its extra, as in "
                "pip install '.[tensorboard]'"
            )
        from jaxac.sweeps.execution.tensorboard import TensorBoardWriter

        listeners.insert(0, TensorBoardWriter(Path(tensorboard).expanduser().resolve(), table))
    return listeners if jax.process_index() == 0 else []


def _make_table(plan: Plan, seeds: np.ndarray, scheduler: Scheduler) -> Table:
    recording, budget = scheduler.recording, scheduler.recording.budget
    layout, run_count = recording.make_layout(), len(plan.setups) * len(seeds)
    run_bytes = sum(math.prod(sizes.values()) * dtype.itemsize for sizes, dtype in layout.values())
    memory.require_host_memory(
        f"the results of {run_count:,} runs",
        memory.RESULT_COPIES * run_count * run_bytes,
        "keep less with record_every, metrics or keep_states=False, or split the grid",
    )

    dimensions = (*plan.sizes, "seed")
    evaluation = {"eval_every": budget.eval_every, "eval_episodes": budget.eval_episodes}
    labelled = xr.Dataset(
        coords={**plan.coords, "seed": seeds, budget.unit: budget.compute_row_ends()},
        attrs={
            **plan.attrs,
            "dimensions": ", ".join([*dimensions, budget.unit]),
            f"{budget.unit}s": budget.total,
            **(evaluation if budget.eval_every else {}),
            **recording.attrs,
            **describe_options(),
            **_VERSIONS,
            **scheduler.placement.attrs,
            "format_version": FORMAT_VERSION,
        },
    )
    table = Table.make_empty(labelled, dimensions, layout)
    table.add_scratch_curves(recording.count_names)
    return table


def _list_seeds(seeds: Any) -> np.ndarray:
    if isinstance(seeds, str) or not isinstance(seeds, Iterable) or getattr(seeds, "ndim", 1) == 0:
        return np.arange(check_value("seeds", Count, seeds))
    if isinstance(seeds, range) and seeds and 0 <= seeds.start < seeds.stop <= 2**32:
        return np.array(seeds)  # Checking 100,000 seeds singly would take a second.
    field = Field.from_annotation(Annotated[int, Range(0, 2**32 - 1)])
    values = [field.check_value("a seed", seed) for seed in seeds]
    if not values or len(set(values)) < len(values):
        raise ValueError(f"seeds must list one or more seeds, each once, not {values}")
    return np.array(values)
