"""The arrays that store unfinished runs. Each has a leading axis of runs."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxac.backend.low_rank import CAPACITY
from jaxac.serialization.dtypes import decode_array, encode_array
from jaxac.serialization.names import flatten_to_arrays, unflatten_from_arrays
from jaxac.sweeps.storage.table import Rows
from jaxac.training.budget import Budget
from jaxac.training.metrics import EPISODE_METRICS, EVALUATION_METRICS, Window
from jaxac.training.state import Episode, RunState

CURVE_PREFIX = "curves."
"""Precedes the name of a metric, whose array holds the rows that the run has completed."""
_MATRIX_NAME = "run.state.memory"

type GetCheckpoint = Callable[[], tuple[np.ndarray, Rows]]
"""Returns the indices of some runs, and the arrays that store them."""


def get_checkpoint(runs: RunState, windows: Window, slots: np.ndarray) -> Rows:
    """Returns the arrays that store the runs in `slots`."""
    arrays = flatten_to_arrays(_make_stored_tree(runs)) | {"window_index": windows.position}
    sums = np.stack([windows.sums, windows.compensation], 1)
    arrays |= {
        "reward_compensation": runs.episode.reward_compensation,
        "finished_episode": runs.finished_episode,
        "initial_invalid_counts": runs.initial_invalid_counts,
    }
    arrays |= {f"window.{name}": sums[..., i] for i, name in enumerate(windows.names)}
    return {name: encode_array(np.asarray(x)[slots]) for name, x in arrays.items()}


def insert_checkpoint(
    runs: RunState, windows: Window, slots: np.ndarray, saved: Rows
) -> tuple[RunState, Window] | None:
    """Returns copies with the saved runs in `slots`, or None if a shape or a dtype differs."""
    stored_tree = _make_stored_tree(runs)
    arrays = {name: np.array(x) for name, x in flatten_to_arrays(stored_tree).items()}
    if f"{_MATRIX_NAME}.update_count" in arrays and _MATRIX_NAME in saved:
        saved = _migrate_matrix(saved)
    if _get_stored_types(saved) != _get_stored_types(arrays):
        return None
    for name, array in arrays.items():
        array[slots] = decode_array(saved[name], array.dtype)
    run = unflatten_from_arrays(arrays, stored_tree)["run"]

    def insert_optional(name: str, current: Any, default: float) -> Any:
        """For the arrays that jaxac 0.4.0 and earlier did not store."""
        array = np.array(current)
        array[slots] = saved.get(name, default)
        return array

    reward_compensation = runs.episode.reward_compensation
    episode = Episode(
        env_state=run["episode"]["env_state"],
        encoded_obs=run["episode"]["encoded"],
        length=run["episode"]["length"],
        total_reward=run["episode"]["reward"],
        reward_compensation=insert_optional("reward_compensation", reward_compensation, 0),
        is_over=run["episode"]["is_over"],
    )
    counters = {"step_count": run["steps"], "episode_count": run["episodes"]}
    for name, default in ("finished_episode", np.nan), ("initial_invalid_counts", 0):
        counters[name] = insert_optional(name, getattr(runs, name), default)
    runs = runs._replace(episode=episode, diverged=run["diverged"], **counters)

    position, sums, compensation = map(np.array, jax.tree.leaves(windows))
    position[slots] = saved["window_index"]
    for i, name in enumerate(windows.names):
        pair = saved.get(f"window.{name}", np.zeros((1, 2, 2)))  # Another release may lack it.
        sums[slots, :, i], compensation[slots, :, i] = pair[:, 0], pair[:, 1]
    fields: dict[str, Any] = {"position": position, "sums": sums, "compensation": compensation}
    return runs.replace_agent_state(run["state"]), dataclasses.replace(windows, **fields)


def _migrate_matrix(saved: Rows) -> Rows:
    """Converts P, as jaxac 0.5.0 and earlier stored it, to the arrays of a `DeferredMatrix`."""
    matrix, step_count = saved[_MATRIX_NAME], saved["run.steps"]
    fields = {
        "columns.array": matrix.swapaxes(1, 2),
        "factors.array": np.zeros((len(matrix), CAPACITY, 2, matrix.shape[1]), matrix.dtype),
        "update_count": step_count,
        # The pending updates are zero, and align the flushes with the blocks of noise.
        "flushed_count.array": step_count - step_count % CAPACITY,
    }
    others = {name: x for name, x in saved.items() if name != _MATRIX_NAME}
    return others | {f"{_MATRIX_NAME}.{name}": x for name, x in fields.items()}


def _get_stored_types(arrays: Rows) -> dict[str, Any]:
    stored = {k: encode_array(x[:0]) for k, x in arrays.items() if k.startswith("run.")}
    return {name: (x.shape, x.dtype) for name, x in stored.items()}


def _make_stored_tree(runs: RunState) -> dict[str, Any]:
    """The keys are the format's names."""
    episode = {
        "env_state": runs.episode.env_state,
        "encoded": runs.episode.encoded_obs,
        "length": runs.episode.length,
        "reward": runs.episode.total_reward,
        "is_over": runs.episode.is_over,
    }
    counters = {"steps": runs.step_count, "episodes": runs.episode_count}
    return {
        "run": {
            "state": runs.agent_state,
            "episode": episode,
            "diverged": runs.diverged,
            **counters,
        }
    }


def migrate_checkpoint(arrays: Rows, budget: Budget) -> Rows:
    """Converts a checkpoint that has `run.sums`, as jaxac 0.3.0 and earlier wrote it.

    That array holds, for every window, the episode count and the sums of the lengths and of the
    returns. `run.evaluations` holds the mean length and return of each window's evaluation.
    """
    if "run.sums" not in arrays:
        return arrays
    arrays = arrays | {k: arrays[k].astype(np.uint32) for k in ("run.steps", "run.episodes")}
    arrays["run.episode.is_over"] = np.zeros_like(arrays["run.diverged"])
    progress, row_ends = arrays[f"run.{budget.unit}s"], budget.compute_row_ends()
    position = arrays["window_index"] = np.asarray(budget.get_window_index(progress))
    counts, *totals = np.moveaxis(arrays.pop("run.sums"), -1, 0)

    curves = {}
    for name, total in zip(EPISODE_METRICS, totals, strict=True):
        curves[name] = total / np.where(counts > 0, counts, np.nan)
        sums = np.stack([total, counts], -1)[np.arange(len(position)), position]
        arrays[f"window.{name}"] = np.stack([sums, np.zeros_like(sums)], 1)
    if (evaluations := arrays.pop("run.evaluations", None)) is not None:
        curves |= zip(EVALUATION_METRICS, np.moveaxis(evaluations, -1, 0), strict=True)

    recorded = np.asarray(budget.get_window_index(row_ends - 1))
    is_complete = row_ends <= progress[:, None]
    for name, curve in curves.items():
        arrays[CURVE_PREFIX + name] = np.where(is_complete, curve[:, recorded], np.nan)
    return arrays
