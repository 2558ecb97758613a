"""Three ways to apply `body` to a carry while `condition` holds, at most `max_count` times."""

from collections.abc import Callable
from typing import Any

import jax
from jax import Array, lax

from jaxac.backend.batching import apply_if, apply_masked, reduce_batch_max

type Condition = Callable[[Any], Array]
type Body = Callable[[Any], Any]
type Repeat = Callable[[Condition, Body, Any, int], Any]

SCAN_LENGTH = 32
"""The iterations between two tests of a loop condition, each of which stalls an accelerator."""


def repeat_while(condition: Condition, body: Body, carry: Any, max_count: int) -> Any:
    """For a CPU, where a test of the condition is cheap."""
    return lax.while_loop(condition, body, carry)


def repeat_in_scans(condition: Condition, body: Body, carry: Any, max_count: int) -> Any:
    """For an accelerator: fixed-length scans, in which finished batch elements are masked."""

    def run_scan(carry: Any) -> Any:
        length = min(SCAN_LENGTH, max_count)
        return lax.fori_loop(0, length, lambda _, x: apply_masked(condition(x), body, x), carry)

    return lax.while_loop(lambda x: reduce_batch_max(condition(x)), run_scan, carry)


def repeat_differentiably(condition: Condition, body: Body, carry: Any, max_count: int) -> Any:
    """For reverse mode, which cannot differentiate a `while_loop`: one scan of `max_count`."""

    @jax.checkpoint  # The backward pass then stores the carries, and no intermediate values.
    def run_iteration(carry: Any, _: None) -> tuple[Any, None]:
        return apply_if(condition(carry), body, carry), None

    return lax.scan(run_iteration, carry, length=max_count)[0]
