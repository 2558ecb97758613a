import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from jaxac import Transition, agents, envs
from jaxac.replay import Buffer
from tests.marks import mark_slow, mark_slow_except


def make_filled_buffer(capacity, count):
    """Record i is (i, [i, -i], whether i is odd). Slots that were never written hold NaN."""
    buffer = Buffer.empty((jnp.zeros(()), jnp.zeros(2), jnp.bool_(False)), capacity)
    buffer = buffer._replace(rows=jax.tree.map(lambda x: x * np.nan, buffer.rows))

    def add_record(i, buffer):
        return buffer.add((i * 1.0, jnp.array([1.0, -1.0]) * i, i % 2 == 1))

    return jax.lax.fori_loop(0, count, add_record, buffer)


@pytest.mark.parametrize("count", [1, 4, 5, 6, 7, 12, 13])
def test_buffer_keeps_latest_records_and_samples_uniformly(count):
    buffer, expected = make_filled_buffer(5, count), np.arange(count)[-5:]
    (numbers, pairs, is_odd), row_weights = buffer.latest(5)
    np.testing.assert_array_equal(numbers[row_weights > 0], expected[::-1])
    np.testing.assert_array_equal(pairs, np.outer(numbers, [1, -1]))
    assert is_odd.dtype == bool and (is_odd == (numbers % 2 == 1)).all()
    assert float(row_weights @ numbers) == pytest.approx(expected.mean())

    values, counts = np.unique(buffer.sample(jax.random.key(0), 5000)[0], return_counts=True)
    np.testing.assert_array_equal(values, expected)
    assert count == 1 or stats.chisquare(counts).pvalue > 0.001


@pytest.mark.parametrize(
    "count", mark_slow_except([1, 64, 65, 256, 257, 1500, 4096, 5000], 64, 65, 5000)
)
def test_whole_batch_size_is_proportional_to_record_count(count):
    def compute_mean(batch, row_weights):
        return len(row_weights), row_weights @ batch[0]

    row_count, mean = make_filled_buffer(4096, count).whole(compute_mean)
    assert float(mean) == pytest.approx(np.arange(count)[-4096:].mean(), rel=1e-5)
    assert row_count <= max(64, 4 * count)


def test_vmapped_whole_uses_smallest_sufficient_batch():
    def process_buffer(count):
        return make_filled_buffer(4096, count).whole(
            lambda batch, row_weights: (len(row_weights), row_weights @ batch[0])
        )

    actual = jax.vmap(process_buffer)(jnp.array([3, 101]))
    np.testing.assert_allclose(actual, [[256, 256], [1, 50]], rtol=1e-5)


@pytest.mark.slow
def test_in_place_update_reuses_buffer_memory_and_matches_copy():
    agent = agents.DDPG(hidden=(4,), batch_size=4, warmup_steps=0)
    key, obs = jax.random.key(0), jnp.ones(3)
    step = Transition(obs, jnp.ones(1), 1.0, obs, False, False)
    state = agent.init(key, envs.Pendulum())
    copied, _ = agent.update(key, state, step)
    address = state.buffer.rows.array.unsafe_buffer_pointer()
    donated, _ = agent.update(key, state, step, in_place=True)
    assert donated.buffer.rows.array.unsafe_buffer_pointer() == address
    assert np.isfinite(agent.act(key, state, obs))  # Only the old state's buffer is invalid.
    chex.assert_trees_all_close(donated, copied, rtol=1e-7)


def test_add_rejects_record_of_wrong_size():
    with pytest.raises(AssertionError, match="record differs from example"):
        Buffer.empty(jnp.zeros(3), capacity=2).add(jnp.zeros(2))


@pytest.mark.parametrize("has_64_bits", [False, mark_slow(True)])
def test_records_of_every_dtype_are_stored_exactly(has_64_bits):
    with jax.enable_x64(has_64_bits):
        limits = jnp.iinfo(jnp.result_type(int))
        record = {
            "int": jnp.asarray(np.array([[16_777_217, limits.max], [limits.min, -1]])),
            "uint32": np.uint32(2**32 - 1),
            "int8": np.int8(-128),
            "float": jnp.asarray(1 / 3, float),
            "bfloat16": np.asarray(1e38, jnp.bfloat16),
            "complex": np.complex64([1 + 2j, 3 - 4j]),
            "key": jax.random.key(2**31 - 1),
        }
        batch, _ = jax.jit(lambda x: Buffer.empty(x, capacity=2).add(x).latest(1))(record)
        assert batch.pop("key")[0] == record.pop("key")
        for name, x in record.items():
            np.testing.assert_array_equal(np.asarray(batch[name])[0], np.asarray(x), strict=True)


@pytest.mark.parametrize(
    "example, record",
    [(0.0, np.int32(16_777_217)), (0, np.int64(2**40)), (np.int8(0), 300), (0, 0.5)],
)
def test_add_rejects_value_that_example_dtype_cannot_hold(example, record):
    with pytest.raises(ValueError, match="does not fit the example's dtype"):
        Buffer.empty(example, capacity=2).add(record)


def test_traced_record_of_wider_dtype_and_excessive_capacity_are_rejected():
    with pytest.raises(TypeError, match=r"float32 does not fit .* int32"):
        jax.jit(Buffer.empty(0, capacity=2).add)(0.5)
    with pytest.raises(ValueError, match="capacity must be"):
        jax.eval_shape(lambda: Buffer.empty(0.0, capacity=2**31))
