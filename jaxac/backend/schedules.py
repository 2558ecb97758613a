"""A loop for an accelerator, in which the branches of `apply_if` follow a static schedule."""

import functools
from collections.abc import Callable
from typing import Any

from jax import Array, lax

from jaxac.backend.batching import reduce_batch_max, select_tree
from jaxac.backend.carry_packing import CarryPacker, Packed
from jaxac.backend.loops import SCAN_LENGTH, Body, Condition
from jaxac.backend.specialization import call_without_branches, list_periods


def repeat_on_schedule(
    start_scan: Callable[[Any], tuple[Condition, Body]], finish_iteration: Body, carry: Any
) -> Any:
    """`repeat_in_scans`, with a body that has no branch.

    Warm-up scans omit every periodic branch, until some batch element needs one. Later scans take
    the branches in the first of every `period` iterations, and in the others only those of period
    1. An element that needs an omitted branch is masked until the next first iteration, and is
    then aligned with the schedule.

    Args:
        start_scan: returns the condition and the body of a scan, from its initial carry.
        finish_iteration: is applied after each iteration, to masked elements too.
        carry: the initial carry.
    """
    periods = list_periods(lambda x: start_scan(x)[1](x), carry)
    period, packer = max(periods, default=1), CarryPacker(carry)

    def run_iteration(condition: Condition, body: Body, omitted: set[int], packed: Packed) -> Any:
        old = packer.unpack(packed)
        new, must_wait = call_without_branches(body, old, omitted_periods=omitted)
        new = finish_iteration(select_tree(condition(old) & ~must_wait, new, old))
        words, others = packer.pack(new)
        # Without a barrier, the next iteration recomputes results from old values, which XLA must
        # then copy. In a wide batch of small steps, one on `words` adds costlier transposes.
        words = lax.optimization_barrier(words) if periods else words
        return words, lax.optimization_barrier(others)

    def run_warmup_scan(packed: Packed) -> Packed:
        iterate = functools.partial(run_iteration, *start_scan(packer.unpack(packed)), periods)
        return _repeat_in_pairs(iterate, SCAN_LENGTH, packed)

    def run_scan(packed: Packed) -> Packed:
        iterate = functools.partial(run_iteration, *start_scan(packer.unpack(packed)))
        take_all, omit_delayed = (functools.partial(iterate, x) for x in (set(), periods - {1}))
        if period == 1:
            return _repeat_in_pairs(take_all, SCAN_LENGTH, packed)

        def run_period(_: Array, packed: Packed) -> Packed:
            return _repeat_in_pairs(omit_delayed, period - 1, take_all(packed))

        return lax.fori_loop(0, -(-SCAN_LENGTH // period), run_period, packed)

    def is_unfinished(packed: Packed) -> Array:
        carry = packer.unpack(packed)
        return reduce_batch_max(start_scan(carry)[0](carry))

    def is_warmup(packed: Packed) -> Array:
        condition, body = start_scan(carry := packer.unpack(packed))
        must_wait = call_without_branches(body, carry, omitted_periods=periods)[1]
        return is_unfinished(packed) & ~reduce_batch_max(condition(carry) & must_wait)

    packed = packer.pack(carry)
    if periods:
        packed = lax.while_loop(is_warmup, run_warmup_scan, packed)
    return packer.unpack(lax.while_loop(is_unfinished, run_scan, packed))


def _repeat_in_pairs(body: Body, count: int, carry: Any) -> Any:
    """Two iterations alternate between two buffers, where one alone would copy its results."""
    if count == 1:
        return body(carry)
    return lax.fori_loop(0, count, lambda _, x: body(x), carry, unroll=2)
