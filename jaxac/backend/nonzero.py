"""A traced scalar for Python code that guards a division, as in `0 if x == 0 else y / x`."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array


class AssumedNonzero(np.lib.mixins.NDArrayOperatorsMixin):
    """`x == 0` is False at trace time, and `y / x` is 0 where x is 0 at run time.

    Arithmetic with Python numbers keeps the type, and arithmetic with an array returns an array.
    """

    def __init__(self, value: Array) -> None:
        self.value = value

    def __jax_array__(self) -> Array:
        return self.value

    def __bool__(self) -> bool:
        return bool(self.value)

    def __float__(self) -> float:
        return float(self.value)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any) -> Any:
        values = [x.value if isinstance(x, AssumedNonzero) else x for x in operands]
        if ufunc is np.equal and any(isinstance(x, int | float) and x == 0 for x in operands):
            return False
        if ufunc is np.divide and isinstance(operands[1], AssumedNonzero):
            is_zero = values[1] == 0
            values = [jnp.where(is_zero, 0, values[0]), jnp.where(is_zero, 1, values[1])]
        result = getattr(jnp, ufunc.__name__)(*values)
        is_scalar = all(isinstance(x, AssumedNonzero | int | float) for x in operands)
        return AssumedNonzero(result) if is_scalar else result
