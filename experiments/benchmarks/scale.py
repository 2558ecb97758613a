"""Measures how a sweep's time and memory scale with its size, and the overhead of saving."""

import multiprocessing
import resource
import tempfile
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import numpy as np
import pandas as pd

import jaxac
from experiments.benchmarks.timing import time_call
from jaxac import agents, envs


def time_sweep(*args: Any, **options: Any) -> float:
    return time_call(lambda: jaxac.sweep(*args, progress=False, **options))


def measure_scaling(run_count: int) -> dict[str, float]:
    """Uses runs of 100 episodes of 5 steps, so that the host overhead is measurable."""
    agent, env = agents.SEGAC.make_undiscounted(), envs.PuddleWorld(max_steps=5)
    time_sweep(agent, env, seeds=10, episodes=100)
    initial_peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    with tempfile.TemporaryDirectory() as output_directory:
        grid = {"actor_lr": np.geomspace(1e-5, 0.1, run_count // 30)}
        seconds = time_sweep(agent, env, grid, seeds=30, episodes=100, out=output_directory)
    added_peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - initial_peak
    return {"seconds": seconds, "added peak memory, MB": added_peak / 1e3}


def measure_save_overhead(agent: jaxac.Agent, env: jaxac.Env, **options: Any) -> dict[str, float]:
    """Alternates sweeps with and without `out`, after one warm-up sweep."""
    with tempfile.TemporaryDirectory() as output_directory:
        time_sweep(agent, env, out=output_directory, **options | {"seeds": 1})
    rounds = []
    for _ in range(3):
        with tempfile.TemporaryDirectory() as output_directory:
            rounds.append(
                [
                    time_sweep(agent, env, **options),
                    time_sweep(agent, env, out=output_directory, **options),
                ]
            )
    unsaved_seconds, saved_seconds = np.median(rounds, axis=0)
    return {
        "seconds": unsaved_seconds,
        "with out=": saved_seconds,
        "cost, %": 100 * (saved_seconds / unsaved_seconds - 1),
    }


def main() -> None:
    # A new process for each size, because peak memory never decreases.
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn, max_tasks_per_child=1) as pool:
        sizes = {
            run_count: pool.submit(measure_scaling, run_count).result()
            for run_count in (30_000, 300_000)
        }
    print(pd.DataFrame(sizes).T.to_string(float_format="{:.1f}".format))
    costs = {
        "SEGAC": measure_save_overhead(
            agents.SEGAC.make_undiscounted(), envs.PuddleWorld(), seeds=8000, episodes=100
        ),
        "TD3": measure_save_overhead(
            agents.TD3(buffer_size=10**6), envs.Pendulum(), seeds=2, steps=150_000
        ),
    }
    print(pd.DataFrame(costs).T.to_string(float_format="{:.1f}".format))


if __name__ == "__main__":
    main()
