"""`BatchNormMLP` and unit-length weights against a literal transcription."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.test_util import check_grads

from jaxac import fitting, networks
from jaxac.backend.layers import accelerator_forms
from tests import xqc
from tests.marks import mark_slow

KEY = jax.random.key(0)


def create_random_weights(network, input_size=3, output_size=2):
    rng = np.random.default_rng(0)
    shapes = jax.eval_shape(lambda: network.create(KEY, input_size, output_size))
    weights = jax.tree.map(lambda x: rng.normal(size=x.shape), shapes)
    return weights._replace(statistics=jax.tree.map(abs, weights.statistics))


# With 3 inputs, a CPU normalises a first layer of 8 units by covariance, and one of 4 directly.
@pytest.mark.parametrize(
    "hidden, is_accelerator",
    [((8, 5), False), *(mark_slow(*x) for x in [((8, 5), True), ((4,), False), ((), False)])],
)
@pytest.mark.parametrize("is_joint", [mark_slow(False), True])
def test_outputs_gradients_and_statistics_match_reference(
    float64, hidden, is_accelerator, is_joint
):
    network = networks.BatchNormMLP(hidden=hidden, momentum=0.9)
    weights = create_random_weights(network)
    inputs, others = np.random.default_rng(1).normal(2, 3, (2, 9, 3))
    arguments = np.full(9, 1 / 9), others if is_joint else None

    def compute_loss(params, x):
        return jnp.sin(network.apply_to_batch(weights._replace(params=params), x, *arguments)).sum()

    def compute_reference_loss(layers, x):
        outputs, statistics = xqc.run_network(layers, jnp.vstack([x, others]) if is_joint else x)
        return jnp.sin(outputs[:9]).sum(), statistics

    with accelerator_forms(is_accelerator):
        loss, gradients = jax.jit(jax.value_and_grad(compute_loss, (0, 1)))(weights.params, inputs)
        tracked = jax.jit(lambda: network.track_statistics(weights, inputs, *arguments, 2))()
    (expected_loss, statistics), expected_gradients = jax.jit(
        jax.value_and_grad(compute_reference_loss, (0, 1), has_aux=True)
    )(xqc.convert_to_layers(weights.params), inputs)
    if not hidden:  # Only then does the reference's input offset, which is fixed, have a gradient.
        expected_gradients[0][0]["offset"] *= 0
    chex.assert_trees_all_close(
        (loss, xqc.convert_to_layers(gradients[0]), gradients[1], xqc.split_statistics(tracked)),
        (
            expected_loss,
            *expected_gradients,
            xqc.blend(xqc.split_statistics(weights), statistics, 1 - 0.9**2),
        ),
        atol=1e-9,
    )


def test_call_uses_running_statistics_for_a_vector_or_a_batch(float64):
    network = networks.BatchNormMLP(hidden=(8, 5))
    weights, inputs = create_random_weights(network), np.random.default_rng(1).normal(size=(4, 3))
    layers, statistics = xqc.convert_to_layers(weights.params), xqc.split_statistics(weights)
    expected = jax.jit(xqc.run_network)(layers, inputs, statistics)[0]
    np.testing.assert_allclose(jax.jit(network)(weights, inputs), expected, rtol=1e-9)
    np.testing.assert_allclose(jax.jit(network)(weights, inputs[0]), expected[0], rtol=1e-9)


def test_single_row_is_rejected():
    network = networks.BatchNormMLP(hidden=(4,))
    with pytest.raises(ValueError, match="at least 2 rows"):
        network.apply_to_batch(create_random_weights(network), np.ones((1, 3)), np.ones(1))


@pytest.mark.slow
def test_row_weights_count_as_repetitions(float64):
    network = networks.BatchNormMLP(hidden=(6, 5))
    weights, inputs = create_random_weights(network), np.random.default_rng(1).normal(size=(7, 3))
    counts = np.array([1, 3, 2, 1, 0, 2, 1])
    outputs = jax.jit(network.apply_to_batch)(weights, inputs, counts / counts.sum())
    expected = xqc.run_network(xqc.convert_to_layers(weights.params), inputs.repeat(counts, 0))[0]
    np.testing.assert_allclose(np.repeat(outputs, counts, 0), expected, rtol=1e-9)


@pytest.mark.slow
def test_derivative_with_respect_to_row_weights_matches_finite_differences(float64):
    network = networks.BatchNormMLP(hidden=(4, 5), activation="tanh")
    weights, inputs = create_random_weights(network), np.random.default_rng(1).normal(size=(7, 3))
    apply = jax.jit(lambda x: network.apply_to_batch(weights, inputs, jax.nn.softmax(x)))
    check_grads(apply, (np.linspace(0, 1, 7),), order=1)


@pytest.mark.parametrize("family", [mark_slow(networks.MLP), networks.BatchNormMLP])
def test_unit_weights_are_a_projected_gradient_step(family):
    def list_matrices(model):
        params = model.weights.params
        return params.matrices if family is networks.BatchNormMLP else [x for x, _ in params]

    inputs = np.random.default_rng(1).normal(size=(9, 3))
    learner = fitting.Learner(
        network=family(hidden=(5,), unit_weights=True), learning_rate=0.5, optimizer=optax.sgd
    )
    unconstrained = learner.replace(unit_weights=False)

    @jax.jit
    def take_steps():
        model, arguments = learner.init(KEY, 3, 2), (inputs, np.full(9, 1 / 9), lambda x: x - 3)
        return model, learner.fit(model, *arguments), unconstrained.fit(model, *arguments)

    for initial, projected, free in zip(*map(list_matrices, take_steps()), strict=True):
        np.testing.assert_allclose(np.linalg.norm(initial, axis=0), 1, rtol=1e-5)
        np.testing.assert_allclose(projected, free / np.linalg.norm(free, axis=0), atol=1e-6)
        assert abs(np.linalg.norm(free, axis=0) - 1).max() > 1e-3
