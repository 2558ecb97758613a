"""A split scan equals `lax.scan`. On a GPU these tests run the real kernel."""

import functools

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental.pallas import mosaic_gpu as plgpu

from jaxac.backend.gpu.graph import UnsupportedError
from jaxac.backend.gpu.scan import SplitScan
from tests.marks import mark_slow, mark_slow_except

ON_CPU = jax.default_backend() == "cpu"
RUN_COUNT, STEP_COUNT, VECTOR_SIZE = 37, 3, 21
MATRIX = np.random.default_rng(1).normal(size=(3, VECTOR_SIZE)).astype(np.float32)

# Each takes three scalars, two vectors and a key.
FUNCTIONS = {
    "rearrangements": lambda x, v, key: [
        jnp.concatenate([x[::-1], jnp.tile(x[1:], 2)]).reshape(7, 1).T,
        jnp.pad(x, (1, 2), constant_values=v[0, 3]),
        jnp.vstack([v[1], v]).T,
        x[np.array([2, 0, 0])],
        x.at[1].set(5).at[2].add(x[0]).at[:2].multiply(x[2]).at[0].max(0),
        jnp.roll(v[0], 2),
        jnp.cumsum(x),
    ],
    "traced-indices": lambda x, v, key: [
        v[jnp.argmin(x[:2])],
        jnp.argmax(jnp.where(x > 1, jnp.nan, x)),
        x.at[(4 * x[0]).astype(int)].add(x[1]),
        jnp.take(x, (4 * x[0]).astype(int), fill_value=7),
        jnp.interp(x[0], np.arange(-1.0, 2), np.array([3, 1, 2.5])),
        lax.dynamic_slice(x, [(3 * x[0]).astype(int)], [2]),
        lax.dynamic_update_slice(jnp.outer(x, x), -x[None, :2], [jnp.argmax(x), jnp.argmin(x)]),
    ],
    "reductions": lambda x, v, key: [
        v.sum(),
        v.mean(0),
        (-abs(v)).max(1),
        abs(v).min(),
        (v > 0).sum(1),
        [x.prod(), (x > 0).all(), (x > 0).any()],
        jnp.matmul(MATRIX, v.T, precision="highest"),
        jnp.matmul(x, MATRIX, precision="highest"),
        ((x[:2] - MATRIX[:2].T) ** 2).sum(1),
    ],
    "integers": lambda x, v, key: [
        (n := (100 * x).astype(int)) // 7,
        [n % 7, n >> 1, abs(n), jnp.sign(n), jnp.maximum(n, -3), n < 0, -n],
        [(u := n.view(jnp.uint32)) // 3, u > 5, u >> 1, u.astype(float), u.view(jnp.int32) < 0],
        [n << abs(n), n >> abs(n), lax.shift_right_logical(n, 32), lax.shift_left(n, n)],
        [lax.div(n, n % 2), lax.rem(n, n % 2), lax.div(u, u % 2), lax.div(n, 0)],
        [(4e9 * x).astype(int), (4e9 * x).astype(jnp.uint32), jnp.sqrt(x).astype(int)],
        [(2 * n).astype(bool), x.astype(bool), (x > 0).astype(float), (x > 0) != (n > 50)],
    ],
    "control-flow": lambda x, v, key: [
        lax.switch(jnp.argmax(x), [lambda: v[0], lambda: x[0] * v[1], lambda: MATRIX[0]]),
        lax.cond(x[0] > 0, lambda: x, lambda: -x),
        lax.fori_loop(0, 5, lambda i, c: (c[0] / 2 + i * v[1], c[1] + c[0].sum()), (v[0], x)),
        lax.scan(lambda c, y: (2 * c + y, c), x[0], x, reverse=True),
        jax.grad(lambda x: jax.checkpoint(jax.nn.relu)(x).sum() * x[0])(x),
    ],
    "random": lambda x, v, key: [
        jax.random.bits(key, (2,)),
        jax.random.uniform(jax.random.split(key)[1]),
        jax.random.normal(jax.random.fold_in(key, jnp.argmax(x)), (VECTOR_SIZE,)),
        jax.random.choice(jax.random.key(jnp.argmax(x)), x),
        jax.random.randint(key, (), -3, 10),
        jax.random.bernoulli(jnp.where(x[0] > 0, key, jax.random.key(1))),
    ],
}
POINTS = np.float32([0, 1, -1, 0.5, 2.5, 1e-6, -3e-4, 0.999999, -0.99, np.inf, -np.inf, np.nan])
ELEMENTWISE = {
    **{name: getattr(lax, name) for name in "exp expm1 log log1p logistic tanh erf erfc".split()},  # noqa: SIM905
    **{name: getattr(lax, name) for name in "sin cos tan asin acos atan sinh cosh atanh".split()},  # noqa: SIM905
    **{name: getattr(lax, name) for name in "sqrt rsqrt cbrt erf_inv sign floor ceil".split()},  # noqa: SIM905
    "asinh": lax.asinh,
    "acosh": lax.acosh,
    "round": jnp.round,
    "is_finite": jnp.isfinite,
    "square": jnp.square,
    "integer_pow": lambda x: x**5 + x**-2,
    "pow": lambda x: jnp.stack([x**1.7, x**3.0, x**2.0, x**0.0, 1.5**x]),
    "rem": lambda x: lax.rem(x, 0.75),
    "clamp": lambda x: lax.clamp(-0.5, x, 2.0),
}


def run_scan(engine, body, vector_size, carry, xs, first_index=0):
    """Takes one run. `xs` and the results' `ys` have the steps on the last axis."""
    if engine == "reference":
        carry, ys = lax.scan(body, carry, jax.tree.map(lambda x: jnp.moveaxis(x, -1, 0), xs))
        return carry, jax.tree.map(lambda y: jnp.moveaxis(y, 0, -1), ys)
    scan = SplitScan(body, carry, xs, vector_size)
    if engine == "xla":
        return scan.run_with_xla()
    return scan.run_in_kernel(jnp.int32(first_index), interpret=engine == "kernel" and ON_CPU)


def make_batch_function(engine, function):
    """Returns a function of a batch of inputs, which applies `function` in a scan of one step."""

    def run(*inputs):
        zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(function, *inputs))
        body = lambda _, x: (function(*inputs), x)  # noqa: E731
        return run_scan(engine, body, VECTOR_SIZE, zeros, jnp.zeros(1))[0]

    return jax.jit(jax.vmap(run))


