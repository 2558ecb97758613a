"""Stratified bootstrap intervals: runs are resampled within each task, and tasks are fixed."""

from collections.abc import Callable

import numpy as np
from scipy import special

_CHUNK_ELEMENT_COUNT = 2**16
"""The resampled scores that are held at once, so that they stay in the CPU's cache."""
_MAX_ESTIMATE_COUNT = 2**20
"""The bound on settings × resamples whose statistics are held at once."""
_MIN_TAIL_PROBABILITY = 1e-9
"""It is above the rounding error of a distribution from an FFT."""


def compute_tail_probability(confidence: float, task_count: int, seed_count: int) -> float:
    """Returns the share of the bootstrap distribution below an expanded percentile interval.

    Resampling n runs shrinks a variance by (n - 1) / n, and ignores its uncertainty. The plain
    share, (1 - confidence) / 2, is lowered so that a mean's interval has the width of Student's t.
    """
    quantile = special.stdtrit(task_count * (seed_count - 1), 0.5 - confidence / 2)
    probability = special.ndtr(quantile * np.sqrt(seed_count / (seed_count - 1)))
    return max(probability, _MIN_TAIL_PROBABILITY)


def compute_intervals(
    scores: np.ndarray,
    compute_statistics: Callable[[np.ndarray], np.ndarray],
    confidence: float,
    resample_count: int,
) -> np.ndarray:
    """Returns the bounds, with shape (2, statistic, setting). They are NaN with one seed.

    Args:
        scores: an array of shape (setting, task, seed), without NaN.
        compute_statistics: a function from (resample, task, seed) to (statistic, resample).
    """
    setting_count, task_count, seed_count = scores.shape
    statistic_count = len(compute_statistics(scores[:1]))
    bounds = np.full((2, statistic_count, setting_count), np.nan)
    if seed_count < 2:
        return bounds
    tail_count = int(compute_tail_probability(confidence, task_count, seed_count) * resample_count)
    chunk_size = max(1, _CHUNK_ELEMENT_COUNT // (task_count * seed_count))
    block_size = max(1, _MAX_ESTIMATE_COUNT // resample_count)
    task_offsets = seed_count * np.arange(task_count)[:, None]
    for first_row in range(0, setting_count, block_size):
        block = scores[first_row : first_row + block_size]
        estimates = np.empty((statistic_count, len(block), resample_count))
        rng = np.random.default_rng(0)  # Every setting gets the same indices, whatever its row.
        for start in range(0, resample_count, chunk_size):
            size = min(chunk_size, resample_count - start)
            indices = rng.integers(seed_count, size=(size, task_count, seed_count)) + task_offsets
            for row, values in enumerate(block):
                estimates[:, row, start : start + size] = compute_statistics(values.take(indices))
        estimates.sort()  # Order statistics need no interpolation, which infinities would break.
        rows = slice(first_row, first_row + block_size)
        bounds[..., rows] = estimates[..., tail_count], estimates[..., -1 - tail_count]
    return bounds


def compute_fraction_intervals(
    fractions: np.ndarray, seed_count: int, confidence: float
) -> np.ndarray:
    """Returns the bounds of the mean over tasks of `fractions`, which has shape (task, point).

    The resampled count is a sum of one binomial per task, so its distribution is computed exactly,
    from the product of their generating functions.
    """
    task_count, point_count = fractions.shape
    if seed_count < 2:
        return np.full((2, point_count), np.nan)
    run_count = task_count * seed_count
    roots = np.exp(-2j * np.pi * np.fft.rfftfreq(run_count + 1))
    transform = np.ones((point_count, len(roots)), complex)
    for task_fractions in fractions:
        transform *= 1 + task_fractions[:, None] * (roots - 1)
    cdf = np.fft.irfft(transform**seed_count, run_count + 1).cumsum(1)
    tail = compute_tail_probability(confidence, task_count, seed_count)
    return np.array([(cdf < level).sum(1) for level in (tail, 1 - tail)]) / run_count
