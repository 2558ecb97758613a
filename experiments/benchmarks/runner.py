"""Times implementations in interleaved rounds, each in a separate process. Requires Linux."""

import json
import os
import re
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

Command = list[Any]


def make_script_command(python: Any, name: str, /, *, cores: int = 1, **options: Any) -> Command:
    """Returns the command for a script in this directory that calls `worker.serve_requests`."""
    return make_pinned_command(
        cores, python, Path(__file__).with_name(f"{name}.py"), json.dumps(options)
    )


def make_jaxac_command(agent: str, env: str, **options: Any) -> Command:
    """Returns the command for jaxac's worker. `agent` and `env` are command-line names."""
    return make_script_command(sys.executable, "jaxac_worker", agent=agent, env=env, **options)


def make_pinned_command(cores: int, *command: Any) -> Command:
    core_ids = sorted(os.sched_getaffinity(0))[:cores]
    return ["taskset", "-c", ",".join(map(str, core_ids)), *map(str, command)]


def run_benchmark(implementations: dict[str, Command], rounds: int) -> pd.DataFrame:
    """Returns each implementation's medians over `rounds`, and its speedup over the first.

    An additional warm-up round runs first. Its time in excess of the median cost of its steps is
    reported as compilation time.
    """
    pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with ExitStack() as stack:
        workers, warmup = [], []
        for (
            command
        ) in implementations.values():  # Sequential, so that no startup overlaps a timing.
            workers.append(stack.enter_context(subprocess.Popen(command, **pipes)))
            warmup.append(_run_round(workers[-1], 0))
        measurements = [
            warmup,
            *([_run_round(worker, seed + 1) for worker in workers] for seed in range(rounds)),
        ]
        peak_megabytes = [_read_peak_megabytes(worker.pid) for worker in workers]
    seconds, steps, scores = np.moveaxis(np.array(measurements), -1, 0)
    seconds_per_step = (seconds / steps)[1:]
    columns = {
        "µs a step": 1e6 * np.median(seconds_per_step, 0),
        "ratio": np.median(seconds_per_step[:, :1] / seconds_per_step, 0),
        "compiling, s": np.maximum(seconds[0] - steps[0] * np.median(seconds_per_step, 0), 0).round(
            1
        ),
        "peak MB": peak_megabytes,
        "return": np.median(scores, 0),
    }
    return pd.DataFrame(columns, list(implementations))


def _run_round(worker: Any, seed: int) -> list[float]:
    print(seed, file=worker.stdin, flush=True)
    if not (response := worker.stdout.readline()):
        raise RuntimeError(
            f"worker {' '.join(worker.args)!r} exited without a result for seed={seed}"
        )
    return [float(number) for number in response.split()]


def _read_peak_megabytes(pid: int) -> int:
    (kilobytes,) = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return round(int(kilobytes) / 1024)
