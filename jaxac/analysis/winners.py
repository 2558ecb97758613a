"""A sweep's best and worst runs, and its winning agent."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from jaxac.analysis.metrics import list_tasks, require_signs, resolve_ranking_metric
from jaxac.analysis.normalization import ReferenceScores, normalize_runs
from jaxac.analysis.ranking import rank_settings
from jaxac.analysis.scoring import At, Runs, score_runs
from jaxac.analysis.settings import apply_labels
from jaxac.core import Agent, Env
from jaxac.core.fields import check_value, suggest_name
from jaxac.serialization.trained import SPEC_NAME, Trained


def find_best_run(
    results: xr.Dataset,
    metric: str | None = None,
    *,
    task: str | None = None,
    at: At = None,
    minimize: bool | None = None,
    reference_scores: ReferenceScores = None,
) -> dict[str, Any]:
    """Returns the labels of the highest-scoring run of `best`'s setting, for `results.sel`.

    With several tasks, the setting is the best over all of them, and `task` names the one on which
    the run trained. For the best setting on one task alone, pass `results.sel(env=...)`.
    """
    metric = resolve_ranking_metric(metric, results)
    task_index = _find_task(results, task)
    setting_row = rank_settings(results, metric, at, minimize, reference_scores)[1][0]
    runs = score_runs(results, metric, at)
    row = runs.get_task_rows()[setting_row, task_index]
    if reference_scores is None:
        scores = runs.scores[row] * require_signs(results, metric, minimize)[task_index]
    else:
        scores = normalize_runs(results, runs, minimize, reference_scores).scores[row]
    if np.isnan(scores).all():
        raise ValueError(
            f"the best setting has no run with a score on task={task!r}; to choose a setting on "
            f"that task alone, pass results.sel(env={task!r})"
        )
    return _get_run_labels(results, runs, row, int(np.nanargmax(scores)))


def find_worst_run(
    results: xr.Dataset, metric: str | None = None, *, at: At = None, minimize: bool | None = None
) -> dict[str, Any]:
    """Returns the labels of the worst finished run, for `results.sel`.

    That is the run that diverged first, or else one without a score, or else the one furthest
    below its task's median score, in units of the task's mean absolute deviation.
    """
    runs = score_runs(results, resolve_ranking_metric(metric, results), at)
    scores = runs.scores * runs.broadcast_tasks(require_signs(results, runs.metric, minimize))
    if runs.missing.all():
        raise ValueError("results has no finished run")
    if runs.diverged.any():
        step_counts = results.get("total_steps", xr.DataArray(0)).variable
        step_counts = step_counts.set_dims(runs.sizes | {"seed": scores.shape[1]})
        keys = np.where(runs.diverged, step_counts.values.reshape(scores.shape), np.inf)
    elif runs.unscored.any():
        keys = np.where(runs.unscored, 0, np.inf)
    else:
        keys = np.full_like(scores, np.inf)
        for rows in runs.get_task_rows().T:
            if (is_finished := ~runs.missing[rows]).any():
                deviations = scores[rows] - np.median(scores[rows][is_finished])
                scale = np.abs(deviations[is_finished]).mean() or 1
                keys[rows] = np.where(is_finished, deviations / scale, np.inf)
    return _get_run_labels(results, runs, *divmod(int(keys.argmin()), keys.shape[1]))


def load_best_agent(
    results: xr.Dataset,
    metric: str | None = None,
    *,
    task: str | None = None,
    at: At = None,
    minimize: bool | None = None,
    reference_scores: ReferenceScores = None,
    like: Agent | Mapping[str, Agent] | None = None,
    env: Env | None = None,
    check_outputs: bool = True,
) -> Trained:
    """Returns the trained agent of `find_best_run`, from a sweep with `keep_states=True`.

    The run's score is the highest of many, so it overstates the agent; `evaluate` it anew.

    Args:
        results, metric, task, at, minimize, reference_scores: as for `find_best_run`.
        like, env, check_outputs: as for `Trained.load`. `like` may be the dict of named agents.
    """
    metric = resolve_ranking_metric(metric, results)
    if SPEC_NAME not in results:
        raise ValueError(
            "results holds no trained agents; call sweep or select with keep_states=True, or train "
            "the configuration that analysis.make_best_agent(results, agent) returns"
        )
    labels = find_best_run(
        results, metric, task=task, at=at, minimize=minimize, reference_scores=reference_scores
    )
    run = results.sel(labels)
    like = _get_named_agent("like", like, run) if isinstance(like, Mapping) else like
    return Trained.from_sweep(run, like=like, env=env, check_outputs=check_outputs)


def make_best_agent(
    results: xr.Dataset,
    agent: Agent | Mapping[str, Agent],
    metric: str | None = None,
    *,
    at: At = None,
    minimize: bool | None = None,
    reference_scores: ReferenceScores = None,
) -> Agent:
    """Returns the untrained agent of `best`'s setting. It needs no kept states.

    `agent` is the agent, or the dict of named agents, that the sweep was given. Grid values that
    a selection has fixed, as in `results.sel(std=0.5)`, are applied too.
    """
    runs, ranked_rows = rank_settings(results, metric, at, minimize, reference_scores)
    selection = results.isel(runs.get_indexers(ranked_rows[0]))
    if isinstance(agent, Mapping):
        agent = _get_named_agent("agent", agent, selection)
    return apply_labels(check_value("agent", Agent, agent), selection)


def _find_task(results: xr.Dataset, task: str | None) -> int:
    tasks = list_tasks(results)
    if task is None and len(tasks) > 1:
        raise ValueError(f"results has several tasks, so task= must name one of {tasks}")
    if task is not None and task not in tasks:
        hint = suggest_name(str(task), filter(None, tasks))
        raise ValueError(f"task={task!r} is not an env label of results; {hint}")
    return 0 if task is None else tasks.index(task)


def _get_run_labels(results: xr.Dataset, runs: Runs, row: int, column: int) -> dict[str, Any]:
    indexers = runs.get_indexers(row) | ({"seed": column} if "seed" in results.dims else {})
    return {name: results[name][index].item() for name, index in indexers.items()}


def _get_named_agent(parameter: str, agents: Mapping[str, Agent], selection: xr.Dataset) -> Agent:
    if "agent" not in selection.coords:
        raise TypeError(f"results has no named agents, so {parameter} must be one Agent")
    if (name := selection["agent"].item()) not in agents:
        raise ValueError(f"{parameter} has no key for the best agent, {name!r}; got {[*agents]}")
    return agents[name]
