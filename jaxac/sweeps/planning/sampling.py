"""Draws the settings of a random search."""

from collections.abc import Collection, Iterable, Mapping, Set
from typing import Annotated, Any

import numpy as np

from jaxac.backend import memory
from jaxac.core import Count, Range
from jaxac.core.fields import check_value, suggest_name
from jaxac.sweeps.storage.table import hash_text

SIGNIFICANT_DIGITS = 6
"""Of a sampled number, so that its label is short and hides a platform's rounding errors."""
_VALUE_BYTES = 200


def sample_settings(
    distributions: Mapping[str, Any],
    count: int,
    *,
    seed: int = 0,
    integer_keys: Collection[str] = (),
) -> list[dict[str, Any]]:
    """Returns `count` random settings, as a grid for `sweep` or `select`.

    Each key has its own random stream. So a larger `count` extends a smaller one, and the values
    of a key do not depend on the other keys.

    Args:
        distributions: for each grid key, a univariate distribution of `scipy.stats`, a sequence
            of equally likely choices, or a constant. A discrete distribution gives integers, and a
            continuous one numbers with 6 significant digits.
        count: the number of settings.
        seed: the seed of the search, which is independent of the runs' seeds.
        integer_keys: the keys whose continuous distribution is rounded to integers.

    >>> from scipy import stats
    >>> distributions = {"actor_lr": stats.loguniform(1e-4, 0.1), "hidden": [(32,), (64, 64)]}
    >>> sample_settings(distributions, 9)[:4] == sample_settings(distributions, 4)
    True
    """
    is_valid = isinstance(distributions, Mapping) and all(isinstance(k, str) for k in distributions)
    if not is_valid or not distributions:
        raise TypeError(
            f"distributions must be a dict with one or more grid keys; got {distributions!r}"
        )
    count = check_value("count", Count, count)
    seed = check_value("seed", Annotated[int, Range(0, 2**32 - 1)], seed)
    integer_keys = check_value("integer_keys", tuple[str, ...], integer_keys)
    for key in integer_keys:
        if not is_distribution(distributions.get(key)):
            hint = suggest_name(key, (k for k, x in distributions.items() if is_distribution(x)))
            raise ValueError(f"integer_keys has {key!r}, which has no distribution; {hint}")
    byte_count = count * len(distributions) * _VALUE_BYTES
    memory.require_host_memory(f"{count:,} settings", byte_count, "lower count")

    columns = []
    for key, source in distributions.items():
        quantiles = np.random.default_rng([seed, hash_text(key)]).random(count)
        if is_distribution(source):
            columns.append(_invert_distribution(key, source, quantiles, key in integer_keys))
        else:
            choices = _list_choices(key, source)
            columns.append([choices[index] for index in (quantiles * len(choices)).astype(int)])
    return [dict(zip(distributions, row, strict=True)) for row in zip(*columns, strict=True)]


def is_distribution(value: Any) -> bool:
    """Returns whether `value` has a method of SciPy's frozen distributions or random variables."""
    return hasattr(value, "rvs") or hasattr(value, "icdf")


def list_axis_values(key: str, values: Any) -> list[Any]:
    """Returns the values of a grid's axis. A string or a scalar is one value."""
    is_scalar = isinstance(values, str) or getattr(values, "ndim", 1) == 0
    axis = [values] if is_scalar or not isinstance(values, Iterable) else list(values)
    if not axis:
        raise ValueError(f"the axis {key!r} is empty")
    return axis


def _list_choices(key: str, source: Any) -> list[Any]:
    if isinstance(source, Set | Mapping):
        raise TypeError(
            f"the choices of {key!r} must be a list, whose order is reproducible; got a "
            f"{type(source).__name__}"
        )
    return list_axis_values(key, source)


def _invert_distribution(
    key: str, distribution: Any, quantiles: np.ndarray, is_integer: bool
) -> list[Any]:
    """Unlike `rvs`, the inverse CDF makes each value depend on one random number only."""
    try:
        compute_quantiles = getattr(distribution, "icdf", None) or distribution.ppf
        median = float(np.reshape(compute_quantiles(0.5), ()))
    except (AttributeError, TypeError, ValueError) as error:
        raise TypeError(
            f"the distribution of {key!r} must be univariate, with scalar parameters given, such "
            f"as stats.loguniform(1e-4, 0.1); got {type(distribution).__name__}"
        ) from error
    if not np.isfinite(median):
        raise ValueError(
            f"the distribution of {key!r} has invalid parameters: its median is {median}"
        )
    values = np.asarray(compute_quantiles(quantiles), float).tolist()
    rounded = np.clip(
        [float(f"{x:.{SIGNIFICANT_DIGITS}g}") for x in values], *distribution.support()
    )
    # Only a discrete distribution gives whole numbers with a positive probability.
    return [
        round(exact) if is_integer or exact.is_integer() else x
        for exact, x in zip(values, rounded.tolist(), strict=True)
    ]
