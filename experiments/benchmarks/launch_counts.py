"""Compiles the sweep's program and rejax's for a GPU, and counts their launches per step."""

import contextlib
import math
import os
import re
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from importlib.resources import files
from typing import Any

import jax
import numpy as np
from jax._src import xla_bridge

from experiments.benchmarks import hlo
from experiments.benchmarks.processes import Figures
from experiments.benchmarks.sections import Row, Section, Target
from jaxac import agents, envs
from jaxac.sweeps.execution.program import lower_chunk
from jaxac.sweeps.planning.groups import Group
from jaxac.training.budget import make_budget
from jaxac.training.state import Setup

TITLE = """\
The compiler's counts for {device}. These are not timings.
The first four columns are per environment step, after the warm-up. Kernels exclude copies, and a
conditional counts as its largest branch. The outer loops enclose one scan of steps."""
COLUMNS = "kernels", "copies", "conditionals", "inner loops"
COLUMNS += "scan steps", "outer kernels", "outer copies"


def mark_state(state: Any) -> Any:
    """Applies `hlo.MARKER_OPCODE`, which fuses with its consumers. These programs are never run."""
    return jax.tree.map(lambda x: jax.lax.round(x) if x.dtype == np.float32 else x, state)


class MarkedPuddleWorld(envs.PuddleWorld):
    def step(self, key: Any, state: Any, action: Any) -> Any:
        return super().step(key, mark_state(state), action)


class MarkedPendulum(envs.Pendulum):
    def step(self, key: Any, state: Any, action: Any) -> Any:
        return super().step(key, mark_state(state), action)


WORKLOADS = {
    "SEGAC": (MarkedPuddleWorld, 16_384),
    "RLSEGAC": (MarkedPuddleWorld, 4096),
    "TD3": (MarkedPendulum, 1024),
    "SAC": (MarkedPendulum, 1024),
}
"""Each agent's environment and run count."""


def get_device(platform: str) -> Any:
    """Returns a "gpu" or "cpu" device, or for "h100" one that can only be compiled for."""
    if platform != "h100":
        return jax.devices(platform)[0]
    jax.config.update("jax_platforms", "cpu")
    # XLA's plugin embeds the description of each GPU model, as a text protocol buffer.
    library = files("jax_plugins.xla_cuda13").joinpath("xla_cuda_plugin.so").read_bytes()
    before, name, after = library.partition(b'device_description_str: "NVIDIA H100 80GB HBM3"')
    description = before.rpartition(b"\0")[2] + name + after.partition(b"\0")[0]
    jax.devices()  # This registers the plugin. JAX has no public API for a CUDA topology.
    create_topology = xla_bridge._topology_factories["cuda"]
    topology = create_topology("h100", target_config=description.decode(), topology="1x1x1")
    return topology._make_compile_only_devices()[0]


def make_group(name: str) -> Group:
    env = WORKLOADS[name][0]()
    setup = Setup(agent=getattr(agents, name)(), env=env)
    return Group({0: setup}, np.arange(1), make_budget(env.max_steps, episodes=100))


def summarize_step_loop(module: hlo.Module) -> tuple[Figures, hlo.StepLoop]:
    """Of several loops that step, reports that with the most kernels, and so not the warm-up."""
    loop = max(module.list_step_loops(), key=lambda x: x.per_step["kernels"])
    figures = {name: loop.per_step[name] for name in ("kernels", "copies", "conditionals")}
    return figures | {
        "inner loops": loop.per_step["static_loops"] + loop.per_step["dynamic_loops"],
        "data-dependent loops": loop.per_step["dynamic_loops"],
        "scan steps": loop.step_count,
        "outer kernels": loop.outer["kernels"],
        "outer copies": loop.outer["copies"],
    }, loop


