"""Calls the drivers and a sweep's program directly."""

import jax
import numpy as np

from jaxac.sweeps.execution.batch import Batch
from jaxac.sweeps.planning.groups import Group
from jaxac.training.loop import Loop
from jaxac.training.state import Keys, start_run


def run_driver(driver, setup, budget, key):
    """Returns the final carry of one run."""
    loop = Loop(Keys.from_key(key), setup, budget, stop=budget.total)
    run = start_run(loop.keys, setup)
    return driver(loop, loop.make_carry(run, loop.make_window(run), budget.row_count))


def start_cpu_batch(setup, budget, *, run_count, is_vectorized):
    """Returns a batch with a new run in each slot, and the curves that it fills."""
    group, run_indices = Group({0: setup}, np.arange(run_count), budget), np.arange(run_count)
    curves = {name: np.zeros((run_count, budget.row_count)) for name in group.window_shapes.names}
    batch = Batch(group, curves, (jax.devices("cpu")[0],), run_count, is_vectorized)
    batch.start_runs(run_indices)
    return batch, curves


def get_program_arguments(batch):
    return (batch.runs, batch._windows), batch.make_inputs(step_limit=9)
