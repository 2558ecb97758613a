import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxac.networks import MLP, Custom, Ensemble, Moments, Weights
from tests.marks import mark_slow

KEY = jax.random.key(0)


@given(st.integers(0, 2**31), st.integers(1, 7))
def test_blend_returns_moments_of_combined_data(seed, split):
    x = np.random.default_rng(seed).normal(3, 2, (8, 2))
    first = Moments(x[:split].mean(0), x[:split].var(0))
    row_weights = (np.arange(8) >= split) / (8 - split)
    np.testing.assert_allclose(first.blend(x, row_weights, 1 - split / 8), [x.mean(0), x.var(0)])


@pytest.mark.parametrize("normalization", ["none", "layer", "batch"])
def test_single_row_matches_batched_output(normalization):
    network, x = Ensemble(member=MLP(normalization=normalization)), jax.random.normal(KEY, (9, 3))
    weights = network.calibrate(network.create(KEY, 3, 1), x, jnp.full(9, 1 / 9))
    outputs = network(weights, x)
    np.testing.assert_allclose(network(weights, x[4]), outputs[4], atol=1e-5)
    assert outputs.shape == (9, 2) and not np.allclose(*outputs.T)


@pytest.mark.parametrize("input_size", [mark_slow(1), 8, mark_slow(9)])
def test_batch_values_and_derivatives_match_reference(float64, input_size):
    network, x = MLP(hidden=(10,), activation="tanh"), jax.random.normal(KEY, (2, 3, input_size))
    weights = network.create(KEY, input_size, 2)

    def apply_network(params, x):
        return network(weights._replace(params=params), x)

    def apply_reference(params, x):
        (first, bias), (last, offset) = params
        return jnp.tanh(x @ first + bias) @ last + offset

    def compute_derivatives(function):
        integer_input_gradient = jax.grad(lambda params: function(params, x.astype(int)).sum())(
            weights.params
        )
        jacobians = [
            transform(function, (0, 1))(weights.params, x) for transform in (jax.jacfwd, jax.jacrev)
        ]
        return (
            function(weights.params, x),
            jacobians,
            integer_input_gradient,
            jax.hessian(function)(weights.params, x[0]),
        )

    actual, expected = jax.jit(
        lambda: (compute_derivatives(apply_network), compute_derivatives(apply_reference))
    )()
    chex.assert_trees_all_close(actual, expected, rtol=1e-7, atol=1e-12)
    with pytest.raises(TypeError, match="same shape"):
        network(weights, jnp.ones((3, input_size + 1)))


def test_layer_normalization_matches_numpy():
    network, x = MLP(hidden=(5,), activation="tanh", normalization="layer"), np.arange(3.0)
    (first, bias), (last, offset) = (weights := network.create(KEY, 3, 2)).params
    z = x @ first + bias
    expected = np.tanh((z - z.mean()) / z.std()) @ last + offset
    np.testing.assert_allclose(network(weights, x), expected, atol=1e-4)


@pytest.mark.parametrize("batch_shape", [(4, 1), (3, 2), (4,)])
def test_blend_rejects_wrong_batch_shape(batch_shape):
    with pytest.raises(AssertionError, match="assert_shape"):
        Moments.make_standard(2).blend(np.ones(batch_shape), np.full(4, 0.25))


@pytest.mark.parametrize(
    "activation, compute_expected",
    [
        ("elu", lambda z: np.where(z > 0, z, np.expm1(z))),
        ("silu", lambda z: z / (1 + np.exp(-z))),
        (jnp.sin, np.sin),
    ],
)
def test_activation_by_name_or_function(activation, compute_expected):
    layer, x = (np.eye(3), np.zeros(3)), np.array([-1.0, 0.5, 2.0])
    outputs = MLP(hidden=(3,), activation=activation)(Weights([layer, layer], [None]), x)
    np.testing.assert_allclose(outputs, compute_expected(x), rtol=1e-5)


def test_activation_that_is_not_element_wise_is_refused():
    with pytest.raises(ValueError, match=r"activation must be .*'elu'.* or a function, not 'glu'"):
        MLP(activation="glu")


def test_custom_network_trains_only_floats_and_gets_a_key_only_in_training():
    def create_params(key, x):
        return {"weights": jnp.ones(2), "order": np.array([1, 0]), "activation": lambda z: -z}

    def apply_params(params, x, key=None):
        noise = 0 if key is None else jax.random.uniform(key, (2,))
        return params["activation"](params["weights"] * x[params["order"]]) + noise

    @jax.jit
    def compute_outputs(x):
        weights = network.create(KEY, 2, 2)
        finished = network.finish_steps(weights, x, jnp.ones(1), 1, 1)
        steps = [network.start_step(w, i) for w, i in ((weights, 0), (weights, 1), (finished, 0))]
        return network.get_trainable(weights), [network(w, x) for w in (finished, *steps)]

    network = Custom(init=create_params, apply=apply_params)
    trainable, (outputs, *training_outputs) = compute_outputs(np.array([[1.0, 2.0]] * 2))
    assert trainable["order"] is None and len(jax.tree.leaves(trainable)) == 1
    assert outputs.tolist() == [[-2, -1]] * 2 and len(np.unique(training_outputs)) == 12
