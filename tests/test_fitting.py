import functools

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from jaxac import fitting
from jaxac.networks import MLP, Custom
from tests.marks import mark_slow_except

KEY = jax.random.key(0)


def test_rprop_increases_step_then_skips_and_halves_it_after_sign_change():
    optimizer, steps = fitting.rprop(1.0), []
    state = optimizer.init(jnp.zeros(()))
    for gradient in 5.0, 0.1, -3.0, -2.0:
        step, state = optimizer.update(jnp.array(gradient), state)
        steps.append(step)
    np.testing.assert_allclose(steps, [-1, -1.2, 0, 0.6], rtol=1e-6)


def test_minimize_equals_fit_with_matching_gradient(float64):
    network = MLP(hidden=(4,), activation="tanh", normalization="batch")
    learner = fitting.Learner(network=network, learning_rate=0.1, optimizer=optax.sgd)
    rng = np.random.default_rng(0)
    inputs, targets = rng.normal(size=(6, 3)), rng.normal(size=(6, 2))
    batch = fitting.Batch(inputs, rng.dirichlet(np.ones(6)), targets)

    def compute_loss(weights, batch):
        loss = batch.average_rows((learner.predict(weights, batch.inputs) - batch.targets) ** 2)
        return loss, {"loss": loss}

    @jax.jit
    def run_both_methods():
        model = learner.init(KEY, 3, 2)
        minimized, _ = learner.minimize(model, compute_loss, batch, steps=3, rate=0.5)
        fitted = learner.fit(model, *batch[:2], lambda y: 2 * (y - targets), steps=3, rate=0.5)
        return model, minimized, fitted

    model, minimized, fitted = run_both_methods()
    chex.assert_trees_all_close(minimized, fitted, rtol=1e-10)
    assert abs(minimized.weights.params[0][0] - model.weights.params[0][0]).max() > 0.01


def test_average_rows_rejects_wrong_row_count():
    with pytest.raises(AssertionError, match="assert_equal_shape_prefix"):
        fitting.Batch(np.ones((4, 3)), np.full(4, 0.25)).average_rows(np.ones((1, 4)))


@pytest.mark.parametrize(
    "input_shape, weight_shape, message",
    [((3,), (3,), "assert_rank"), ((4, 3), (5,), "assert_shape"), ((4, 3), (4, 1), "assert_shape")],
)
def test_fit_rejects_wrong_batch_shape(input_shape, weight_shape, message):
    learner = fitting.Learner(network=MLP(hidden=()), learning_rate=0.1)
    model = jax.eval_shape(lambda: learner.init(KEY, 3, 1))
    with pytest.raises(AssertionError, match=message):
        learner.fit(model, np.ones(input_shape), np.ones(weight_shape), lambda outputs: outputs)


def fit_line(optimizer, learning_rate, step_count=3):
    """Returns the weights after a fit of w·x to 1, where the second input is always 0."""
    network = Custom(init=lambda key, x: jnp.zeros((1, 2)), apply=jnp.matmul)
    learner = fitting.Learner(network=network, learning_rate=learning_rate, optimizer=optimizer)

    def compute_loss(weights, batch):
        return batch.average_rows((learner.predict(weights, batch.inputs) - 1) ** 2), {}

    batch = fitting.Batch(np.array([[2.0, 0.0]]), np.ones(1))
    model, _ = learner.minimize(learner.init(KEY, 2, 1), compute_loss, batch, step_count)
    return model.weights.params[0]


SQUARE_ROOT_OPTIMIZERS = {
    "schedule": lambda rate: optax.adam(optax.linear_schedule(rate, 0, 10)),
    "injected": optax.inject_hyperparams(optax.adam),
    "in a branch": lambda rate: optax.apply_if_finite(optax.amsgrad(rate), 1),
    "rmsprop": functools.partial(optax.rmsprop, eps_in_sqrt=False),
}


@pytest.mark.parametrize("name", mark_slow_except(SQUARE_ROOT_OPTIMIZERS, "schedule"))
def test_gradient_through_optimizer_with_dead_input_matches_differences(float64, name):
    def compute_weight(rate):
        return fit_line(SQUARE_ROOT_OPTIMIZERS[name], rate).sum()

    compute_value_and_gradient = jax.jit(jax.value_and_grad(compute_weight))
    (low, _), (_, gradient), (high, _) = map(compute_value_and_gradient, (0.009, 0.01, 0.011))
    np.testing.assert_allclose(gradient, (high - low) / 0.002, rtol=2e-3)


@pytest.mark.parametrize("rate", [0.0, 0.1])
def test_traced_warmup_cosine_schedule_matches_concrete_one(rate):
    def make_schedule(rate):
        return optax.warmup_cosine_decay_schedule(rate / 10, 2 * rate, 2, 6, end_value=0.03)

    @jax.jit
    def compute_steps(rate):
        optimizer = fitting.make_optimizer(lambda rate: optax.sgd(make_schedule(rate)), rate)

        def take_step(state, _):
            return optimizer.update(jnp.array(-1.0), state)[::-1]

        return jax.lax.scan(take_step, optimizer.init(0.0), length=8)[1]

    np.testing.assert_allclose(compute_steps(rate), make_schedule(rate)(np.arange(8)), rtol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("optimizer", [optax.lbfgs, optax.polyak_sgd])
def test_optimizer_that_needs_the_loss_converges(optimizer):
    weights = jax.jit(lambda rate: fit_line(optimizer, rate, step_count=20))(1.0)
    np.testing.assert_allclose(weights, [0.5, 0], atol=1e-4)


def test_unusable_optimizers_are_refused_by_name():
    learner = fitting.Learner(network=MLP(hidden=()), learning_rate=0.1, optimizer=optax.lbfgs)

    def fit_without_loss():
        return learner.fit(learner.init(KEY, 1, 1), np.ones((1, 1)), np.ones(1), lambda y: y)

    with pytest.raises(TypeError, match="optimizer=lbfgs needs 'value' and 'value_fn'"):
        jax.eval_shape(fit_without_loss)
    with pytest.raises(TypeError, match="not an already built"):
        learner.replace(optimizer=optax.adam(0.1))
    with pytest.raises(TypeError, match="must return an optax GradientTransformation"):
        fitting.make_optimizer(optax.constant_schedule, 0.1)


def test_target_update_blends_floats_and_copies_integers():
    target = fitting.update_target([jnp.array(4.0), jnp.array(7)], [jnp.array(0.0), 1], 0.25)
    assert target == [1, 7] and target[1].dtype == jnp.int32
