"""Estimates over seeds, each with a confidence interval. docs/sweeps.md gives their coverage."""

import functools
from collections.abc import Iterable

import numpy as np
from scipy import special

type Estimate = tuple[float, float, float]
"""A value, and the lower and upper bounds of its interval."""


def check_confidence(confidence: float) -> None:
    if not 0 < confidence < 1:
        raise ValueError(f"confidence must be in (0, 1); got {confidence}")


def compute_moments(values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns the count, mean and sample standard deviation over the last axis, ignoring NaN."""
    is_present = ~np.isnan(values)
    count = is_present.sum(-1)
    with np.errstate(invalid="ignore", divide="ignore"):
        mean = values.sum(-1, float, where=is_present) / count
        squares = np.square(values - mean[..., None]).sum(-1, where=is_present)
        return count, mean, np.where(count > 1, np.sqrt(squares / (count - 1)), np.nan)


def compute_mean_interval(
    values: np.ndarray, confidence: float = 0.95
) -> tuple[np.ndarray, np.ndarray]:
    """Returns Student's t interval of the mean over the last axis, ignoring NaN.

    The bounds are NaN where there are fewer than two values.
    """
    check_confidence(confidence)
    count, mean, std = compute_moments(values)
    half_width = special.stdtrit(count - 1, 0.5 + confidence / 2) * std / np.sqrt(count)
    return mean - half_width, mean + half_width


def compute_interquartile_mean(values: np.ndarray, confidence: float) -> Estimate:
    """Returns the 25% trimmed mean, and its t interval from the winsorised variance."""
    trim_count = len(values) // 4
    kept = np.sort(values)[trim_count : len(values) - trim_count]
    mean = kept.mean() if len(kept) else np.nan
    if len(kept) < 2 or not np.isfinite(mean):
        return mean, np.nan, np.nan
    variance = np.clip(values, kept[0], kept[-1]).var() * len(values) / len(kept) / (len(kept) - 1)
    half_width = _get_t_quantile(len(kept) - 1, confidence) * np.sqrt(variance)
    return mean, mean - half_width, mean + half_width


def compute_improvement_probability(
    task_samples: Iterable[tuple[np.ndarray, np.ndarray]], confidence: float
) -> Estimate:
    """Returns P(X > Y) + P(X = Y) / 2, averaged over tasks, each with its samples of X and Y.

    The interval is Agresti-Coull's at the estimate's effective sample size. Every task must have
    the same sample sizes.
    """
    x_samples, y_samples = zip(*task_samples, strict=True)
    task_count, x_size, y_size = len(x_samples), len(x_samples[0]), len(y_samples[0])
    if not min(x_size, y_size):
        return np.nan, np.nan, np.nan
    x_wins = np.array([*map(compute_win_rates, x_samples, y_samples)])
    y_wins = np.array([*map(compute_win_rates, y_samples, x_samples)])
    probability = x_wins.mean()
    if min(x_size, y_size) < 2:
        return probability, np.nan, np.nan
    # The size at which a binomial proportion has the estimate's variance. It is at least `min_size`
    # for any distributions, and `null_size` for equal ones; small samples can overestimate it.
    variance = (x_wins.var(1, ddof=1) / x_size + y_wins.var(1, ddof=1) / y_size).sum()
    min_size = task_count * min(x_size, y_size)
    null_size = task_count * 3 * x_size * y_size / (x_size + y_size + 1)
    size = probability * (1 - probability) * task_count**2 / variance if variance else 0
    weight = special.ndtri(0.5 + confidence / 2) ** 2 / min(max(size, min_size), null_size)
    center = (probability + weight / 2) / (1 + weight)
    half_width = np.sqrt(center * (1 - center) * weight / (1 + weight))
    return probability, max(center - half_width, 0), min(center + half_width, 1)


def compute_win_rates(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Returns, for each of `x`, the fraction of `y` that is lower. A tie counts as 0.5."""
    y = np.sort(y)
    return (y.searchsorted(x, "left") + y.searchsorted(x, "right")) / (2 * len(y))


@functools.cache
def _get_t_quantile(degrees_of_freedom: int, confidence: float) -> float:
    return special.stdtrit(degrees_of_freedom, 0.5 + confidence / 2)
