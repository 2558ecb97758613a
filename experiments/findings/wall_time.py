"""Steps and seconds until Pendulum scores -200, for `presets.PENDULUM` and SBX's DroQ."""

import json
import subprocess
from pathlib import Path
from typing import Any

import click
import jax
import numpy as np
import pandas as pd

import jaxac
from experiments import script
from experiments.benchmarks import peers
from experiments.benchmarks.cores import pin_to_one_core
from experiments.benchmarks.timing import time_repeated_calls
from jaxac import envs, presets

AGENT, SEEDS = presets.PENDULUM, range(10)
UPDATES_PER_STEP = AGENT.iterations * AGENT.critic_steps // AGENT.fit_every
LEARNING_RATES, TUNING_SEEDS = (1e-3, 3e-3, 1e-2), (1000, 1001)


def time_droq(python: Path, seeds: Any, learning_rate: float) -> np.ndarray:
    """Returns each seed's step count and seconds. The seconds include SBX's startup."""
    settings = list(seeds), UPDATES_PER_STEP, AGENT.discount, learning_rate, AGENT.warmup_steps
    command = [python, Path(__file__).with_name("droq_peer.py"), *map(json.dumps, settings)]
    lines = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    return np.array([json.loads(line) for line in lines.splitlines()])


def time_denfac(seed: int) -> tuple[float, float]:
    key, env = jax.random.key(seed), envs.Pendulum()
    _, metrics = jaxac.train(key, AGENT, env, steps=1500, eval_every=100, eval_episodes=50)
    solved = np.flatnonzero(metrics["eval_return"] >= -200)
    steps = 100 * int(solved[0] + 1) if len(solved) else 1500
    elapsed_seconds, _ = time_repeated_calls(
        lambda: jaxac.train(key, AGENT, env, steps=steps), rounds=1
    )
    return steps if len(solved) else np.inf, elapsed_seconds


@click.command(help=__doc__)
@click.option("--python", type=Path, help="A Python that has SBX.  [default: install one]")
def main(python: Path | None) -> None:
    python = python or peers.install_sbx()
    with pin_to_one_core():
        learning_rate = min(
            LEARNING_RATES,
            key=lambda learning_rate: time_droq(python, TUNING_SEEDS, learning_rate)[:, 0].mean(),
        )
        measurements = {
            "DENFAC": list(map(time_denfac, SEEDS)),
            f"DroQ, rate {learning_rate}": time_droq(python, SEEDS, learning_rate),
        }
    table = pd.concat(
        {k: pd.DataFrame(x, columns=["steps", "seconds"]) for k, x in measurements.items()}
    )
    script.print_table(
        f"{UPDATES_PER_STEP} critic updates a step",
        table.groupby(level=0).agg(["median", "min", "max"]),
    )


if __name__ == "__main__":
    main()
