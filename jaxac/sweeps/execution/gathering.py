"""Copies some slots of a batch on its devices, so that the host transfers those alone."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxac.backend import memory
from jaxac.sweeps.execution import program

MAX_BLOCK_COUNT = 16
MIN_BLOCK_BYTES = 2**20


class Block(NamedTuple):
    """Arrays with a leading axis, which hold some of the requested slots."""

    arrays: Any
    positions: np.ndarray
    """Where those slots are in `arrays`."""
    request_indices: np.ndarray
    """Where they are among the requested slots."""


def gather_slots(arrays: Any, slots: np.ndarray, devices: tuple[Any, ...]) -> list[Block]:
    """Starts to copy `slots`, which are sorted. The blocks outlive a donation of `arrays`.

    The size of a block does not depend on `slots`, so one compiled program serves every call.
    """
    if not (leaves := jax.tree.leaves(arrays)):
        return [Block(arrays, slots, np.arange(len(slots)))]
    width = len(leaves[0]) // len(devices)
    block_count = np.clip(memory.count_bytes(leaves) // MIN_BLOCK_BYTES, 1, MAX_BLOCK_COUNT)
    size = -(-width // int(block_count))
    device_indices, local_slots = np.divmod(slots, width)
    ranks = (
        np.arange(len(slots))
        - np.searchsorted(slots, width * np.arange(len(devices)))[device_indices]
    )
    block_indices, offsets = np.divmod(ranks, size)
    blocks = []
    for block_index in range(block_indices.max(initial=-1) + 1):
        members = np.flatnonzero(block_indices == block_index)
        positions = device_indices[members] * size + offsets[members]
        sources = np.zeros(size * len(devices), np.int32)
        sources[positions] = local_slots[members]
        blocks.append(Block(take_slots(arrays, sources, devices), positions, members))
    return blocks


def take_slots(arrays: Any, local_slots: np.ndarray, devices: tuple[Any, ...]) -> Any:
    """Each device takes an equal part of `local_slots` from its own slots."""
    leaves, structure = jax.tree.flatten(arrays)
    with jax.debug_nans(False), jax.debug_infs(False):  # NaN means "not measured".
        copies = _make_taker(devices)(leaves, local_slots.astype(np.int32))
    return jax.tree.unflatten(structure, copies)


@functools.cache
def _make_taker(devices: tuple[Any, ...]) -> Callable[..., Any]:
    def take_rows(leaves: list[Any], indices: Any) -> list[Any]:
        return [x[indices] for x in leaves]

    return program.compile_over_slots(take_rows, devices)
