"""A model of a step's duration. It reads no clock, so equal calls are scheduled equally."""

import math
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from jaxac.backend.operation_counts import OperationCounts, count_operations
from jaxac.sweeps.planning.groups import Group
from jaxac.training.budget import Budget
from jaxac.training.engines import Engine
from jaxac.training.loop import BLOCK_SIZE, Loop
from jaxac.training.state import Keys, RunState, Setup
from jaxac.training.step import fit_agent, take_step

# The rates of a core fit docs/performance.md. The others are estimates for an H100.
CORE_ELEMENT_RATE, CORE_FLOP_RATE = 4e10, 1e11
DEVICE_ELEMENT_RATES, DEVICE_FLOP_RATE = {"xla": 2.5e12, "kernel": 2e13}, 5e13
LAUNCH_SECONDS, MIN_LAUNCH_COUNT = 2e-6, 5
"""A step of XLA's loop launches this many kernels, and one for each product or reduction."""
KERNEL_STEP_SECONDS = 2e-6
"""The duration of a step of the kernel engine, however few runs it has."""
HOST_CALL_SECONDS = 2e-4
"""The round trip from an accelerator to the worker processes that step simulators."""
KERNEL_GROUP_SIZE = 8
"""The kernel engine skips this many adjacent slots, if all are empty."""
COMPILE_SECONDS, REPACK_SECONDS = 5.0, 0.01
"""The cost of moving the runs to a narrower batch, and to the first slots of their own."""
MAX_WIDTHS = {"xla": 2**15, "kernel": 2**17}
"""XLA's loop computes empty slots too, so it does better to refill a narrower batch."""
DEVICE_CHUNK_SECONDS = 0.1
MAX_DEVICE_STEP_LIMIT = 16 * BLOCK_SIZE
MIN_CHUNKS_PER_RUN = 16
"""While runs are queued, since a finished run's slot stays empty until its chunk ends."""
MAX_FIT_INTERVAL = 1000


@dataclass(frozen=True)
class StepCost:
    counts: OperationCounts
    engine: Engine

    @classmethod
    def from_group(cls, group: Group, engine: Engine) -> "StepCost":
        """An agent that fits is assumed to do so once for each episode of `max_steps`."""
        arguments = _get_step_arguments.eval_shape(
            group.example_setup, group.budget, group.run_shapes
        )
        keys, noise, is_fit_due = arguments
        inputs = keys, group.example_setup, group.run_shapes
        counts = np.array(count_operations(take_step.trace(*inputs, noise).jaxpr.jaxpr), float)
        if is_fit_due is not None:
            interval = min(group.setups[0].env.max_steps, MAX_FIT_INTERVAL)
            counts += np.divide(count_operations(fit_agent.trace(*inputs).jaxpr.jaxpr), interval)
        return cls(OperationCounts(*counts.tolist()), engine)

    def estimate_core_seconds(self) -> float:
        """Returns the duration of one step of one run on a CPU core."""
        counts = self.counts
        return counts.element_count / CORE_ELEMENT_RATE + counts.product_flops / CORE_FLOP_RATE

    def estimate_device_seconds(self, width: int) -> float:
        """Returns the duration of one step of `width` runs on an accelerator."""
        counts, element_rate = self.counts, DEVICE_ELEMENT_RATES[self.engine]
        run_seconds = counts.element_count / element_rate + counts.product_flops / DEVICE_FLOP_RATE
        if self.engine == "kernel":
            return KERNEL_STEP_SECONDS + width * run_seconds
        return (MIN_LAUNCH_COUNT + counts.reduction_count) * LAUNCH_SECONDS + width * run_seconds

    def choose_step_limit(self, width: int, max_step_count: float = math.inf) -> int:
        """Returns a chunk's length: whole blocks of noise, which keeps the runs aligned."""
        limit = min(DEVICE_CHUNK_SECONDS / self.estimate_device_seconds(width), max_step_count)
        return int(np.clip(limit // BLOCK_SIZE * BLOCK_SIZE, BLOCK_SIZE, MAX_DEVICE_STEP_LIMIT))


@jax.jit
def _get_step_arguments(setup: Setup, budget: Budget, run: RunState) -> tuple[Keys, Any, Any]:
    loop = Loop(Keys.from_key(jax.random.key(0)), setup, budget, stop=0)
    noise = loop.get_noise(loop.draw_noise(run), run)
    return loop.keys, noise, setup.agent.fit_due(run.agent_state)
