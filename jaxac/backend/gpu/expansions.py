"""Primitives that a graph lacks, as functions of those that it has."""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import ClosedJaxpr, JaxprEqn
from jax.extend.random import threefry_prng_impl

from jaxac.backend.gpu import special
from jaxac.backend.gpu.elements import is_key
from jaxac.backend.gpu.graph import UnsupportedError


def trace_expansion(equation: JaxprEqn) -> ClosedJaxpr | None:
    """Returns an equivalent of `equation` from other primitives, if it needs one."""
    name, avals = equation.primitive.name, tuple(x.aval for x in equation.invars)
    if name not in _EXPANSIONS or not _CONDITIONS.get(name, _accept_all)(*avals, **equation.params):
        return None
    params = {key: value for key, value in equation.params.items() if key != "accuracy"}
    return _trace_function(name, avals, tuple(params.items()))


@functools.lru_cache(1024)
def _trace_function(name: str, avals: tuple, params: tuple) -> ClosedJaxpr:
    with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
        return jax.make_jaxpr(functools.partial(_EXPANSIONS[name], **dict(params)))(*avals)


def _accept_all(*_: Any, **params: Any) -> bool:
    return True


def _select_case(index: Array, *cases: Any) -> Array:
    if is_key(cases[0]):
        data = [jax.random.key_data(x) for x in cases]
        return jax.random.wrap_key_data(_select_case(index[..., None], *data), dtype=cases[0].dtype)
    selected = cases[0]
    for position, case in enumerate(cases[1:], 1):
        selected = jnp.where(index >= position, case, selected)
    return selected


def _convert_boolean(x: Array, new_dtype: Any, **_: Any) -> Array:
    """Mosaic GPU would truncate a number to its lowest bit."""
    return x != 0 if new_dtype == jnp.bool_ else jnp.where(x, jnp.ones((), new_dtype), 0)


def _slice_dynamically(x: Array, *starts: Array, slice_sizes: tuple[int, ...]) -> Array:
    for axis, (start, size) in enumerate(zip(starts, slice_sizes, strict=True)):
        offsets = range(x.shape[axis] - size + 1)
        x = _select_case(start, *(lax.slice_in_dim(x, i, i + size, axis=axis) for i in offsets))
    return x


def _update_dynamically(x: Array, update: Array, *starts: Array, axis: int = 0) -> Array:
    if not starts:
        return update
    size, cases = update.shape[axis], []
    for i in range(x.shape[axis] - size + 1):
        before, old, after = jnp.split(x, [i, i + size], axis)
        new = _update_dynamically(old, update, *starts[1:], axis=axis + 1)
        cases.append(jnp.concatenate([before, new, after], axis))
    return _select_case(starts[0], *cases)


def _combine_at_indices(
    combine: Callable[[Array, Array], Array],
    x: Array,
    indices: Array,
    updates: Array,
    **params: Any,
) -> Array:
    if not params["unique_indices"]:
        raise UnsupportedError("it has indices that may repeat")
    numbers, mode = params["dimension_numbers"], params["mode"]
    scattered = lax.scatter(x, indices, updates, numbers, mode=mode)
    zeros, ones = jnp.zeros_like(x, bool), jnp.ones_like(updates, bool)
    return jnp.where(
        lax.scatter(zeros, indices, ones, numbers, mode=mode), combine(x, scattered), x
    )


def _contract(a: Array, b: Array, dimension_numbers: Any, **params: Any) -> Array:
    (a_summed, b_summed), (a_batch, b_batch) = dimension_numbers
    a_free = [i for i in range(a.ndim) if i not in (*a_summed, *a_batch)]
    b_free = [i for i in range(b.ndim) if i not in (*b_summed, *b_batch)]
    a, b = a.transpose(*a_summed, *a_batch, *a_free), b.transpose(*b_summed, *b_batch, *b_free)
    a = jnp.expand_dims(a, range(a.ndim, a.ndim + len(b_free)))
    b = jnp.expand_dims(b, range(a.ndim - len(b_free) - len(a_free), a.ndim - len(b_free)))
    return (a * b).sum(range(len(a_summed)), dtype=params["preferred_element_type"])


def _find_extremum(
    is_better: Callable[[Array, Array], Array], x: Array, axes: tuple[int], index_dtype: Any
) -> Array:
    """Returns the index of the first NaN or the first best value."""
    best, *others = jnp.unstack(x, axis=axes[0])
    best_index = jnp.zeros(best.shape, index_dtype)
    for index, value in enumerate(others, 1):
        is_new = is_better(value, best) | ((value != value) & (best == best))
        best, best_index = jnp.where(is_new, value, best), jnp.where(is_new, index, best_index)
    return best_index


def _accumulate_sums(x: Array, axis: int, reverse: bool) -> Array:
    direction = -1 if reverse else 1
    sums = [*itertools.accumulate(jnp.unstack(x, axis=axis)[::direction])]
    return jnp.stack(sums[::direction], axis)


def _get_threefry_data(keys: Array) -> Array:
    if (name := jax.random.key_impl(keys)) != "threefry2x32":
        raise UnsupportedError(f"it uses the random generator {name}, and not threefry2x32")
    return jax.random.key_data(keys)


def _map_keys(function: Callable[[Array], Any], keys: Array) -> Any:
    results = jax.vmap(function)(_get_threefry_data(keys).reshape(-1, 2))
    return jax.tree.map(lambda x: x.reshape(*keys.shape, *x.shape[1:]), results)