def count_jaxac(name: str, platform: str) -> Callable[[], Figures]:
    device, run_count = get_device(platform), WORKLOADS[name][1]
    group = make_group(name)
    text = lower_chunk(group, (device,), run_count, "xla").compile().as_text()
    matrix_size = run_count * max(math.prod(x.shape) for x in jax.tree.leaves(group.run_shapes))
    figures, loop = summarize_step_loop(hlo.Module(text, matrix_size / 4))
    if name == "RLSEGAC":
        for access in "reads", "writes":
            key = f"large_{access}"
            element_count = loop.per_step[key] + loop.outer[key] / loop.step_count
            figures[f"{access} of P"] = element_count / matrix_size
            figures[f"{access} of P in a step"] = loop.per_step[key] / matrix_size
        note = "with the outer loops, {reads of P:.3g} reads and {writes of P:.3g} writes of P"
        figures["note"] = note.format_map(figures)
    return lambda: figures


def count_rejax(name: str, platform: str) -> Callable[[], Figures]:
    device, run_count = get_device(platform), WORKLOADS[name][1]
    from experiments.benchmarks.rejax_algorithms import create_algorithm

    agent = getattr(agents, name)()
    sizes = {key: getattr(agent, key) for key in ("batch_size", "buffer_size", "warmup_steps")}
    algorithm = create_algorithm(name, steps=10_000, **sizes).replace(eval_callback=lambda *_: ())
    step = algorithm.env.step
    algorithm.env.step = lambda key, state, *args: step(key, mark_state(state), *args)
    sharding = jax.sharding.make_single_device_sharding(device)
    keys = jax.ShapeDtypeStruct((run_count, 2), np.uint32, sharding=sharding)
    program = jax.jit(jax.vmap(lambda key: vars(algorithm.train(key)[0]))).lower(keys).compile()
    figures, _ = summarize_step_loop(hlo.Module(program.as_text()))
    return lambda: figures


def compile_kernel(platform: str) -> Callable[[], Figures]:
    """Compiles SEGAC's program with the kernel engine, and reports the assembler's statistics."""
    os.environ["MOSAIC_GPU_DUMP_PTXAS"] = "1"
    device, run_count = get_device(platform), WORKLOADS["SEGAC"][1]
    lowered = lower_chunk(make_group("SEGAC"), (device,), run_count, "kernel")
    with tempfile.TemporaryFile("w+") as log:
        with _redirect_output(log.fileno()):
            text = lowered.compile().as_text()
        log.seek(0)
        statistics = re.findall(r"\d+ bytes spill \w+|\d+ registers", log.read())
    if 'custom_call_target="mosaic_gpu' not in text:
        raise RuntimeError("the program for engine='kernel' has no Mosaic GPU call")
    note = ", ".join(["compiles", *dict.fromkeys(statistics)])
    return lambda: {"note": note}


@contextlib.contextmanager
def _redirect_output(descriptor: int) -> Iterator[None]:
    """Redirects what native code writes to standard output and standard error."""
    originals = {stream.fileno(): os.dup(stream.fileno()) for stream in (sys.stdout, sys.stderr)}
    try:
        for number in originals:
            os.dup2(descriptor, number)
        yield
    finally:
        for number, original in originals.items():
            os.dup2(original, number)
            os.close(original)


def make_section(platform: str, device_name: str) -> Section:
    columns = "copies", "conditionals", "data-dependent loops"
    common_targets = [Target(column, "<=", 0) for column in columns]
    targets = {
        "SEGAC": [Target("kernels", "<=", 8)],
        "RLSEGAC": [Target(f"{access} of P in a step", "<=", 1) for access in ("reads", "writes")],
        "TD3": [Target("kernels", "<=", 50), Target("kernels", "<=", 0.5, "rejax TD3")],
        "SAC": [],
    }
    rows = [Row(f"rejax {name}", partial(count_rejax, name, platform)) for name in ("TD3", "SAC")]
    rows += [
        Row(name, partial(count_jaxac, name, platform), targets[name] + common_targets)
        for name in WORKLOADS
    ]
    rows.append(Row("SEGAC, kernel engine", partial(compile_kernel, platform)))
    return Section(TITLE.format(device=device_name), COLUMNS, rows)
