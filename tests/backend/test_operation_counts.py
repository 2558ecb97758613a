import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from jaxac.backend.operation_counts import count_operations


@pytest.mark.parametrize(
    "function, expected",
    [
        (lambda x: x, (0, 0, 0)),
        (lambda x: jnp.tanh(x @ x), (2 * 5**3, 25, 1)),
        (lambda x: x.sum(0), (0, 25, 1)),
        (lambda x: lax.scan(lambda y, _: (y @ y, None), x, length=7)[0], (14 * 5**3, 0, 7)),
        (lambda x: lax.cond(True, lambda: jnp.sin(jnp.sin(x)), lambda: -x), (0, 50, 0)),
    ],
)
def test_counts_match_known_values(function, expected):
    assert count_operations(jax.make_jaxpr(function)(np.ones((5, 5))).jaxpr)[:3] == expected


def test_update_does_not_count_whole_array():
    jaxpr = jax.make_jaxpr(lambda x, i: x.at[i].set(1.0))(np.ones(10**4), 3).jaxpr
    assert count_operations(jaxpr).element_count < 10
