import math

import jax
import jax.numpy as jnp
import numpy as np
import scipy.special
from hypothesis import given
from hypothesis import strategies as st
from jax.extend.random import threefry_2x32

from jaxac.backend.gpu import special


def floats(low, high):
    return st.floats(low, high, width=32, allow_subnormal=False).map(np.float32)


@given(st.lists(st.integers(0, 2**32 - 1), min_size=4, max_size=4))
def test_threefry_equals_jax(words):
    words = jnp.asarray(np.uint32(words))
    expected = threefry_2x32(words[:2], words[2:])
    np.testing.assert_array_equal(jax.jit(special.compute_threefry)(*words), expected)


@given(floats(-1, 1))
def test_erf_inv_equals_scipy(x):
    actual, expected = jax.jit(special.compute_erf_inv)(x), scipy.special.erfinv(float(x))
    np.testing.assert_allclose(actual, expected, rtol=2e-6, atol=1e-37)


@given(floats(-1024, 1024), floats(0.125, 8))
def test_remainder_equals_fmod_up_to_rounding(x, y):
    actual = float(jax.jit(special.compute_remainder)(x, y))
    assert 0 <= actual * np.sign(x) <= y
    assert abs(math.remainder(actual - math.fmod(x, y), y)) <= 2**-23 * abs(x)
