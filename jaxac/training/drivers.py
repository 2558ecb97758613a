"""The ways to repeat the step function. Each trains until `loop.has_work` is false."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxac.backend import loops
from jaxac.backend.batching import apply_if, apply_masked, reduce_batch_max
from jaxac.backend.cpu.materialization import materialize_shared_values
from jaxac.backend.layers import accelerator_forms
from jaxac.backend.schedules import repeat_on_schedule
from jaxac.training import step
from jaxac.training.loop import BLOCK_SIZE, Carry, Loop, NoiseBlock
from jaxac.training.metrics import Window

type Driver = Callable[[Loop, Carry], Carry]


def run_sequentially(loop: Loop, carry: Carry) -> Carry:
    """For one run on a CPU. The innermost loop contains the step alone. It cannot be vmapped."""
    # Plain sums save 3% of the cheapest steps. Agents with fits gain nothing from them, and XLA
    # would fuse, and so round, the least-squares agents' steps differently.
    has_fits = loop.setup.agent.fit_due(carry.run.agent_state) is not None
    add_samples = Window.add_samples if has_fits else Window.add_pending_samples

    def run_block(carry: Carry) -> Carry:
        noise = loop.draw_noise(carry.run)
        can_step = functools.partial(_can_step_with, loop, noise)
        carry = lax.while_loop(can_step, functools.partial(run_episode, noise), carry)
        return loop.fit_and_evaluate(carry, loops.repeat_while)

    def run_episode(noise: NoiseBlock, carry: Carry) -> Carry:
        """Stops at the end of the episode, the noise or the window, or at a pause or a fit."""
        carry, step_count = loop.prepare_step(carry, apply_if), carry.run.step_count
        allowed = noise.count_unused(carry.run)
        in_window = loop.budget.get_window_end(carry.window.position) - step_count
        allowed = jnp.where(loop.budget.counts_steps, jnp.minimum(allowed, in_window), allowed)
        if loop.pause_step is not None:
            allowed = jnp.minimum(allowed, loop.pause_step - step_count)

        def should_continue(carry: Carry) -> Array:
            must_stop = carry.run.episode.is_over | carry.run.diverged | loop.is_fit_due(carry)
            return (carry.run.step_count != end) & ~must_stop

        def take_step(carry: Carry) -> Carry:
            step_noise = loop.get_noise(noise, carry.run)
            run, diagnostics = step.take_step(loop.keys, loop.setup, carry.run, step_noise)
            return carry._replace(run=run, window=add_samples(carry.window, diagnostics))

        end = step_count + allowed
        window = carry.window  # The steps carry only the columns that they update.
        carry = carry._replace(window=window.get_columns(loop.list_step_diagnostics(carry.run)))
        carry = lax.while_loop(should_continue, materialize_shared_values(take_step), carry)
        # Only the end of a block flushes, so that a pause does not change the rounding.
        columns = carry.window.flush_if(noise.count_unused(carry.run) == 0)
        carry = carry._replace(window=window.set_columns(columns))
        return loop.write_row(loop.record_if_over(carry))

    carry = lax.while_loop(loop.has_work, run_block, carry)
    is_finished = (loop.get_progress(carry.run) >= loop.budget.total) | carry.run.diverged
    loop.setup.env.close_instance(carry.run.episode.env_state, is_finished)
    return carry


def run_in_scans(loop: Loop, carry: Carry) -> Carry:
    """For a batch of runs under `vmap`: fixed-length scans, in which waiting runs are masked."""

    def start_scan(carry: Carry) -> tuple[loops.Condition, loops.Body]:
        noise = loop.draw_noise(carry.run)
        can_step = functools.partial(_can_step_with, loop, noise)
        return can_step, functools.partial(_reset_and_step, loop, noise, apply_masked)

    def step_and_fit(carry: Carry) -> Carry:
        carry = repeat_on_schedule(start_scan, loop.write_row, carry)
        return loop.fit_and_evaluate(carry, loops.repeat_in_scans, waits_for_batch=True)

    with accelerator_forms(True):
        return lax.while_loop(lambda x: reduce_batch_max(loop.has_work(x)), step_and_fit, carry)


def run_differentiably(loop: Loop, carry: Carry, *, max_step_count: int) -> Carry:
    """For reverse mode, which requires a static bound on the steps, and stores each one's carry."""
    repeat = loops.repeat_differentiably

    def fit_and_evaluate(carry: Carry) -> Carry:
        # Inside the branch, the checkpoint keeps the other steps from allocating its residuals.
        is_due = loop.is_fit_due(carry) | loop.is_evaluation_due(carry)
        return apply_if(is_due, jax.checkpoint(lambda x: loop.fit_and_evaluate(x, repeat)), carry)

    def run_block(carry: Carry) -> Carry:
        def take_step(carry: Carry) -> Carry:
            return fit_and_evaluate(loop.write_row(_reset_and_step(loop, noise, apply_if, carry)))

        noise = loop.draw_noise(carry.run)
        can_step = functools.partial(_can_step_with, loop, noise)
        return repeat(can_step, take_step, carry, min(BLOCK_SIZE, max_step_count))

    if loop.setup.agent.fit_due(carry.run.agent_state) is not None:
        carry = apply_if(loop.is_fit_due(carry), loop.fit, carry)  # An initial state may be due.
    return repeat(loop.can_step, run_block, carry, -(-max_step_count // BLOCK_SIZE))


def _can_step_with(loop: Loop, noise: NoiseBlock, carry: Carry) -> Array:
    return loop.can_step(carry) & (noise.count_unused(carry.run) > 0)


def _reset_and_step(loop: Loop, noise: NoiseBlock, apply_conditionally: Any, carry: Carry) -> Carry:
    return loop.reset_and_step(carry, loop.get_noise(noise, carry.run), apply_conditionally)
