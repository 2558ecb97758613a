"""Keeps a batch's settings on its devices, and uploads only those that change."""

from typing import Any

import jax
import numpy as np

from jaxac.sweeps.planning.groups import Group
from jaxac.training.budget import Budget
from jaxac.training.state import Setup


class SlotInputs:
    def __init__(self, group: Group, slot_count: int, sharding: Any) -> None:
        self._group, self._sharding = group, sharding
        budget = jax.tree.map(np.uint32, group.budget)
        self._cells, self._structure = jax.tree.flatten(group.stacked_setups)
        self._swept = [
            i for i, x in enumerate(self._cells) if x.tobytes() != x[0].tobytes() * len(x)
        ]
        self._leaves, self._budget = self._upload(
            jax.tree.map(
                lambda x: np.repeat(x[None], slot_count, 0), ([x[0] for x in self._cells], budget)
            )
        )
        self._seeds = self._upload(np.zeros(slot_count, np.uint32))

    def assign_runs(self, run_indices: np.ndarray) -> None:
        """`run_indices` has a run for each slot. A negative one stands for any run."""
        group = self._group
        self._seeds = self._upload(group.seeds[run_indices % len(group.seeds)])
        if self._swept:
            setup_indices = group.get_setup_indices(run_indices)
            for i in self._swept:
                self._leaves[i] = self._upload(self._cells[i][setup_indices])

    def get_arrays(self) -> tuple[Setup, Budget, Any]:
        """Returns each slot's setup, budget and seed."""
        return jax.tree.unflatten(self._structure, self._leaves), self._budget, self._seeds

    def _upload[T](self, arrays: T) -> T:
        return arrays if self._sharding is None else jax.device_put(arrays, self._sharding)