def _draw_bits(
    keys: Array, bit_width: int, shape: tuple[int, ...], num_streams: int = 1, **params: Any
) -> Any:
    if (bit_width, num_streams) not in ((32, 1), (32, 2)) or params.get("order"):
        raise UnsupportedError(f"it has random_bits with {bit_width=}, {num_streams=} or an order")
    if num_streams == 2:
        return _map_keys(lambda key: threefry_prng_impl.raw_bits(key, shape), keys)  # type: ignore[misc]
    return _map_keys(lambda key: threefry_prng_impl.random_bits(key, bit_width, shape), keys)


def _make_keys(seeds: Array, impl: Any) -> Array:
    return jax.random.wrap_key_data(
        jnp.vectorize(impl.seed, signature="()->(n)")(seeds), impl=impl.name
    )


def _fold_in(keys: Any, data: Array, **_: Any) -> Array:
    fold_in = jnp.vectorize(threefry_prng_impl.fold_in, signature="(2),()->(2)")
    return jax.random.wrap_key_data(fold_in(_get_threefry_data(keys), data), dtype=keys.dtype)


def _split_keys(keys: Any, shape: tuple[int, ...], **_: Any) -> Array:
    data = _map_keys(lambda key: threefry_prng_impl.split(key, shape), keys)
    return jax.random.wrap_key_data(data, dtype=keys.dtype)


_CONDITIONS: dict[str, Callable[..., bool]] = {
    "select_n": lambda index, *cases: index.dtype != bool or len(cases) != 2 or is_key(cases[0]),
    "convert_element_type": lambda x, new_dtype, **_: (x.dtype == "bool") != (new_dtype == "bool"),
    "bitcast_convert_type": lambda x, new_dtype: (
        {str(x.dtype), str(new_dtype)} == {"int32", "uint32"}
    ),
    "rem": lambda x, y: jnp.issubdtype(x.dtype, jnp.floating),
    "max": lambda x, y: x.dtype == bool,
    "min": lambda x, y: x.dtype == bool,
}
"""The primitives that a graph has, but not for these operands."""
_EXPANSIONS: dict[str, Callable[..., Any]] = {
    "select_n": _select_case,
    "convert_element_type": _convert_boolean,
    "bitcast_convert_type": lambda x, new_dtype: x.astype(new_dtype),  # As in backend/words.py.
    "max": lax.bitwise_or,
    "min": lax.bitwise_and,
    "dynamic_slice": _slice_dynamically,
    "dynamic_update_slice": _update_dynamically,
    **{
        f"scatter-{name}": functools.partial(_combine_at_indices, getattr(lax, name))
        for name in ("add", "sub", "mul", "min", "max")
    },
    "call_hi_primitive": lambda *args, _prim: _prim.expand(*_prim.in_tree.unflatten(args)),
    "dot_general": _contract,
    "argmax": functools.partial(_find_extremum, jnp.greater),
    "argmin": functools.partial(_find_extremum, jnp.less),
    "cumsum": _accumulate_sums,
    "random_seed": _make_keys,
    "random_fold_in": _fold_in,
    "random_split": _split_keys,
    "random_bits": _draw_bits,
    "threefry2x32": special.compute_threefry,
    "lt_to": lambda x, y: special.compute_order_key(x) < special.compute_order_key(y),
    "le_to": lambda x, y: special.compute_order_key(x) <= special.compute_order_key(y),
    "add_any": lax.add,
    "fmuladd": lambda a, b, c: a * b + c,
    "polynomial": lambda x, *coefficients, **_: special.evaluate_polynomial(coefficients, x),
    "square": lambda x: x * x,
    "one_minus_square": lambda x: (1 + x) * (1 - x),
    "integer_pow": special.compute_integer_power,
    "pow": special.compute_power,
    "rem": special.compute_remainder,
    "clamp": lambda low, x, high: jnp.minimum(jnp.maximum(x, low), high),
    "sign": lambda x: jnp.where(x > 0, 1, jnp.where(x < 0, -jnp.ones_like(x), x)),
    "is_finite": lambda x: abs(x) < jnp.inf,
    "floor": special.compute_floor,
    "ceil": lambda x: -special.compute_floor(-x),
    "exp": lambda x: lax.exp2(x * math.log2(math.e)),
    "expm1": special.compute_expm1,
    "log1p": special.compute_log1p,
    "logistic": lambda x: 1 / (1 + lax.exp(-x)),
    "tan": lambda x: lax.sin(x) / lax.cos(x),
    "atan": lambda x: jnp.arctan2(x, 1.0),
    "asin": lambda x: lax.atan2(x, lax.sqrt((1 + x) * (1 - x))),
    "acos": lambda x: lax.atan2(lax.sqrt((1 + x) * (1 - x)), x),
    "sinh": lambda x: (lax.expm1(x) - lax.expm1(-x)) / 2,
    "cosh": lambda x: (lax.exp(x) + lax.exp(-x)) / 2,
    "atanh": lambda x: (lax.log1p(x) - lax.log1p(-x)) / 2,
    "asinh": lambda x: (
        lax.sign(x) * lax.log1p(abs(x) + abs(x) / (jnp.hypot(1, 1 / x) + 1 / abs(x)))
    ),
    "acosh": lambda x: lax.log(x + lax.sqrt(x - 1) * lax.sqrt(x + 1)),
    "cbrt": lambda x: lax.sign(x) * abs(x) ** (1 / 3),
    "erfc": special.compute_erfc,
    "erf_inv": special.compute_erf_inv,
}
