"""Exploration around a mean action. Equation numbers are those of Zhang et al. (2016).

Drawing noise is separate from applying it. The only input from the critic is `slope`, the gradient
of the estimated advantage with respect to the action.
"""

import math
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import logit, ndtr, ndtri
from jax.scipy.stats import norm

from jaxac.backend.arithmetic import clip
from jaxac.core import Count, Fraction, Positive, Struct

__all__ = [
    "BestOfGaussians",
    "EpsilonGreedy",
    "EpsilonGreedyGaussian",
    "Gaussian",
    "Noise",
    "Policy",
    "SmoothEpsilonGreedyGaussian",
    "TruncatedGaussian",
]


class Noise(NamedTuple):
    """The random draws for one action."""

    normal: Array
    """ρ: a standard normal draw per action dimension."""
    uniform: Array
    """One draw from (0, 1)."""


class Policy(Struct):
    """A distribution over actions, given a mean and the critic's slope."""

    def noise(self, key: Array, size: int, shape: tuple[int, ...] = ()) -> Noise:
        """Draws the noise for an action with `size` dimensions; `shape` adds trailing axes."""
        # One draw supplies both fields, because splitting the key would double the cost.
        uniform = jax.random.uniform(key, (size + 1, *shape))
        uniform += jnp.finfo(uniform.dtype).eps / 2
        return Noise(math.sqrt(2) * jax.lax.erf_inv(2 * uniform[:size] - 1), uniform[size])

    def sample(self, noise: Noise, mean: Array, slope: Array) -> Array:
        """Returns an action."""
        raise NotImplementedError

    def log_prob(self, action: Array, mean: Array, slope: Array) -> Array:
        """Returns the log-density of an action."""
        raise NotImplementedError

    def score(self, action: Array, mean: Array) -> Array:
        """Returns the gradient of `log_prob` with respect to the mean."""
        return jax.grad(self.log_prob, 1)(action, mean, jnp.zeros_like(mean))


class Gaussian(Policy):
    """Independent normal noise in each dimension (Eqs. 19-21). It ignores the slope."""

    std: Positive = 1.0

    def sample(self, noise: Noise, mean: Array, slope: Array | None = None) -> Array:
        _assert_action_size(noise.normal, mean=mean)
        return mean + self.std * noise.normal  # Eq. 20

    def log_prob(self, action: Array, mean: Array, slope: Array | None = None) -> Array:
        _assert_action_size(action, mean=mean)
        return norm.logpdf(action, mean, self.std).sum()  # Eq. 19

    def score(self, action: Array, mean: Array) -> Array:
        _assert_action_size(action, mean=mean)
        return (action - mean) * (1 / self.std**2)  # Eq. 21


class EpsilonGreedy(Struct):
    """Selects the best candidate, or with probability ε a uniformly random one (Eq. 22).

    >>> EpsilonGreedy(epsilon=0.5).probabilities(jnp.array([1, 3, 2, 0])).tolist()
    [0.125, 0.625, 0.125, 0.125]
    """

    epsilon: Fraction = 0.01

    def probabilities(self, values: Array) -> Array:
        """Returns each candidate's probability. Tied maxima of `values` have equal probability."""
        values = jnp.asarray(values)
        is_best = (values == values.max(-1, keepdims=True)).astype(float)
        return (1 - self.epsilon) * is_best / is_best.sum(-1, keepdims=True) + self.epsilon / len(
            is_best.T
        )

    def choose(self, key: Array, values: Array) -> Array:
        """Returns the index of a candidate."""
        return jax.random.categorical(key, jnp.log(self.probabilities(values)))


class EpsilonGreedyGaussian(Policy):
    """Gaussian noise whose signs follow the critic, except with probability ε (Algorithm 1).

    The paper searches the 2ⁿ sign patterns of Eq. 23. The compatible advantage is linear in the
    action, so the best pattern is the slope's, and a random pattern is the draw itself. Where the
    slope is zero, the draw keeps its own sign.

    >>> noise = Noise(normal=jnp.array([0.5, 0.25]), uniform=jnp.array(0.7))
    >>> EpsilonGreedyGaussian().sample(noise, jnp.zeros(2), slope=jnp.array([-3, 2])).tolist()
    [-0.5, 0.25]
    """

    epsilon: Fraction = 0.01
    std: Positive = 1.0

    def sample(self, noise: Noise, mean: Array, slope: Array) -> Array:
        _assert_action_size(noise.normal, mean=mean, slope=slope)
        perturbation = self.std * noise.normal
        direction = jnp.where(noise.uniform >= self.epsilon, jnp.sign(perturbation), 0)
        return jnp.where(direction * slope < 0, mean - perturbation, mean + perturbation)

    def log_prob(self, action: Array, mean: Array, slope: Array) -> Array:
        _assert_slope_size(action, mean, slope)
        # Eq. 24: the Gaussian's density times 2ᵐ(1 - ε) + ε on the greedy side, and times ε
        # elsewhere, where m dimensions have a slope. 2ᵐ is factored out, as it may overflow.
        greedy = jnp.all(jnp.sign(action - mean) * slope >= 0) & (self.epsilon < 1)
        m = jnp.where(greedy, jnp.count_nonzero(slope), 0).astype(float)
        factor = jnp.where(greedy, 1 - self.epsilon, 0) + self.epsilon * jnp.exp2(-m)
        return (
            norm.logpdf(action, mean, self.std).sum() + m * math.log(2) + _compute_safe_log(factor)
        )

    # The Gaussian's score applies, except where the density is discontinuous.
    score = Gaussian.score


