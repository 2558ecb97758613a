from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxac.backend import memory
from jaxac.backend.operation_counts import OperationCounts
from jaxac.sweeps.execution import widths
from jaxac.sweeps.execution.costs import StepCost

COUNTS = OperationCounts(element_count=10**4, reduction_count=10)


@given(st.integers(1, 10**6), st.integers(1, 10**6))
def test_balanced_width_respects_limit_and_leaves_few_slots_empty(run_count, max_width):
    width = widths.balance_width(run_count, max_width)
    pass_count = -(-run_count // width)
    assert 1 <= width <= max_width and pass_count * (width - 1) <= 1.125 * run_count


@pytest.mark.parametrize(
    "slot_bytes, max_width, expected_widths",
    [
        (3000, 128, [128]),  # Everything fits.
        (3900, 1024, [208]),  # The estimate from the state's size is close enough.
        (2000, 1024, [208, 352]),
        (90_000, 1024, [208, 10]),
        (10**7, 1024, [208, 1]),
    ],
)
def test_fit_width_compiles_few_programs(slot_bytes, max_width, expected_widths):
    measured = []

    def measure_bytes(width):
        measured.append(width)
        return width * slot_bytes

    width = widths.fit_width(measure_bytes, 10**6, 1000, max_width, run_count=max_width)
    assert measured == expected_widths and width == measured[-1]


def test_program_bytes_include_temporaries_and_count_donated_arrays_once():
    def count_bytes(function):
        lowered = jax.jit(function, donate_argnums=0).lower(jnp.zeros(1000, jnp.float32))
        return memory.count_program_bytes(lowered.compile())

    with jax.default_device("cpu"):
        assert count_bytes(lambda x: x + 1) == 4000
        assert count_bytes(lambda x: jnp.sort(jnp.outer(x, x)).sum(0)) >= 4 * 10**6


@pytest.mark.parametrize(
    "engine, slots, remaining_steps, expected",
    [
        ("xla", slice(1000), 10**6, 1024),
        ("xla", slice(1000), 10**3, None),  # Compiling would take longer.
        ("xla", slice(20_000), 10**9, None),
        ("kernel", slice(None, None, 8), 10**4, 2**15),
        ("kernel", slice(None, None, 8), 10, None),
        ("kernel", slice(3), 10**12, None),  # They are adjacent already.
    ],
)
def test_batch_is_compacted_only_if_that_saves_time(engine, slots, remaining_steps, expected):
    batch = SimpleNamespace(width=2**15, is_occupied=np.zeros(2**15, bool))
    batch.is_occupied[slots], batch.estimate_remaining_steps = True, lambda: remaining_steps
    assert widths.choose_compacted_width(batch, StepCost(COUNTS, engine), True) == expected


@given(st.sampled_from(["xla", "kernel"]), st.integers(1, 10**7), st.floats(0, 10**5))
def test_step_limit_is_whole_noise_blocks(engine, width, max_step_count):
    limit = StepCost(COUNTS, engine).choose_step_limit(width, max_step_count)
    assert limit % 256 == 0 and 256 <= limit <= max(256, max_step_count)
