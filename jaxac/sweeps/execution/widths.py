"""How many slots a batch has on an accelerator."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxac.backend import memory
from jaxac.sweeps.execution import costs, program
from jaxac.sweeps.execution.batch import Batch
from jaxac.sweeps.execution.costs import StepCost
from jaxac.sweeps.planning.groups import Group
from jaxac.training.engines import Engine

SIGNIFICANT_BITS = 4
"""Widths are rounded to this precision, so that sweeps of similar sizes share a program."""
MEMORY_FRACTION = 0.9
MIN_GROWTH = 1.5
"""A wider batch is compiled only if it is wider by this factor."""
MAX_COMPACTED_FRACTION, MAX_REPACKED_FRACTION = 0.5, 0.75


def _get_granularity(width: int) -> int:
    return 2 ** max(width.bit_length() - SIGNIFICANT_BITS, 0)


def round_up_width(width: int) -> int:
    return width + -width % _get_granularity(width)


def balance_width(run_count: int, max_width: int) -> int:
    """Returns the narrowest rounded width that takes the runs in as few passes as any can."""
    pass_count = -(-run_count // (max_width - max_width % _get_granularity(max_width)))
    return round_up_width(-(-run_count // pass_count))


def measure_batch_bytes(group: Group, devices: tuple[Any, ...], width: int, engine: Engine) -> int:
    """Compiles the program, and returns its memory on each device, temporaries included.

    A checkpoint or a compaction copies the runs' states, so one such copy is added.
    """
    compiled = program.lower_chunk(group, devices, width, engine).compile()
    return memory.count_program_bytes(compiled) + width * group.run_bytes


def fit_width(
    measure_bytes: Callable[[int], int],
    free_bytes: int,
    run_bytes: int,
    max_width: int,
    run_count: int,
) -> int:
    """Returns `max_width`, or if that does not fit, a narrower width for `run_count` runs.

    Each call of `measure_bytes` compiles, so the first is for a width that is likely to fit.
    """
    available = int(MEMORY_FRACTION * free_bytes)

    def limit_width(slot_count: int) -> int:
        if slot_count >= max_width:
            return max_width
        return balance_width(run_count, max(slot_count, 1))

    def count_fitting_slots(width: int) -> int:
        return width * available // measure_bytes(width)

    width = limit_width(available // (memory.STATE_COPIES * run_bytes))
    slot_count = count_fitting_slots(width)
    if limit_width(slot_count) >= MIN_GROWTH * width:
        slot_count = count_fitting_slots(width := limit_width(slot_count))
    while width > max(slot_count, 1):
        slot_count = count_fitting_slots(width := limit_width(slot_count))
    return width


def choose_compacted_width(batch: Batch, cost: StepCost, can_compile: bool) -> int | None:
    """Returns the width of the batch to move the last runs to, if that saves time.

    The kernel engine keeps its width, and so its program, since it skips empty groups of slots.
    """
    is_occupied = batch.is_occupied.reshape(-1, batch.width)
    run_count = int(max(map(np.count_nonzero, is_occupied)))
    if cost.engine == "kernel":
        size = costs.KERNEL_GROUP_SIZE
        groups = np.pad(is_occupied, ((0, 0), (0, -batch.width % size)))
        is_active = functools.reduce(np.logical_or, (groups[:, i::size] for i in range(size)))
        before, after = (
            size * int(max(map(np.count_nonzero, is_active))),
            run_count + -run_count % size,
        )
        width, overhead = batch.width, costs.REPACK_SECONDS
        is_sparse = after <= MAX_REPACKED_FRACTION * before
    else:
        before, after = batch.width, round_up_width(run_count)
        width, overhead = after, costs.COMPILE_SECONDS
        is_sparse = can_compile and after <= MAX_COMPACTED_FRACTION * before
    if not is_sparse:
        return None
    step_seconds = cost.estimate_device_seconds(before) - cost.estimate_device_seconds(after)
    return width if step_seconds * batch.estimate_remaining_steps() > overhead else None
