"""Fixed features of an observation, for the linear agents."""

import itertools
import math
from typing import Annotated

import chex
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxac.backend.arithmetic import clip, combine_rows, compute_cos_turns, compute_grid_gaussians
from jaxac.core import Box, Count, Positive, Range, Struct

__all__ = ["RBF", "Features", "Fourier", "RandomFourier", "TileCoding"]

MAX_FEATURES = 1_000_000
MAX_COEFFICIENTS = 25_000_000
"""The limit on features times dimensions, a matrix that is part of the compiled program."""


class Features(Struct):
    """A map from observations to vectors."""

    def __call__(self, obs: Array, space: Box) -> Array:
        """Returns the features of one observation from `space`."""
        raise NotImplementedError


class RBF(Features):
    """Gaussian kernels on a regular grid that includes the bounds (Zhang et al., section 6.1).

    Each is exp(-(d / width)²), where d is the distance from its centre in grid spacings.
    The last dimension's centre varies fastest.

    >>> phi = RBF(per_dimension=3)(jnp.array([0.0]), Box(0, 1))
    >>> jnp.log(phi).round().tolist()
    [0.0, -1.0, -4.0]
    """

    per_dimension: Annotated[int, Range(2)] = 10
    width: Positive = 1.0

    def __call__(self, obs: Array, space: Box) -> Array:
        offset = _subtract_lower_bound(self, obs, space)
        if self.per_dimension**space.size > MAX_FEATURES:
            raise ValueError(
                f"per_dimension={self.per_dimension} gives {self.per_dimension}^{space.size} RBF "
                f"features, above the limit of {MAX_FEATURES:,}; lower per_dimension, or use "
                "Fourier, RandomFourier or TileCoding features"
            )
        position = offset * ((self.per_dimension - 1) / space.extent)
        return compute_grid_gaussians(position, 1 / self.width**2, self.per_dimension)


class Fourier(Features):
    """Cosines cos(π c·x), where x is the observation scaled to [0, 1].

    Each c contains integers up to `order`, of which at most `coupling` are non-zero. All cosines
    have the same scale, chosen so that the vector's norm is about 1.

    >>> Fourier(order=3, coupling=2)(jnp.zeros(4), Box(0, [1] * 4)).shape  # 1 + 4·3 + 6·3²
    (67,)
    """

    order: Count = 7
    coupling: Count = 2

    def __call__(self, obs: Array, space: Box) -> Array:
        x = _subtract_lower_bound(self, obs, space) / space.extent
        nonzero_counts = range(min(self.coupling, space.size) + 1)
        feature_count = sum(math.comb(space.size, k) * self.order**k for k in nonzero_counts)
        if feature_count > (limit := min(MAX_FEATURES, MAX_COEFFICIENTS // space.size)):
            raise ValueError(
                f"order={self.order} and coupling={self.coupling} give {feature_count:,} Fourier "
                f"features, above the limit of {limit:,} for {space.size} dimensions; lower order "
                "or coupling, or use RandomFourier features"
            )
        columns = []
        for dimensions in (
            c for k in nonzero_counts for c in itertools.combinations(range(space.size), k)
        ):
            block = np.zeros((space.size, self.order ** len(dimensions)))
            coefficients = itertools.product(range(1, self.order + 1), repeat=len(dimensions))
            block[list(dimensions)] = np.transpose(list(coefficients))
            columns.append(block)
        return math.sqrt(2 / feature_count) * compute_cos_turns(
            combine_rows(x, np.hstack(columns) / 2)
        )


class RandomFourier(Features):
    """Cosines of random frequency and phase, whose inner products approach exp(-d² / 2 width²).

    d is the distance between two observations. Each bounded dimension is divided by its range; an
    unbounded one is not scaled. `seed` determines the cosines, which are the same in every run.
    """

    size: Annotated[int, Range(1, MAX_FEATURES)] = 256
    width: Positive = 0.15
    seed: Annotated[int, Range(0, 2**32 - 1)] = 0

    def __call__(self, obs: Array, space: Box) -> Array:
        obs = _check_observation(obs, space)
        rng = np.random.RandomState(self.seed)  # A stable stream, so saved agents stay valid.
        frequencies, phases = rng.randn(space.size, self.size) / (2 * np.pi), rng.rand(self.size)
        extent = jnp.where(jnp.isfinite(space.extent), space.extent, 1)
        turns = combine_rows(obs / (extent * self.width), frequencies) + phases
        return math.sqrt(2 / self.size) * compute_cos_turns(turns)


class TileCoding(Features):
    """One-hot tile indices in `tilings` offset grids, scaled to unit norm.

    A tile's width is 1 / `per_dimension` of the range. A grid with more than `max_tiles` tiles is
    hashed into `max_tiles` indices. Observations are clipped to the bounds.

    >>> TileCoding(tilings=4, per_dimension=2)(jnp.array([0.3]), Box(0, 1)).reshape(4, -1).tolist()
    [[0.5, 0.0, 0.0], [0.5, 0.0, 0.0], [0.0, 0.5, 0.0], [0.0, 0.5, 0.0]]
    """

    tilings: Count = 8
    per_dimension: Count = 6
    max_tiles: Annotated[int, Range(2, MAX_FEATURES)] = 512

    def __call__(self, obs: Array, space: Box) -> Array:
        x = clip(_subtract_lower_bound(self, obs, space) / space.extent, 0, 1)
        # Odd multiples prevent the grids from aligning along the diagonal.
        shifts = np.outer(2 * np.arange(space.size) + 1, np.arange(self.tilings)) % self.tilings
        cells = (x[:, None] * self.per_dimension + shifts / self.tilings).astype(jnp.uint32)
        tile_count = (self.per_dimension + 1) ** space.size

        def add_dimension(index: Array, cell: Array) -> tuple[Array, None]:
            if tile_count <= self.max_tiles:
                return index * (self.per_dimension + 1) + cell, None
            index = (index + cell + 1) * np.uint32(0x9E3779B1)
            return index ^ index >> 15, None

        # The hash stays a loop: unrolled, XLA would duplicate `index` in each dimension.
        first_index = jnp.zeros(self.tilings, jnp.uint32)
        index, _ = lax.scan(add_dimension, first_index, cells, unroll=tile_count <= self.max_tiles)
        tile_count = min(tile_count, self.max_tiles)
        one_hot = (index % tile_count)[:, None] == np.arange(tile_count, dtype=np.uint32)
        return jnp.where(one_hot, self.tilings**-0.5, jnp.zeros(())).ravel()


def _check_observation(obs: Array, space: Box) -> Array:
    chex.assert_rank([space.low, space.high], 1, custom_message="space must be one unbatched Box")
    if (obs := jnp.asarray(obs)).shape != (space.size,):
        raise ValueError(
            f"obs must be one observation of shape ({space.size},); got shape {obs.shape}"
        )
    return obs


def _subtract_lower_bound(features: Features, obs: Array, space: Box) -> Array:
    """Returns `obs - space.low`, after checking the shapes and that `space` is bounded."""
    obs = _check_observation(obs, space)
    if space.unbounded:
        raise ValueError(
            f"{type(features).__name__} features require finite observation bounds; got "
            f"space={space}; set bounds that cover the visited states, or use RandomFourier "
            "features"
        )
    return obs - space.low
