"""A sweep's compiled program: it advances a batch of runs, one in each slot, by one chunk."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxac.backend import cpu
from jaxac.backend.cpu.memory_maps import release_programs_near_limit
from jaxac.sweeps.planning.groups import Group
from jaxac.training.budget import Budget
from jaxac.training.drivers import Driver, run_sequentially
from jaxac.training.engines import Engine, get_batch_driver
from jaxac.training.lockstep import run_in_lockstep
from jaxac.training.loop import Loop
from jaxac.training.metrics import Window
from jaxac.training.state import Keys, RunState, Setup, has_diverged, start_run

type SlotState = tuple[RunState, Window]


class ChunkInput(NamedTuple):
    """What the host requests of one slot."""

    setup: Setup
    budget: Budget
    seed: Any
    is_new: Any
    """Whether to start a new run."""
    first_row: Any
    """The index, in the run's curves, of the first row of the output."""
    stop: Any
    """The progress at which the output is full or the budget is spent; 0 in an empty slot."""
    step_limit: Any
    kept_rows: Any = None
    """The previous chunk's output, whose complete rows from `first_row` on are output again."""


class ChunkOutput(NamedTuple):
    rows: Any
    progress: Any
    step_count: Any
    is_aborted: Any
    """Whether an action or a reward was not finite, which ends the run."""
    diverged: Any


def get_row_capacity(is_vectorized: bool) -> int:
    """Returns how many rows of its curves a slot can output at a time."""
    return 128 if is_vectorized else 256


def get_kept_rows(group: Group, is_vectorized: bool) -> jax.ShapeDtypeStruct | None:
    """Returns the shape of one slot's `kept_rows`."""
    shape = get_row_capacity(is_vectorized), len(group.window_shapes.names)
    return jax.ShapeDtypeStruct(shape, group.window_shapes.sums.dtype) if is_vectorized else None


def run_chunk(
    states: SlotState,
    inputs: ChunkInput,
    *,
    is_vectorized: bool,
    engine: Engine = "xla",
    platform: str = "gpu",
) -> tuple[SlotState, ChunkOutput]:
    """Advances the slots under `vmap` if `is_vectorized`, and otherwise one after another."""
    release_programs_near_limit()  # This body runs only when a new program is traced.
    driver: Driver = run_sequentially
    if is_vectorized:
        driver = run_in_lockstep if inputs.setup.on_host else get_batch_driver(engine, platform)

    def advance_slot(pair: tuple[SlotState, ChunkInput]) -> tuple[SlotState, tuple[Array, Array]]:
        state, (setup, budget, seed, is_new, first_row, stop, step_limit, kept_rows) = pair
        keys, empty_window = Keys.from_key(jax.random.key(seed)), Window.from_names(state[1].names)
        run, window = lax.cond(
            is_new, lambda: (start_run(keys, setup), empty_window), lambda: state
        )
        loop = Loop(keys, setup, budget, stop, first_row, run.step_count + step_limit)
        carry = driver(loop, loop.make_carry(run, window, get_row_capacity(is_vectorized)))
        rows = carry.rows
        if kept_rows is not None:
            kept_count = loop.get_output_index(budget.get_window_index(loop.get_progress(run)))
            is_kept = jnp.arange(len(rows), dtype=kept_count.dtype) < kept_count
            rows = jnp.where(is_kept[:, None], kept_rows, rows)
        return (carry.run, carry.window), (rows, loop.get_progress(carry.run))

    map_slots = (
        jax.vmap(advance_slot) if is_vectorized else functools.partial(lax.map, advance_slot)
    )
    (runs, windows), (rows, progress) = map_slots((states, inputs))
    diverged = jax.vmap(has_diverged)(runs)
    runs = jax.tree.map(_remove_weak_type, runs)  # Or the next chunk would compile again.
    return (runs, windows), ChunkOutput(rows, progress, runs.step_count, runs.diverged, diverged)


def _remove_weak_type(x: Array) -> Array:
    return x.astype(x.dtype) if jax.typeof(x).weak_type else x


@functools.cache
def make_program(
    devices: tuple[Any, ...], is_vectorized: bool, engine: Engine = "xla", **jit_options: Any
) -> tuple[Any, Any]:
    """Returns `run_chunk` with the slots split evenly over `devices`, and their sharding."""
    function: Callable = functools.partial(
        run_chunk, is_vectorized=is_vectorized, engine=engine, platform=devices[0].platform
    )
    options = cpu.COMPILER_OPTIONS if devices[0].platform == "cpu" else None
    jitted = compile_over_slots(
        function, devices, donate_argnums=0, compiler_options=options, **jit_options
    )
    return jitted, _make_sharding(devices)


def compile_over_slots(function: Callable, devices: tuple[Any, ...], **options: Any) -> Any:
    """`jit`, in which each device calls `function` on its own part of every leading axis."""
    sharding = _make_sharding(devices)
    if len(devices) > 1:
        specs = {"in_specs": sharding.spec, "out_specs": sharding.spec}
        function = jax.shard_map(function, mesh=sharding.mesh, **specs, check_vma=False)
    return jax.jit(function, in_shardings=sharding, out_shardings=sharding, **options)


def _make_sharding(devices: tuple[Any, ...]) -> Any:
    # A mesh is part of an array's type, so without one the trace that found the shapes is reused.
    if len(devices) == 1:
        return jax.sharding.make_single_device_sharding(devices[0])
    return jax.NamedSharding(jax.sharding.Mesh(devices, ["slots"]), jax.P("slots"))


def lower_chunk(
    group: Group, devices: tuple[Any, ...], slot_count: int, engine: Engine
) -> jax.stages.Lowered:
    """Lowers the vectorised program for `slot_count` slots on each device. It allocates nothing."""
    function, sharding = make_program(devices, True, engine)
    count, budget = np.uint32(0), jax.tree.map(np.uint32, group.budget)
    rows = get_kept_rows(group, True)
    inputs = ChunkInput(group.example_setup, budget, count, np.False_, count, count, count, rows)

    def add_slot_axis(x: Any) -> jax.ShapeDtypeStruct:
        shape = slot_count * len(devices), *x.shape
        return jax.ShapeDtypeStruct(shape, x.dtype, sharding=sharding)

    states = group.run_shapes, group.window_shapes
    return function.lower(*jax.tree.map(add_slot_axis, (states, inputs)))


def make_empty_slots(shapes: Any, slot_count: int, sharding: Any) -> Any:
    leaves, structure = jax.tree.flatten(shapes)
    return jax.tree.unflatten(structure, _make_allocator(tuple(leaves), slot_count, sharding)())


@functools.cache
def _make_allocator(
    shapes: tuple[Any, ...], count: int, sharding: Any
) -> Callable[[], list[Array]]:
    """One program allocates all the arrays, since each further one adds to the compile time."""
    return jax.jit(
        lambda: [jnp.zeros((count, *x.shape), x.dtype) for x in shapes], out_shardings=sharding
    )
