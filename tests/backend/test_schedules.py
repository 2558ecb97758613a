import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from jaxac.backend.batching import apply_if
from jaxac.backend.schedules import repeat_on_schedule
from jaxac.backend.specialization import call_without_branches, list_periods

STEP_COUNT = 70


def increment(x):
    return x + 1


def count_updates(counts, warmup, delay, period):
    """Counts steps, updates after `warmup` steps, and every `delay`-th update."""

    def update(pair):
        def update_once(pair, _):
            update_count = pair[0] + 1
            is_due = update_count % delay == 0
            return (update_count, apply_if(is_due, increment, pair[1], period)), None

        return jax.jit(lambda pair: lax.scan(update_once, pair, length=1)[0])(pair)

    step_count, *pair = counts
    return step_count + 1, *apply_if(step_count >= warmup, update, tuple(pair), period=1)


def test_list_periods_finds_nested_branches():
    assert list_periods(lambda x: count_updates(x, 5, 3, 3), (0, 0, 0)) == {1, 3}
    assert list_periods(lambda x: apply_if(x > 0, increment, x), 0) == set()


@pytest.mark.parametrize(
    "counts, omitted_periods, expected",
    [
        ((4, 2, 0), {1, 3}, (5, 2, 0)),
        ((4, 2, 0), {3}, (5, 2, 0)),  # The inner predicate is true, but is not reached.
        ((4, 2, 0), set(), (5, 2, 0)),
        ((5, 0, 0), {1, 3}, None),
        ((5, 0, 0), {3}, (6, 1, 0)),
        ((7, 2, 0), {3}, None),
        ((7, 2, 0), set(), (8, 3, 1)),
    ],
)
def test_output_is_invalid_only_if_omitted_branch_is_needed(counts, omitted_periods, expected):
    outputs, is_invalid = call_without_branches(
        lambda x: count_updates(x, 5, 3, 3), counts, omitted_periods=omitted_periods
    )
    assert bool(is_invalid) == (expected is None)
    assert expected is None or tuple(map(int, outputs)) == expected


def test_branch_inside_longer_loop_is_kept():
    def add_twice(x):
        return lax.fori_loop(0, 2, lambda _, x: apply_if(x > 0, increment, x, period=2), x)

    assert call_without_branches(add_twice, 1, omitted_periods={2}) == (3, False)


def run_schedule(warmup, delay, period):
    """Returns the three counts, and the number of iterations, masked ones included."""

    def start_scan(_):
        def take_step(carry):
            return count_updates(carry[0], warmup, delay, period), carry[1]

        return lambda carry: carry[0][0] < STEP_COUNT, take_step

    zero = jnp.int32(0)
    return repeat_on_schedule(start_scan, lambda x: (x[0], x[1] + 1), ((zero,) * 3, zero))


@pytest.mark.parametrize("period", [1, 2, 5])
def test_counts_do_not_depend_on_period_or_other_elements(period):
    warmups, delays = np.array([[40, 41, 33, 99, 60], [2, 2, 5, 2, 1]])
    counts, _ = jax.vmap(lambda *x: run_schedule(*x, period))(warmups, delays)
    update_counts = np.maximum(STEP_COUNT - warmups, 0)
    np.testing.assert_array_equal(
        counts, [[STEP_COUNT] * 5, update_counts, update_counts // delays]
    )


def test_misaligned_elements_wait_only_once():
    _, iteration_counts = jax.vmap(lambda x: run_schedule(x, 2, 2))(np.array([0, 1]))
    assert iteration_counts.tolist() == [96, 96]  # Three scans hold 71 iterations.
