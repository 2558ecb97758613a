import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxac.backend.layers import accelerator_forms
from jaxac.networks import MLP, Ensemble, Weights

KEY = jax.random.key(0)
ENSEMBLE = Ensemble(member=MLP(hidden=(9,), activation="tanh"), size=3)
"""Its first layer is element-wise for three inputs, and its second is a product."""


def compute_plain_outputs(params, x):
    return jnp.concatenate([jnp.tanh(x @ a + b) @ c + d for (a, b), (c, d) in params], -1)


def compute_outputs(params, x):
    with accelerator_forms(True):
        return ENSEMBLE(Weights(params, ([None],) * 3), x)


@pytest.mark.parametrize("shape", [(3,), (5, 3)])
def test_ensemble_outputs_and_gradients_match_plain_formula(float64, shape):
    rng = np.random.default_rng(0)
    shapes = jax.eval_shape(lambda: ENSEMBLE.create(KEY, 3, 2).params)
    params, x = jax.tree.map(lambda x: rng.normal(size=x.shape), shapes), rng.normal(size=shape)
    cotangent = rng.normal(size=(*shape[:-1], 6))

    @jax.jit(static_argnums=0)
    def compute_outputs_and_gradients(function, params, x):
        outputs, backward = jax.vjp(function, params, x)
        return outputs, backward(cotangent)

    functions = compute_outputs, compute_plain_outputs
    results = [compute_outputs_and_gradients(function, params, x) for function in functions]
    chex.assert_trees_all_close(*results, rtol=1e-10)


def test_ensemble_layer_is_one_product():
    params = jax.eval_shape(lambda: ENSEMBLE.create(KEY, 3, 2).params)
    text = jax.jit(compute_outputs).lower(params, np.ones((5, 3), "float32")).as_text()
    assert text.count("stablehlo.dot_general") == 1
