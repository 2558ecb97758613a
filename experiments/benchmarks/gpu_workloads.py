"""The timed workloads of the accelerator benchmark. Each compiles, and returns its measurement."""

import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

import jaxac
from experiments.benchmarks.processes import Figures
from experiments.zhang2016 import grid, rows

type Measure = Callable[[], Figures]

MAX_ROUNDS, MAX_REPEAT_SECONDS = 5, 1.5
"""A call is repeated until it reaches either limit, and the median round is reported."""
CUDA_PEER_TIMEOUT = 60
COMPILE_EVENT = "/jax/core/compile/backend_compile_duration"


def repeat_rounds(run_round: Measure) -> Figures:
    """Returns the figures of the median round. Each round returns its `seconds` and `steps`."""
    rounds = [run_round()]
    while len(rounds) < MAX_ROUNDS and sum(x["seconds"] for x in rounds) < MAX_REPEAT_SECONDS:
        rounds.append(run_round())
    figures = sorted(rounds, key=lambda x: x["seconds"])[len(rounds) // 2]
    return figures | {"steps/s": figures["steps"] / figures["seconds"]}


def make_measurement(call: Callable[[], Any], summarize: Callable[[Any], Figures]) -> Measure:
    """Times `call`, which must return host values, and notes any compilation within that time."""
    compile_durations: list[float] = []

    def record_duration(event: str, duration: float, **_: Any) -> None:
        if event == COMPILE_EVENT:
            compile_durations.append(duration)

    def run_round() -> Figures:
        compile_durations.clear()
        start_time = time.perf_counter()
        result = call()
        seconds, compile_seconds = time.perf_counter() - start_time, sum(compile_durations)
        figures = summarize(result) | {"seconds": seconds}
        if compile_seconds:
            figures["note"] = f"{figures.get('note', '')} ({compile_seconds:.1f} s compiling)"
        return figures

    jax.monitoring.register_event_duration_secs_listener(record_duration)
    return lambda: repeat_rounds(run_round)


def summarize_metrics(metrics: Any) -> Figures:
    """A run's return is its last evaluation's, or else the mean of its last ten rows."""
    if "eval_return" in metrics:
        returns = np.asarray(metrics["eval_return"])[:, -1]
    else:
        returns = np.nanmean(np.asarray(metrics["episode_return"])[:, -10:], -1)
    step_count = np.asarray(metrics["total_steps"]).sum(dtype=np.int64)
    return {"steps": float(step_count), "return": float(np.nanmedian(returns))}


def describe_execution(results: Any) -> str:
    return "{device}, {engine}, width {width}".format_map(results.attrs)


def prepare_sweep(
    agent: jaxac.Agent,
    env: jaxac.Env,
    *,
    platform: str | None = None,
    warmup_options: dict[str, int] | None = None,
    **options: Any,
) -> Measure:
    """`warmup_options` shorten the call that compiles. The program is the same for any budget."""
    if platform:
        jax.config.update("jax_platforms", platform)
    metric = "eval_return" if "eval_every" in options else "episode_return"
    options |= {"progress": False, "metrics": metric}
    jaxac.sweep(agent, env, **options | (warmup_options or {}))
    return make_measurement(
        lambda: jaxac.sweep(agent, env, **options),
        lambda results: summarize_metrics(results) | {"note": describe_execution(results)},
    )


def prepare_vmapped_train(
    agent: jaxac.Agent, env: jaxac.Env, run_count: int, **options: Any
) -> Measure:
    def train_run(key: jax.Array) -> dict[str, jax.Array]:
        metrics = jaxac.train(key, agent, env, **options)[1]
        return {name: metrics[name] for name in ("episode_return", "total_steps")}

    keys = jax.vmap(jax.random.key)(jnp.arange(run_count))
    program = jax.jit(jax.vmap(train_run)).lower(keys).compile()
    return make_measurement(lambda: jax.device_get(program(keys)), summarize_metrics)


def prepare_rejax(name: str, run_count: int, **options: int) -> Measure:
    from experiments.benchmarks.rejax_algorithms import create_algorithm

    algorithm = create_algorithm(name, **options)

    def train_run(key: jax.Array) -> dict[str, jax.Array]:
        state, (_, returns) = algorithm.train(key)
        return {"eval_return": returns.mean(-1), "total_steps": state.global_step}

    keys = jax.vmap(jax.random.PRNGKey)(jnp.arange(run_count))
    program = jax.jit(jax.vmap(train_run)).lower(keys).compile()
    return make_measurement(lambda: jax.device_get(program(keys)), summarize_metrics)


def prepare_cuda_peer(agent: Any, run_count: int, episodes: int, is_emulated: bool) -> Measure:
    """Builds segac.cu. The measurement is that of its faster tile shape."""
    nvcc = ["nvcc", "-O3", "-use_fast_math", "-arch=native"]
    compiler = ["c++", "-O2", "-x", "c++"] if is_emulated else nvcc
    with tempfile.TemporaryDirectory() as build_directory:
        program, source = Path(build_directory, "segac"), Path(__file__).with_name("segac.cu")
        subprocess.run([*compiler, source, "-o", program], check=True)
        executable = program.read_bytes()  # The process may be killed before it measures.
    arguments = run_count, episodes, agent.actor_lr, agent.critic_lr, agent.forgetting

    def run_round() -> Figures:
        with tempfile.TemporaryDirectory() as directory:
            (program := Path(directory, "segac")).write_bytes(executable)
            program.chmod(0o700)
            command = [program, *map(str, arguments)]
            output = subprocess.check_output(command, text=True, timeout=CUDA_PEER_TIMEOUT)
        shapes = [list(map(float, line.split())) for line in output.splitlines()]
        thread_count, seconds, steps, score = min(shapes, key=lambda x: x[1] / x[2])
        note = f"{thread_count:.0f} threads a run" + ", emulated on the CPU" * is_emulated
        return {"seconds": seconds, "steps": steps, "return": score, "note": note}

    return lambda: repeat_rounds(run_round)


def prepare_bandwidth_bound(bytes_per_step: int, array_bytes: int) -> Measure:
    """Times passes that read and write an array, as steps that each move `bytes_per_step`."""
    array, pass_count = jnp.zeros(array_bytes // 4), 50
    increment = jax.jit(lambda x: x + 1, donate_argnums=0)
    array = increment(array).block_until_ready()

    def run_round() -> Figures:
        nonlocal array
        start_time = time.perf_counter()
        for _ in range(pass_count):
            array = increment(array)
        array.block_until_ready()
        seconds, byte_count = time.perf_counter() - start_time, 2 * pass_count * array_bytes
        note = f"calculated from a measured {byte_count / seconds / 1e9:,.0f} GB/s"
        return {"seconds": seconds, "steps": byte_count / bytes_per_step, "note": note}

    return lambda: repeat_rounds(run_round)


def sample_grid(row_count: int, fraction: float) -> dict[tuple[str, str], list[dict[str, float]]]:
    """Returns a random `fraction` of the settings of `row_count` rows for each task and critic."""
    rng, samples = np.random.default_rng(0), {}
    table = rows.PUBLISHED.index.to_frame(index=False)
    for _, stratum in table.groupby(["env", table["algorithm"].str.startswith("RLS")]):
        for task, algorithm in stratum.sample(frac=1, random_state=rng).values[:row_count]:
            axes = grid.make_grid(algorithm)
            settings = pd.MultiIndex.from_product(axes.values(), names=axes).to_frame()
            sample = settings.sample(max(1, round(fraction * len(settings))), random_state=rng)
            samples[task, algorithm] = sample.to_dict("records")
    return samples


def prepare_grid(samples: dict[tuple[str, str], list[Any]], seeds: int, episodes: int) -> Measure:
    def run_sweep(task: str, algorithm: str, episode_count: int) -> Any:
        arguments = rows.make_agent(task, algorithm), rows.TASKS[task], samples[task, algorithm]
        options = grid.OPTIONS | {"episodes": episode_count}
        return jaxac.sweep(*arguments, seeds=seeds, progress=False, **options)

    def run_sweeps() -> float:
        step_counts = []
        for task, algorithm in samples:
            start_time, results = time.perf_counter(), run_sweep(task, algorithm, episodes)
            step_counts.append(float(results["total_steps"].sum()))
            figures = f"{step_counts[-1]:.3g} steps in {time.perf_counter() - start_time:.1f} s"
            print(f"  {task}, {algorithm}: {figures}; {describe_execution(results)}", flush=True)
        return sum(step_counts)

    for task, algorithm in samples:
        run_sweep(task, algorithm, episode_count=1)
    return make_measurement(run_sweeps, lambda step_count: {"steps": step_count})
