import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxac
from jaxac import agents, envs, features
from jaxac.backend.cpu.materialization import materialize_shared_values
from tests.marks import mark_slow_except

KEY = jax.random.key(0)


@pytest.fixture(autouse=True)
def use_cpu():
    with jax.default_device("cpu"):
        yield


@pytest.mark.parametrize("size", mark_slow_except([8, 63, 64, 200], 8))
@pytest.mark.parametrize(
    "operation",
    [
        lambda x: x @ x / len(x),
        lambda x: x * (x @ x[0]) / len(x),
        lambda x: x * (x[0] @ x + x[1]) / len(x),
        lambda x: x + (x[:1] @ x[0]) / (x.ravel() @ x.ravel()),
        lambda x: x / x.sum(0),
        lambda x: x + x.argmax() % 2,
        lambda x: x.at[x[0].argmax()].add(1),
        lambda x: x[(5 * x[0]).astype(int)],
        lambda x: jnp.sort(x),
        lambda x: jnp.linalg.qr(x)[1] ** 2,
        lambda x: jax.pure_callback(np.negative, jax.ShapeDtypeStruct(x.shape, x.dtype), x),
    ],
)
def test_user_operation_compiles_and_is_unchanged(operation, size):
    def apply_twice(body, x):
        return jax.lax.fori_loop(0, 2, lambda _, x: body(x), x)

    x = jax.random.uniform(KEY, (size, size))
    actual, expected = (
        jax.jit(apply_twice, static_argnums=0)(body, x)
        for body in (materialize_shared_values(operation), operation)
    )
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("per_dimension", [2, 22, 23, 50, 70])
def test_any_feature_count_trains(per_dimension):
    agent = agents.SEGAC(features=features.RBF(per_dimension=per_dimension))
    for env in envs.MountainCar(), envs.PuddleWorld():
        _, metrics = jaxac.train(KEY, agent, env, steps=1000, eval_every=1000, eval_episodes=3)
        assert np.isfinite(metrics["eval_return"]).all()


def test_shared_value_is_computed_once_and_is_unchanged():
    def compute_outputs(x, short, long):
        y = jnp.cos(x)
        return short * y, long + y, y > 0

    args = jax.device_put((1.0, jnp.ones(100), jnp.ones(200)), jax.devices("cpu")[0])
    program = jax.jit(materialize_shared_values(compute_outputs)).lower(*args).compile()
    assert program.as_text().count(" cosine(") == 1
    chex.assert_trees_all_close(program(*args), compute_outputs(*args), rtol=1e-7)


def test_keys_custom_derivatives_and_scans_are_unchanged():
    @jax.custom_vjp
    def multiply_by_two(x):
        return 2 * x

    multiply_by_two.defvjp(lambda x: (2 * x, None), lambda _, g: (2 * g,))

    def compute_outputs(key, x):
        for _ in range(8):  # Enough iterations for every dtype's cost to reach `MIN_COST`.
            key, noise_key = jax.random.split(key)
            x = multiply_by_two(jnp.sin(x)) + jax.random.normal(noise_key, x.shape) * (x > 0)
        count, half = (x > 0).sum() + 1, x.astype(jnp.float16)
        total = jax.lax.scan(lambda total, y: (total + y, None), 0.0, jnp.sort(x))[0]
        return jax.random.key_data(key), x[:0] * x[0], count % 2, count * total, half * half

    args = jax.random.key(0), jnp.arange(3.0)
    actual, expected = (
        jax.jit(materialize_shared_values(compute_outputs))(*args),
        jax.jit(compute_outputs)(*args),
    )
    chex.assert_trees_all_equal_shapes_and_dtypes(actual, expected)
    chex.assert_trees_all_close(actual, expected, rtol=2e-3)