class SmoothEpsilonGreedyGaussian(EpsilonGreedyGaussian):
    """A differentiable relaxation of the two discrete choices in `EpsilonGreedyGaussian`.

    For the same noise, its action converges to the exact policy's as `temperature` tends to 0.
    `log_prob` and `score` are those of that limit.
    """

    temperature: Positive = 0.1

    def sample(self, noise: Noise, mean: Array, slope: Array) -> Array:
        _assert_action_size(noise.normal, mean=mean, slope=slope)
        perturbation, margin = self.std * noise.normal, jnp.finfo(noise.uniform.dtype).eps / 2
        threshold = logit(clip(self.epsilon, margin / 2, 1 - margin))
        greedy = jax.nn.sigmoid((logit(noise.uniform) - threshold) / self.temperature)
        # One-sided, so that a draw is not scaled where the slope is 0, as it is initially.
        flip_weight = jnp.tanh(jax.nn.relu(-perturbation * slope) / self.temperature) ** 2
        return mean + perturbation * (1 - 2 * greedy * flip_weight)


class Draws(NamedTuple):
    """`Noise` for `BestOfGaussians`. `rivals` has one row per candidate other than `normal`."""

    normal: Array
    uniform: Array
    rivals: Array


class BestOfGaussians(Policy):
    """The Gaussian draw with the largest projection on `slope`, or with probability ε the first."""

    candidates: Count = 8
    epsilon: Fraction = 0.01
    std: Positive = 1.0

    def noise(self, key: Array, size: int, shape: tuple[int, ...] = ()) -> Any:
        normal, uniform = super().noise(key, self.candidates * size, shape)
        return Draws(normal[:size], uniform, normal[size:].reshape(-1, size, *shape))

    def sample(self, noise: Any, mean: Array, slope: Array) -> Array:
        _assert_action_size(noise.normal, mean=mean, slope=slope)
        draws = jnp.vstack([noise.normal, noise.rivals])
        best_index = jnp.argmax((draws * (self.std * slope)).sum(1))
        return mean + self.std * draws[jnp.where(noise.uniform >= self.epsilon, best_index, 0)]

    def log_prob(self, action: Array, mean: Array, slope: Array) -> Array:
        _assert_slope_size(action, mean, slope)
        # The Gaussian density, times k and the probability that the other k - 1 draws are lower.
        k, is_zero_slope = self.candidates, ~jnp.any(slope != 0)
        projection_std = jnp.linalg.norm(jnp.where(is_zero_slope, 1, self.std * slope))
        selection_factor = jnp.where(
            is_zero_slope, 1, k * ndtr(((action - mean) * slope).sum() / projection_std) ** (k - 1)
        )
        factor = self.epsilon + (1 - self.epsilon) * selection_factor
        return norm.logpdf(action, mean, self.std).sum() + _compute_safe_log(factor)

    # As in the paper, the score excludes the selection among the candidates.
    score = Gaussian.score


class TruncatedGaussian(Policy):
    """Normal noise, conditioned on the action being in [-1, 1] (Zimmer et al. 2016).

    As in the authors' implementation, the mean is clipped to three standard deviations outside the
    bounds, so that the mass inside them does not underflow. It ignores the slope.
    """

    std: Positive = 0.5

    def sample(self, noise: Noise, mean: Array, slope: Array | None = None) -> Array:
        _assert_action_size(noise.normal, mean=mean)
        mean, mass_below, mass_inside = self._compute_masses(mean)
        margin = jnp.finfo(mass_inside.dtype).eps
        quantile = clip(mass_below + mass_inside * ndtr(noise.normal), margin, 1 - margin)
        return clip(mean + self.std * ndtri(quantile), -1, 1)

    def log_prob(self, action: Array, mean: Array, slope: Array | None = None) -> Array:
        _assert_action_size(action, mean=mean)
        mean, _, mass_inside = self._compute_masses(mean)
        density = norm.logpdf(action, mean, self.std) - jnp.log(mass_inside)
        return jnp.where(abs(action) > 1, -jnp.inf, density).sum()

    def _compute_masses(self, mean: Array) -> tuple[Array, Array, Array]:
        """Returns the clipped mean, and its Gaussian's mass below and inside the bounds."""
        mean = clip(mean, -1 - 3 * self.std, 1 + 3 * self.std)
        mass_below = ndtr((-1 - mean) / self.std)
        return mean, mass_below, ndtr((1 - mean) / self.std) - mass_below


def _assert_action_size(reference: Any, **arrays: Any) -> None:
    """Asserts that each array's last axis has the length of `reference`, if that is a vector.

    Otherwise a column would broadcast to a matrix, or one draw to every action dimension.
    Single values and leading batch axes broadcast correctly, so they are accepted.
    """
    if np.ndim(reference) != 1:
        return
    for name, array in arrays.items():
        if np.size(array) > 1:
            chex.assert_shape(
                array if isinstance(array, Array) else np.asarray(array),
                (..., len(reference)),
                custom_message=f"{name} must have one entry per action dimension",
            )


def _assert_slope_size(action: Any, mean: Any, slope: Any) -> None:
    """Asserts the shapes for a density that reduces over `slope`, which must not broadcast."""
    _assert_action_size(action, mean=mean, slope=slope)
    if np.ndim(slope) > 0:
        chex.assert_size(
            slope if isinstance(slope, Array) else np.asarray(slope),
            max(np.size(action), np.size(mean)),
            custom_message="slope must have one entry per action dimension",
        )


def _compute_safe_log(x: Array) -> Array:
    """Returns log(x), with a gradient of 0 instead of NaN at x = 0."""
    return jnp.where(x > 0, jnp.log(jnp.where(x > 0, x, 1)), -jnp.inf)
