"""Chooses the driver for a batch of runs."""

import functools
from typing import Any, Literal

import jax

from jaxac.backend.gpu.graph import UnsupportedError
from jaxac.training.blocks import run_in_blocks, split_block
from jaxac.training.budget import Budget
from jaxac.training.drivers import Driver, run_in_scans
from jaxac.training.loop import Carry, Loop
from jaxac.training.state import Keys, Setup, start_run

type Engine = Literal["xla", "kernel"]

VERIFIED_COMPUTE_CAPABILITIES: frozenset[str] = frozenset()
"""The GPU generations on which the kernel's tests have passed. "auto" uses it on no other."""
MIN_COMPUTE_CAPABILITY = 9.0
"""Mosaic GPU requires Hopper or later."""


def resolve_engine(
    requested: Engine | Literal["auto"], device: Any, setup: Setup, budget: Budget
) -> Engine:
    """Returns the engine that runs `setup` on `device`, or raises if `requested` cannot."""
    capability = getattr(device, "compute_capability", "")
    if requested == "xla" or (
        requested == "auto" and capability not in VERIFIED_COMPUTE_CAPABILITIES
    ):
        return "xla"
    try:
        _check_device(device)
        _trace_block.eval_shape(setup, budget)
    except UnsupportedError as error:
        if requested == "auto":
            return "xla"
        names = f"{type(setup.agent).__name__} on {type(setup.env).__name__}"
        raise ValueError(f"engine='kernel' cannot run {names}: {error}; use engine='xla'") from None
    return "kernel"


def get_batch_driver(engine: Engine, platform: str) -> Driver:
    """Returns the driver to call under `vmap`."""
    if engine == "kernel":
        return functools.partial(run_in_blocks, uses_kernel=True, interpret=platform == "cpu")
    return _run_with_xla_on_gpu if platform in ("gpu", "cuda") else run_in_scans


def _run_with_xla_on_gpu(loop: Loop, carry: Carry) -> Carry:
    try:
        return run_in_blocks(loop, carry, uses_kernel=False)
    except UnsupportedError:
        return run_in_scans(loop, carry)


def _check_device(device: Any) -> None:
    capability = getattr(device, "compute_capability", "")
    is_nvidia = "." in capability
    if device.platform != "cpu" and not (is_nvidia and float(capability) >= MIN_COMPUTE_CAPABILITY):
        raise UnsupportedError(
            f"it requires a CPU or an NVIDIA GPU of compute capability {MIN_COMPUTE_CAPABILITY} "
            f"or more, and the device is {device.device_kind}"
        )


@jax.jit
def _trace_block(setup: Setup, budget: Budget) -> None:
    loop = Loop(Keys.from_key(jax.random.key(0)), setup, budget, stop=budget.total)
    run = start_run(loop.keys, setup)
    split_block(loop, loop.make_carry(run, loop.make_window(run), row_count=1))
