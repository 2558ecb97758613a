"""Times Gymnasium sweeps with worker processes, against the calling process alone.

Usage: python -m experiments.benchmarks.simulators [script | notebook | startup | batch]

Each measurement runs in a new interpreter. The scripts have no `__main__` guard.
"""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

WORKLOADS = {
    "SEGAC on Pendulum": ("agents.SEGAC(discount=0.9)", "Pendulum-v1", 60_000),
    "TD3 on HalfCheetah": (
        "agents.TD3(hidden=(64, 64), buffer_size=10**5)",
        "HalfCheetah-v5",
        6000,
    ),
}
SETUP = """
import time, warnings
import jaxac
from jaxac import agents, envs

warnings.filterwarnings("error", ".*calling process")
agent, env = {agent}, envs.make("gymnasium:{task}")

def time_sweep(steps, seeds=4, **options):
    start_time = time.perf_counter()
    results = jaxac.sweep(agent, env, seeds=seeds, steps=steps, progress=False, **options)
    return time.perf_counter() - start_time, results
"""
SPEEDUP = """
time_sweep(10, workers=0), time_sweep(10)
(serial, expected), (parallel, actual) = time_sweep({steps}, workers=0), time_sweep({steps})
assert actual.identical(expected)
print(f"workers=0 {{serial:.2f}} s, default {{parallel:.2f}} s, {{serial / parallel:.2f}} times")
"""
BATCH = """
for options in {{"workers": 0}}, {{}}, {{"width": 2, "workers": 0}}, {{"width": 2}}:
    time_sweep(10, **options)
    seconds = time_sweep(steps := {steps} // 3, seeds=2, **options)[0]
    print(options, f"{{1e6 * seconds / steps / 2:.0f}} µs per step;", end=" ")
"""
STARTUP = "print(time_sweep(200, seeds=2{options})[0], time_sweep(200, seeds=2{options})[0])"


def run_script(source: str) -> str:
    with tempfile.TemporaryDirectory() as directory:
        (path := Path(directory) / "script.py").write_text(source)
        return subprocess.check_output([sys.executable, path], text=True).strip()


def run_notebook(source: str) -> str:
    import nbclient
    from nbformat import v4

    notebook = nbclient.execute(v4.new_notebook(cells=[v4.new_code_cell(source)]))
    return "".join(output["text"] for output in notebook.cells[0].outputs).strip()


def measure_startup(setup: str, round_count: int = 3) -> str:
    """Returns the median seconds of a whole script, and of its first and second small sweep."""
    samples: dict[str, list[list[float]]] = {", workers=0": [], "": []}
    for _ in range(round_count):
        for options, rows in samples.items():
            start_time = time.perf_counter()
            seconds = run_script(setup + STARTUP.format(options=options)).split()
            rows.append([time.perf_counter() - start_time, *map(float, seconds)])
    return "; ".join(
        "{}: script {:.2f} s, first call {:.2f} s, second call {:.3f} s".format(
            options.strip(", ") or "default", *map(statistics.median, zip(*rows, strict=True))
        )
        for options, rows in samples.items()
    )


def main(mode: str = "script") -> None:
    for name, (agent, task, steps) in WORKLOADS.items():
        setup = SETUP.format(agent=agent, task=task)
        if mode == "startup":
            print(f"{name}: {measure_startup(setup)}", flush=True)
        else:
            run_source = {"script": run_script, "notebook": run_notebook, "batch": run_script}[mode]
            body = BATCH if mode == "batch" else SPEEDUP
            print(f"{name}: {run_source(setup + body.format(steps=steps))}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
