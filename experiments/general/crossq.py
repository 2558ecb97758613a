"""Counts the steps to a given return, for `presets.GENERAL` and for SBX's CrossQ."""

import json
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd

from experiments.benchmarks import peers
from experiments.general.studies import ONLY_GENERAL, Study, make_options

TARGET_RETURNS = {"Pendulum-v1": -200, "InvertedPendulum-v5": 950}
STUDIES = {
    "Pendulum-v1": Study(ONLY_GENERAL, ("Pendulum-v1",), make_options(5, 6000, 24, 20)),
    "InvertedPendulum-v5": Study(
        ONLY_GENERAL, ("InvertedPendulum-v5",), make_options(3, 6000, 24, 5)
    ),
}


def find_first_step(returns: pd.Series, target_return: float) -> float:
    """Returns the first index at which `returns` reaches `target_return`, or infinity."""
    return min(returns.index[returns >= target_return], default=np.inf)


def train_crossq(task: str, seed: int, output_directory: Path) -> pd.Series:
    """Returns the evaluations by step. A finished run is read from `output_directory`."""
    path = output_directory / f"crossq-{task}-{seed}.csv"
    if not path.exists():
        options = {k: x for k, x in STUDIES[task].options.items() if k != "seeds"}
        options |= {"env_id": task, "seed": seed, "target_return": TARGET_RETURNS[task]}
        script = Path(__file__).with_name("crossq_peer.py")
        rows = subprocess.check_output([peers.install_sbx(), script, json.dumps(options)])
        output_directory.mkdir(parents=True, exist_ok=True)
        path.write_bytes(rows)
    return pd.read_csv(path, names=["step", "return"], index_col="step")["return"]


def count_steps(output_directory: Path) -> pd.DataFrame:
    """Returns a row for each task and agent, with a column for each seed and their median."""
    rows = {}
    for task, study in STUDIES.items():
        results = study.run(output_directory / task)["eval_return"].squeeze(drop=True)
        curves = {
            "GENERAL": [x.to_series() for x in results],
            "CrossQ": [train_crossq(task, x, output_directory) for x in results.indexes["seed"]],
        }
        for agent, seeds in curves.items():
            rows[task, agent] = [find_first_step(x, TARGET_RETURNS[task]) for x in seeds]
    table = pd.DataFrame(rows).T
    return table.assign(median=table.median(axis=1))
