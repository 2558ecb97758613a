"""Groups a sweep's cells by the compiled program that they need."""

from collections import defaultdict
from typing import Any

import jax
import numpy as np

from jaxac.backend import memory
from jaxac.sweeps.planning.fingerprints import Fingerprinter
from jaxac.training.budget import Budget
from jaxac.training.checks import check_setup
from jaxac.training.loop import Loop
from jaxac.training.metrics import Window
from jaxac.training.observations import warn_about_uncovered_observations
from jaxac.training.state import Keys, RunState, Setup, start_run


class KeyedSetup(Setup):
    """JAX's caches miss an edited global or another default PRNG, but see this static field."""

    cache_key: str


class Group:
    """The cells that share a compiled program. Run i has cell i // len(seeds), and a seed."""

    def __init__(
        self, cells: dict[int, Setup], seeds: np.ndarray, budget: Budget, cache_key: str = ""
    ) -> None:
        self.cell_indices, self.setups = np.array(list(cells)), list(cells.values())
        self.budget, self.seeds = budget, seeds.astype(np.uint32)
        self.stacked_setups = jax.tree.map(_stack_leaves, *self.setups)
        if cache_key:
            self.stacked_setups = KeyedSetup(**vars(self.stacked_setups), cache_key=cache_key)
        self.example_setup = jax.tree.map(lambda x: x[0], self.stacked_setups)
        """The first setup, with the dtypes and the cache key that the program receives."""
        self.run_shapes, self.window_shapes = _start_example.eval_shape(self.example_setup, budget)
        self.run_count = len(self.setups) * len(seeds)
        self.run_bytes = memory.count_bytes(self.run_shapes)

    def filter_runs(self, run_indices: np.ndarray) -> np.ndarray:
        """Returns those of `run_indices` that belong to this group."""
        return run_indices[np.isin(run_indices // len(self.seeds), self.cell_indices)]

    def get_setup_indices(self, run_indices: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.cell_indices, run_indices // len(self.seeds))


def make_groups(
    setups: list[Setup], seeds: np.ndarray, budget: Budget, fingerprinter: Fingerprinter
) -> tuple[list[Group], np.ndarray]:
    """Returns the groups, and for each cell the first equal cell, which alone is computed.

    Cells are equal where a named agent or task lacks one of the grid's keys.
    """
    cells_by_program: dict[Any, dict[bytes, int]] = defaultdict(dict)
    canonical_cells = np.empty(len(setups), int)
    for index, setup in enumerate(setups):
        leaves, structure = jax.tree.flatten(setup)
        arrays = [np.asarray(leaf) for leaf in leaves]
        cells = cells_by_program[structure, *(array.shape for array in arrays)]
        canonical_cells[index] = cells.setdefault(b"".join(x.tobytes() for x in arrays), index)
    groups, prng_name = [], jax.config.values["jax_default_prng_impl"]
    for indices in (list(cells.values()) for cells in cells_by_program.values()):
        check_setup(first := setups[indices[0]])
        warn_about_uncovered_observations([setups[i] for i in indices])
        cache_key = fingerprinter.hash_user_code(first) + prng_name.removeprefix("threefry2x32")
        groups.append(Group({i: setups[i] for i in indices}, seeds, budget, cache_key))
    return groups, canonical_cells


@jax.jit
def _start_example(setup: Setup, budget: Budget) -> tuple[RunState, Window]:
    loop = Loop(Keys.from_key(jax.random.key(0)), setup, budget, stop=0)
    run = start_run(loop.keys, setup)
    return run, loop.make_window(run)


def _stack_leaves(*leaves: Any) -> np.ndarray:
    stacked = np.array(leaves)
    return stacked.astype(jax.dtypes.canonicalize_dtype(stacked.dtype))