def make_inputs():
    x, v = (np.random.default_rng(0).normal(size=(RUN_COUNT, *s)) for s in [(3,), (2, VECTOR_SIZE)])
    return np.float32(x), np.float32(v), jax.random.split(jax.random.key(0), RUN_COUNT)


def apply_elementwise(x):
    return {name: function(x) for name, function in ELEMENTWISE.items()}


def make_recurrence(engine, vector_size, first_index=0):
    """Returns a function of a batch, with a carry, a closure over each run's rate, xs and ys."""

    def run(rate, vector, xs):
        def body(carry, x):
            vector, count, unchanged = carry
            vector = vector * rate + x[0] * np.linspace(0, 1, vector_size) - x[1] * vector.mean()
            return (vector, count + (x[0] > 0), unchanged), (vector.max(), count)

        return run_scan(engine, body, vector_size, (vector, jnp.int32(0), rate), xs, first_index)

    return jax.jit(jax.vmap(run))


def make_recurrence_inputs(vector_size, run_count=RUN_COUNT):
    shapes = (run_count,), (run_count, vector_size), (run_count, 2, STEP_COUNT)
    return [np.float32(np.random.default_rng(0).normal(size=shape)) for shape in shapes]


@pytest.mark.parametrize("engine", ["kernel", mark_slow("xla")])
@pytest.mark.parametrize("name", mark_slow_except(FUNCTIONS, "reductions", "random"))
def test_primitives_equal_jax(name, engine):
    expected = jax.jit(jax.vmap(FUNCTIONS[name]))(*make_inputs())
    actual = make_batch_function(engine, FUNCTIONS[name])(*make_inputs())
    chex.assert_trees_all_equal_dtypes(actual, expected)
    for x, y in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        tolerance = 1e-5 * jnp.issubdtype(x.dtype, jnp.floating)
        np.testing.assert_allclose(np.float64(x), np.float64(y), rtol=tolerance, atol=tolerance)


