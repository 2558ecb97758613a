"""The timed sections of the accelerator benchmark: their sizes, rows, peers and targets."""

import math
from functools import partial
from typing import NamedTuple

from experiments.benchmarks import gpu_workloads as workloads
from experiments.benchmarks.neural import RAW_UNITS
from experiments.benchmarks.sections import Row, Section, Target
from experiments.zhang2016 import grid, rows
from jaxac import agents, envs

COLUMNS = "steps/s", "steps", "seconds", "return", "compile s"
TASK = "puddle-world"
RLS_WEIGHT_COUNT = 300
GRID_TARGET_SECONDS = 20 * 60


class Sizes(NamedTuple):
    episodes: int = 100
    many_runs: int = 100_000
    few_runs: int = 30
    rls_runs: int = 4096
    rls_steps: int = 4096
    copy_bytes: int = 2**31
    neural_runs: tuple[int, ...] = (1, 32, 1024)
    neural_steps: int = 4096
    grid_rows: int = 1
    """For each task, of the 8 rows with a TD critic and of the 8 with an RLS critic."""
    grid_fraction: float = 0.25
    """Of each row's settings."""
    grid_seeds: int = 30
    emulates_cuda: bool = False


SMALL_SIZES = Sizes(
    episodes=10,
    many_runs=4,
    few_runs=2,
    rls_runs=2,
    rls_steps=64,
    copy_bytes=2**22,
    neural_runs=(2,),
    neural_steps=600,
    grid_fraction=0.002,
    grid_seeds=2,
)


def make_segac_section(sizes: Sizes) -> Section:
    agent, env, run_count = rows.make_agent(TASK, "SEGAC-D-R"), rows.TASKS[TASK], sizes.many_runs
    peer = "hand-written CUDA"
    targets = Target("steps/s", ">=", 1e9), Target("steps/s", ">=", 0.5, peer)
    sweep = partial(workloads.prepare_sweep, agent, env, seeds=run_count, episodes=sizes.episodes)
    train = partial(workloads.prepare_vmapped_train, agent, env, run_count, episodes=sizes.episodes)
    cuda_arguments = agent, run_count, sizes.episodes, sizes.emulates_cuda
    section_rows = [
        Row(peer, partial(workloads.prepare_cuda_peer, *cuda_arguments)),
        Row("sweep, kernel", partial(sweep, engine="kernel"), targets),
        Row("sweep, xla", partial(sweep, engine="xla"), targets),
        Row("vmap(train)", train, targets),
    ]
    title = f"SEGAC on the puddle world, {run_count:,} runs of {sizes.episodes} episodes"
    return Section(title, COLUMNS, section_rows)


def make_few_runs_section(sizes: Sizes) -> Section:
    agent, env, run_count = rows.make_agent(TASK, "SEGAC-D-R"), rows.TASKS[TASK], sizes.few_runs
    sweep = partial(workloads.prepare_sweep, agent, env, seeds=run_count, episodes=sizes.episodes)
    targets = [Target("steps/s", ">=", 1, "the CPU")]
    section_rows = [Row("the CPU", partial(sweep, platform="cpu")), Row("default", sweep, targets)]
    section_rows += [
        Row(f"one batch, {engine}", partial(sweep, engine=engine, width=run_count), targets)
        for engine in ("kernel", "xla")
    ]
    title = f"SEGAC on the puddle world, a sweep of {run_count} runs of {sizes.episodes} episodes"
    return Section(title, COLUMNS, section_rows)


def make_rlsegac_section(sizes: Sizes) -> Section:
    agent, env, peer = rows.make_agent(TASK, "RLSEGAC-D-R"), rows.TASKS[TASK], "the bandwidth bound"
    bytes_per_step = 2 * 4 * RLS_WEIGHT_COUNT**2
    bound = partial(workloads.prepare_bandwidth_bound, bytes_per_step, sizes.copy_bytes)
    options = {"seeds": sizes.rls_runs, "width": sizes.rls_runs, "steps": sizes.rls_steps}
    sweep = partial(workloads.prepare_sweep, agent, env, warmup_options={"steps": 8}, **options)
    title = (
        f"RLSEGAC on the puddle world, {sizes.rls_runs:,} runs of {sizes.rls_steps:,} steps. "
        "The bound is for one read and one write of P per step."
    )
    targets = [Target("steps/s", ">=", 0.7, peer)]
    return Section(title, COLUMNS, [Row(peer, bound), Row("sweep", sweep, targets)])


def make_neural_section(sizes: Sizes) -> Section:
    steps, section_rows = sizes.neural_steps, []
    settings = {"batch_size": 128, "buffer_size": 10_000, "warmup_steps": 500}
    budget = {"steps": steps, "eval_every": steps, "eval_episodes": 128}
    for name in "TD3", "SAC":
        agent = getattr(agents, name)(**settings, **RAW_UNITS)
        for run_count in sizes.neural_runs:
            label, peer = f"{name} x {run_count}", f"rejax {name} x {run_count}"
            rejax = partial(workloads.prepare_rejax, name, run_count, steps=steps, **settings)
            sweep = partial(
                workloads.prepare_sweep, agent, envs.Pendulum(), seeds=run_count, **budget
            )
            batch = partial(sweep, width=run_count, warmup_options={"steps": 8})
            targets = [Target("steps/s", ">=", 2, peer)]
            section_rows += [Row(peer, rejax), Row(f"{label}, one batch", batch, targets)]
            if run_count == 1:  # By default, a sweep this small may run on the host.
                section_rows.append(Row(f"{label}, default", sweep, targets))
    title = f"Pendulum, by run count: {steps:,} steps at batch size 128, then an evaluation"
    return Section(title, COLUMNS, section_rows)


def make_grid_section(sizes: Sizes) -> Section:
    samples = workloads.sample_grid(sizes.grid_rows, sizes.grid_fraction)
    algorithms = rows.PUBLISHED.index.get_level_values("algorithm")
    total = sum(math.prod(map(len, grid.make_grid(name).values())) for name in algorithms)
    count = sum(map(len, samples.values()))
    title = f"The paper's grid, {sizes.grid_seeds} seeds: {count:,} of its {total:,} settings"
    if count < total:
        title += (
            f", at random from {len(samples)} of its {len(algorithms)} rows.\nThe target is that "
            "fraction of 20 minutes. Meeting it does not show that the whole grid does."
        )
    workload = partial(workloads.prepare_grid, samples, sizes.grid_seeds, sizes.episodes)
    targets = [Target("seconds", "<=", GRID_TARGET_SECONDS * count / total)]
    name = "a sample of the grid" if count < total else "the whole grid"
    return Section(
        title, ("steps/s", "steps", "seconds", "compile s"), [Row(name, workload, targets)]
    )


SECTIONS = {
    "segac": make_segac_section,
    "few-runs": make_few_runs_section,
    "rlsegac": make_rlsegac_section,
    "neural": make_neural_section,
    "grid": make_grid_section,
}
