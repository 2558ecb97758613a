import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxac.backend.deferred import call_deferred
from jaxac.backend.dispatch import dispatch


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="an accelerator's function is traced")
def test_accelerator_function_is_traced_only_when_lowered_for_accelerator():
    traced_shapes = []

    def compute_sine(x):
        traced_shapes.append(x.shape)
        return jnp.sin(x)

    function = jax.jit(
        jax.vmap(lambda x: dispatch(x, cpu=jnp.cos, accelerator=compute_sine, differentiable=None))
    )
    assert function(np.zeros(2)).tolist() == [1, 1] and not traced_shapes
    text = jax.export.export(function, platforms=["cuda"])(np.zeros(2)).mlir_module()
    assert "stablehlo.sine" in text and "cosine" not in text and traced_shapes == [()]


def test_deferred_call_supports_nested_vmap():
    def combine(x, y):
        return x - y, x.sum()

    def call_combine(x, y):
        return call_deferred(combine, x, y, like=jax.make_jaxpr(combine)(x, y))

    x, y = np.arange(6.0).reshape(2, 3), np.arange(4.0)
    differences, sums = jax.jit(jax.vmap(jax.vmap(call_combine, (1, None)), (None, 0)))(x, y)
    np.testing.assert_array_equal(differences, x.T - y[:, None, None])
    np.testing.assert_array_equal(sums, [x.sum(0)] * 4)
