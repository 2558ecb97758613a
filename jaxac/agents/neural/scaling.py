"""Running statistics that make learning independent of the units of observations and rewards."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxac.backend.arithmetic import add_compensated, clip
from jaxac.networks import MLP, BatchNormMLP, Ensemble, Moments, Network, Weights

MAX_DEVIATION = 10.0
"""The bound on an observation in standard deviations, and on a reward in reward magnitudes."""


class RunningMoments(NamedTuple):
    """The mean and the variance of each dimension of a sequence of vectors.

    After about 10⁵ samples, an increment is near float32's resolution. Each moment therefore keeps
    its rounding error, as in Kahan summation.
    """

    mean: Array
    variance: Array
    mean_error: Array
    variance_error: Array

    @classmethod
    def make_empty(cls, shape: int | tuple[()]) -> "RunningMoments":
        return cls(*(jnp.zeros(shape) for _ in cls._fields))

    def add_sample(self, x: Array, count: Array) -> "RunningMoments":
        """Welford's update. `count` includes `x`."""
        deviation, rate = x - self.mean + self.mean_error, 1 / count
        mean, mean_error = add_compensated(self.mean, self.mean_error, rate * deviation)
        variance, variance_error = add_compensated(
            self.variance, self.variance_error, rate * ((1 - rate) * deviation**2 - self.variance)
        )
        return RunningMoments(mean, variance, mean_error, variance_error)


class RewardStatistics(NamedTuple):
    """The size of the rewards so far. They are not centred, since an offset changes the task."""

    mean_square: Array
    mean_square_error: Array
    max_square: Array
    critic_magnitude: Array
    """`compute_magnitude()`, as it was when the critic was last updated."""

    @classmethod
    def make_empty(cls) -> "RewardStatistics":
        return cls(*(jnp.zeros(()) for _ in cls._fields))

    def add_sample(self, reward: Array, count: Array) -> "RewardStatistics":
        """`count` includes `reward`."""
        increment = (reward**2 - self.mean_square) / count
        mean_square, error = add_compensated(self.mean_square, self.mean_square_error, increment)
        max_square = jnp.maximum(self.max_square, reward**2)
        return RewardStatistics(mean_square, error, max_square, self.critic_magnitude)

    def compute_magnitude(self) -> Array:
        """Returns the root mean square, with a floor that bounds the effect of a rare reward."""
        return _apply_if_positive(
            jnp.sqrt, jnp.maximum(self.mean_square, self.max_square / MAX_DEVIATION**2)
        )


class DiscountedSum(NamedTuple):
    """G = γG + r over the t steps of an episode so far."""

    value: Array
    discount_power: Array
    """γᵗ."""

    @classmethod
    def make_empty(cls) -> "DiscountedSum":
        return cls(jnp.zeros(()), jnp.ones(()))

    def add_reward(self, reward: Array, discount: Array | float) -> "DiscountedSum":
        return DiscountedSum(discount * self.value + reward, discount * self.discount_power)

    def extrapolate(self) -> Array:
        """Returns the limit of G if the episode's rewards repeated forever, or with γ = 1, G."""
        return self.value * divide_or_one(1.0, 1 - self.discount_power)


class ReturnStatistics(NamedTuple):
    """The spread of the `DiscountedSum` over all steps so far."""

    moments: RunningMoments
    max_absolute: Array
    critic_magnitude: Array
    """`compute_magnitude`, as it was when the critic was last updated."""

    @classmethod
    def make_empty(cls) -> "ReturnStatistics":
        return cls(RunningMoments.make_empty(()), jnp.zeros(()), jnp.zeros(()))

    def add_sample(
        self, total: DiscountedSum, count: Array, truncated: Array
    ) -> "ReturnStatistics":
        """`count` includes `total`. A value continues past a time limit, so the maximum does."""
        magnitude = abs(jnp.where(truncated, total.extrapolate(), total.value))
        return self._replace(
            moments=self.moments.add_sample(total.value, count),
            max_absolute=jnp.maximum(self.max_absolute, magnitude),
        )

    def compute_magnitude(self, bound: float | None) -> Array:
        """Returns the standard deviation, or more if some |G| exceeds `bound` times that.

        Without a `bound`, a G that has never varied is its own unit.
        """
        std = _apply_if_positive(jnp.sqrt, self.moments.variance)
        if bound is None:
            return jnp.where(std > 0, std, self.max_absolute)
        return jnp.maximum(std, self.max_absolute / bound)


def standardize(moments: Moments | RunningMoments, x: Array) -> Array:
    """Returns the clipped z-score, or 0 in a dimension that has varied only by rounding."""
    resolution = jnp.finfo(moments.mean.dtype).eps * moments.mean
    variance = jnp.where(moments.variance <= resolution**2, 0, moments.variance)
    z_score = (x - moments.mean) * _apply_if_positive(lax.rsqrt, variance)
    return clip(z_score, -MAX_DEVIATION, MAX_DEVIATION)


def divide_or_one(numerator: Array | float, magnitude: Array) -> Array:
    """Returns the quotient, or 1 if `magnitude` is 0, as it is until a reward is nonzero."""
    return jnp.where(magnitude > 0, numerator / jnp.where(magnitude > 0, magnitude, 1), 1)


def scale_outputs(network: Network, weights: Weights, factor: Array) -> Weights:
    """Multiplies the outputs by `factor`, if the network is built in and has no `unit_weights`."""
    if type(network) is Ensemble:
        members = [scale_outputs(network.member, w, factor) for w in map(Weights, *weights)]
        return weights._replace(params=tuple(member.params for member in members))
    if type(network) is BatchNormMLP and not network.unit_weights:
        (*matrices, last), _, offsets = weights.params
        offsets = offsets.at[-last.shape[1] :].multiply(factor)
        params = weights.params._replace(matrices=[*matrices, factor * last], offsets=offsets)
        return weights._replace(params=params)
    if type(network) is MLP and not network.unit_weights:
        *layers, (matrix, bias) = weights.params
        return weights._replace(params=[*layers, (factor * matrix, factor * bias)])
    return weights


def _apply_if_positive(function: Callable[[Array], Array], x: Array) -> Array:
    """Returns `function(x)` where x > 0, and otherwise 0 with a finite gradient."""
    return jnp.where(x > 0, function(jnp.where(x > 0, x, 1)), 0)
