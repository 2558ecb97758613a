"""`select`: tunes agents in stages, and scores the selected settings on held-out seeds."""

import inspect
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import xarray as xr

from jaxac.analysis.metrics import resolve_ranking_metric
from jaxac.analysis.normalization import ReferenceScores, make_comparable
from jaxac.analysis.scoring import At, score_runs
from jaxac.analysis.settings import make_setting
from jaxac.core import Agent, Count, Env
from jaxac.core.fields import check_value
from jaxac.sweeps.execution import hosts
from jaxac.sweeps.planning.grid import Grid
from jaxac.sweeps.selection import checks, halving, winners
from jaxac.sweeps.selection.searches import make_searches, nest_values
from jaxac.sweeps.selection.stages import Protocol


class _SelectionFields(NamedTuple):
    setting: Any
    """The selected setting, with the grid's own values, for `agent.replace(**setting)`."""
    results: xr.Dataset
    """The selected settings' runs on held-out seeds, which give an unbiased score."""
    stages: Any
    """The results at each of `budgets`, then of each stage. The first covers the whole grid."""


class Selection(_SelectionFields):
    """The tuple (setting, results, stages), with the attribute `agent`.

    With named agents, all but `results` are dicts by the agent's name. With `per_task`, they have
    a level of dicts by the task's name.
    """

    agent: Any
    """The agent, with the selected setting applied."""


def select(
    agent: Agent | Mapping[str, Agent],
    env: Env | Mapping[str, Env],
    grid: Grid | Mapping[str, Grid],
    *,
    stages: Sequence[tuple[int, int]] = ((2, 10), (10, 1)),
    seeds: int = 30,
    budgets: Sequence[int] | Mapping[int, int] = (),
    per_task: bool = False,
    metric: str | None = None,
    at: At = None,
    minimize: bool | None = None,
    reference_scores: ReferenceScores = None,
    out: str | os.PathLike[str] | None = None,
    **options: Any,
) -> Selection:
    """Selects the best setting of `grid` in stages, then runs it on held-out seeds.

    Args:
        agent: an agent, or a dict of named agents. Each is tuned separately, with the same stages,
            budgets and seeds.
        env: a task, or a dict of named tasks.
        grid: as for `sweep`; each agent is tuned on the keys that it has. Or a dict with a grid
            for each agent's name, and None for an agent that is not tuned.
        stages: one (seed count, number of settings to keep) pair per stage. Each stage uses new
            seeds. The best setting of the last stage is selected.
        seeds: the number of held-out seeds for the selected setting.
        budgets: the increasing numbers of steps or episodes at which the first stage prunes its
            settings and continues the others. Each keeps the fraction `budget / next budget`,
            and at least as many as the stage keeps. A dict gives the number to keep at each.
        per_task: whether to select a setting for each task. By default one setting serves all
            tasks, and is ranked by its mean normalized score.
        metric, at, minimize, reference_scores: the score, as for `analysis.best`. The default
            metric is `eval_return` with `eval_every`, and otherwise `episode_return`.
        out: the output directory. Each stage is saved and resumed as a separate sweep in it. If
            a later stage has other candidates than its saved sweep, that one is renamed and kept.
        options: `sweep`'s other keywords, including the budget. `keep_states` applies to the
            held-out runs.

    Returns:
        The tuple (setting, results, stages), whose attribute `agent` is the configured agent.
        `results` is one Dataset. The others are dicts by agent if the agents are named, and then
        by task with `per_task`.
    """
    checks.check_options(options, list(inspect.signature(select).parameters))
    stages, seeds = checks.check_stages(stages), check_value("seeds", Count, seeds)
    per_task = check_value("per_task", bool, per_task)
    root = None if out is None else Path(out).expanduser().resolve()
    searches = make_searches(agent, env, options.get("eval_env"), grid, per_task)
    plans = [search.make_plan(search.grid) for search in searches]
    has_labels = bool(searches[0].labels)

    max_steps = max(plan.max_steps for plan in plans)
    budget = checks.make_selection_budget(max_steps, options)
    if (rungs := halving.make_rungs(budgets, budget)) and not root and jax.process_count() > 1:
        raise ValueError("with several processes, budgets requires out, on a shared file system")
    has_default_window = not budget.eval_every and options.get("window_size") is None
    if budget.counts_steps and has_default_window and (rungs or has_labels):
        # The default depends on the budget and on the tasks, but these sweeps share one axis.
        options["window_size"] = halving.choose_window_size(budget, max_steps, rungs)
    for search, plan in zip(searches, plans, strict=True):
        # Scoring results that have no values reports a wrong argument before any training.
        empty_results = checks.make_empty_results(plan, options)
        if search.grid:
            runs = score_runs(empty_results, resolve_ranking_metric(metric, empty_results), at)
            make_comparable(empty_results, runs, minimize, reference_scores)

    protocol = Protocol(
        stages, rungs, budget, seeds, metric, at, minimize, reference_scores, root, options
    )
    settings, datasets, stage_results = zip(*map(protocol.run_search, searches), strict=True)
    plans = [search.make_plan([x]) for search, x in zip(searches, settings, strict=True)]
    results = winners.combine_results(datasets, plans) if has_labels else datasets[0]
    if has_labels and root:
        hosts.run_on_leader(lambda: winners.save_results(root, results))
    selection = Selection(
        nest_values(searches, [*map(make_setting, datasets, settings)]),
        results,
        nest_values(searches, stage_results),
    )
    selection.agent = nest_values(searches, [plan.setups[0].agent for plan in plans])
    return selection
