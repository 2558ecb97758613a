"""Compares the FLOP rate of DENFAC's fit with one core's peak for float32 matrix products."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

import jaxac
from experiments import pinned
from experiments.benchmarks.cores import pin_to_one_core
from experiments.benchmarks.timing import time_call
from experiments.script import print_table
from jaxac import agents, envs

MATRIX_SIZE, ROUND_COUNT = 1024, 15


def count_flops(agent: agents.DENFAC, env: jaxac.Env) -> int:
    """Returns the number of multiplications and additions in one fit's matrix products."""
    observation_size, action_size = env.observation_space.size, env.action_space.size
    shapes = (
        (observation_size, *agent.actor_hidden, action_size),
        (observation_size + action_size, *agent.hidden, 1),
    )
    actor, critic = ([m * n for m, n in itertools.pairwise(shape)] for shape in shapes)

    def count_step_macs(layers: list[int]) -> int:  # Forward and backward passes.
        return 3 * sum(layers) - layers[0]

    macs_per_row = sum(actor) + sum(critic)  # The targets.
    if agent.importance_weight == "truncated":
        macs_per_row += sum(actor)
    slope_macs = 2 * sum(critic) - critic[-1]  # dQ/da does not require Q itself.
    macs_per_row += agent.critic_steps * count_step_macs(critic) + agent.actor_steps * (
        count_step_macs(actor) + slope_macs
    )
    return 2 * macs_per_row * agent.batch_size * agent.iterations


def measure_flop_rates(agent: agents.DENFAC) -> dict[str, float]:
    key, env, matrix = jax.random.key(0), envs.Pendulum(), jnp.ones((MATRIX_SIZE, MATRIX_SIZE))
    state, _ = jaxac.train(key, agent, env, episodes=2)
    fit, matmul = jax.jit(type(agent).fit), jax.jit(jnp.matmul)
    calls = (lambda: fit(agent, key, state)), (lambda: matmul(matrix, matrix))
    fit_seconds, matmul_seconds = np.median(
        [[time_call(call) for call in calls] for _ in range(ROUND_COUNT)], 0
    )
    rate, peak = (
        count_flops(agent, env) / fit_seconds / 1e9,
        2 * MATRIX_SIZE**3 / matmul_seconds / 1e9,
    )
    return {"a fit, ms": 1e3 * fit_seconds, "GFLOP/s": rate, "peak": peak, "share": rate / peak}


@pin_to_one_core()
def main() -> None:
    agent = pinned.DENFAC
    cases = {
        "default sizes": agent,
        "no layer norm": agent.replace(normalization="none"),
        "layers and batches of 256": agent.replace(hidden=(256, 256), batch_size=256, iterations=5),
    }
    print_table(
        "DENFAC's fit",
        pd.DataFrame({name: measure_flop_rates(agent) for name, agent in cases.items()}).T,
    )


if __name__ == "__main__":
    main()
