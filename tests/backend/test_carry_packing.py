import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxac.backend.carry_packing import CarryPacker


def test_round_trip_preserves_values_and_types():
    small = {
        "floats": np.float32([[-0.0, np.nan], [np.inf, 1e-45]]),
        "integers": np.int32([-1, 2**31 - 1]),
        "count": np.uint32(2**32 - 1),
        "flags": np.array([True, False]),
    }
    others = [jnp.zeros(17), jnp.zeros(0), jnp.asarray(1), jnp.float16(2), jax.random.key(0)]
    packer = CarryPacker((small, others))
    packed = packer.pack((small, others))
    assert packed[0].shape == (9,)
    new_small, new_others = packer.unpack(packed)
    assert all(x is y for x, y in zip(others, new_others, strict=True))
    chex.assert_trees_all_equal_shapes_and_dtypes(small, new_small)
    assert all(np.asarray(new_small[name]).tobytes() == x.tobytes() for name, x in small.items())


def test_changed_dtype_is_rejected():
    with pytest.raises(AssertionError, match="changed a shape or a dtype"):
        CarryPacker(jnp.int32(1)).pack(jnp.float32(1))
