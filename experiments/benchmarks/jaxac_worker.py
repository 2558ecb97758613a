"""jaxac's benchmark worker: one `sweep` over all runs, or one `train` call per run."""

from typing import Any

import jax
import numpy as np
from worker import parse_options, serve_requests

import jaxac
from jaxac.cli import registry

options = parse_options()
agent = registry.create_component(options["agent"], "agents").replace(**options.get("settings", {}))
env = registry.create_component(options["env"], "envs")
budget, run_count = options["budget"], options.get("runs", 1)
jax.numpy.ones(3).block_until_ready()  # Initialise JAX before the timing, as in a notebook.


def train(seed: int) -> tuple[Any, Any]:
    seeds = range(seed * run_count, (seed + 1) * run_count)
    if options.get("sweep"):
        return None, jaxac.sweep(agent, env, seeds=seeds, progress=False, **budget)
    outputs = (jaxac.train(jax.random.key(run_seed), agent, env, **budget) for run_seed in seeds)
    states, metrics = zip(*map(jax.block_until_ready, outputs), strict=True)
    return states[0], {name: [run[name] for run in metrics] for name in metrics[0]}


def evaluate_result(result: tuple[Any, Any]) -> tuple[Any, Any]:
    """Returns the step count, and the score of the last ten episodes or of the final policy."""
    state, metrics = result
    if "steps" in budget:
        score = jaxac.evaluate(jax.random.key(0), agent, state, env, episodes=128).mean()
    else:
        score = np.median(np.asarray(metrics["episode_return"])[..., -10:].mean(-1))
    return np.sum(np.asarray(metrics["total_steps"])), score


serve_requests(train, evaluate_result)