@pytest.mark.slow
def test_elementwise_functions_equal_float64_results():
    rng = np.random.default_rng(0)
    x = np.float32([*POINTS, *rng.uniform(-1, 1, 200), *rng.uniform(-8, 8, 200)])
    actual = make_batch_function("kernel", apply_elementwise)(x)
    with jax.enable_x64():
        expected = jax.jit(jax.vmap(apply_elementwise))(np.float64(x))
    for name, values in expected.items():
        # The error of exp(-x²) grows with x².
        tolerance = {"rtol": 1e-5 if name == "erfc" else 3e-6, "atol": 1e-6 * (name == "rem")}
        np.testing.assert_allclose(actual[name], np.asarray(values), err_msg=name, **tolerance)


@pytest.mark.parametrize(
    "vector_size, thread_count",
    [(101, 4), *(mark_slow(*x) for x in [(3, 4), (400, 8), (801, 16), (1500, 32), (3001, 64)])],
)
def test_every_thread_count_equals_scan(vector_size, thread_count):
    counts = []

    def count_threads(rate, vector, xs):
        body = lambda c, x: (c * rate + np.linspace(0, 1, vector_size), x)  # noqa: E731
        counts.append(SplitScan(body, vector, xs, vector_size).thread_count)

    inputs = make_recurrence_inputs(vector_size)
    jax.eval_shape(jax.vmap(count_threads), *inputs)
    assert counts == [thread_count]
    results = [make_recurrence(engine, vector_size)(*inputs) for engine in ("kernel", "reference")]
    chex.assert_trees_all_close(*results, rtol=1e-5, atol=1e-5)


def test_kernel_skips_steps_before_first_index():
    rate, vector, xs = make_recurrence_inputs(VECTOR_SIZE)
    carry, ys = make_recurrence("kernel", VECTOR_SIZE, first_index=1)(rate, vector, xs)
    expected = make_recurrence("reference", VECTOR_SIZE)(rate, vector, xs[..., 1:])
    actual = carry, jax.tree.map(lambda y: y[:, 1:], ys)
    chex.assert_trees_all_close(actual, expected, rtol=1e-5, atol=1e-5)


@pytest.mark.slow
def test_gpu_kernel_equals_scan_under_gpu_interpreter():
    inputs = make_recurrence_inputs(VECTOR_SIZE)
    with plgpu.force_gpu_interpret_mode():
        actual = make_recurrence("mosaic", VECTOR_SIZE)(*inputs)
    expected = make_recurrence("reference", VECTOR_SIZE)(*inputs)
    chex.assert_trees_all_close(actual, expected, rtol=1e-5, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    "function, inputs",
    [
        *((make_batch_function("mosaic", f), make_inputs) for f in FUNCTIONS.values()),
        (make_batch_function("mosaic", apply_elementwise), lambda: [POINTS]),
        *(
            (make_recurrence("mosaic", size), functools.partial(make_recurrence_inputs, size))
            for size in (3, 400, 801, 1500, 3001)
        ),
    ],
)
def test_kernel_lowers_for_cuda(function, inputs):
    assert "mosaic_gpu" in function.trace(*inputs()).lower(lowering_platforms=("cuda",)).as_text()


@pytest.mark.parametrize(
    "function, message",
    [
        (lambda x, v, key: jnp.sort(x), "primitive sort"),
        (lambda x, v, key: lax.while_loop(lambda y: y < 9, jnp.exp, x[0]), "primitive while"),
        (lambda x, v, key: x[(x > 0).astype(int)], "not constant, at the primitive gather"),
        (lambda x, v, key: x.astype(jnp.float16).astype(float), "dtype float16"),
        (lambda x, v, key: jax.debug.print("{}", x) or x, "side effect"),
        (lambda x, v, key: jnp.zeros((30, 30)) + x[0], "900 scalars"),
    ],
)
def test_unsupported_function_is_refused_by_name(function, message):
    with pytest.raises(UnsupportedError, match=message):
        make_batch_function("kernel", function).eval_shape(*make_inputs())
