"""The driver for a small state: it takes each block of noise in one scan, without a branch."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxac.backend import loops
from jaxac.backend.batching import apply_masked, reduce_batch_max
from jaxac.backend.gpu.scan import SplitScan
from jaxac.training.loop import BLOCK_SIZE, Carry, Loop


def run_in_blocks(loop: Loop, carry: Carry, *, uses_kernel: bool, interpret: bool = False) -> Carry:
    """For a batch under `vmap`. It raises `UnsupportedError` if the step cannot be split."""

    def run_block(carry: Carry) -> Carry:
        scan, old_step_count = split_block(loop, carry), carry.run.step_count
        first_index = jnp.where(loop.can_step(carry), old_step_count % BLOCK_SIZE, BLOCK_SIZE)
        (run, window), (window_indices, rows) = (
            scan.run_in_kernel(first_index, interpret=interpret)
            if uses_kernel
            else scan.run_with_xla()
        )
        steps = jnp.arange(BLOCK_SIZE, dtype=jnp.uint32) - first_index  # It wraps before the first.
        indices, step_count = loop.get_output_index(window_indices), run.step_count - old_step_count
        is_final = (indices != jnp.roll(indices, -1)) | (steps + 1 == step_count)
        indices = jnp.where(is_final & (steps < step_count), indices, len(carry.rows))
        carry = carry._replace(
            run=run, window=window, rows=carry.rows.at[indices].set(rows.T, mode="drop")
        )
        return loop.fit_and_evaluate(carry, loops.repeat_in_scans, waits_for_batch=True)

    return lax.while_loop(lambda x: reduce_batch_max(loop.has_work(x)), run_block, carry)


def split_block(loop: Loop, carry: Carry) -> SplitScan:
    """Returns the scan over the run's current block. Its `ys` are each step's window and row."""
    # Whether a run pauses depends on the whole batch, so it is decided once for the block.
    loop = loop._replace(stop=jnp.where(loop.can_step(carry), loop.stop, 0), pause_step=None)

    def take_step(state: Any, x: tuple[Array, Any]) -> tuple[Any, tuple[Array, Array]]:
        old, (index, noise) = carry._replace(run=state[0], window=state[1], rows=jnp.zeros(())), x
        is_active = loop.can_step(old) & (old.run.step_count % BLOCK_SIZE == index)
        new = apply_masked(is_active, lambda x: loop.reset_and_step(x, noise, apply_masked), old)
        return (new.run, new.window), (new.window.position, loop.compute_row(new))

    xs = jnp.arange(BLOCK_SIZE, dtype=jnp.uint32), loop.draw_noise(carry.run).draws
    vector_size = max(x.size for x in jax.tree.leaves(carry.run.episode.encoded_obs))
    return SplitScan(take_step, (carry.run, carry.window), xs, vector_size)
