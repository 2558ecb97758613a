"""Random settings, for `jaxac.select`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

Setting = dict[str, Any]


def sample_settings(count: int, axes: Mapping[str, Any]) -> list[Setting]:
    """Samples settings. An axis is a list of choices, or a tuple of log-uniform bounds."""
    rng = np.random.default_rng(0)
    return [{name: _sample_axis(rng, axis) for name, axis in axes.items()} for _ in range(count)]


def perturb_settings(
    parents: Sequence[Setting], count: int, axes: Mapping[str, Any]
) -> list[Setting]:
    """Returns `parents`, then random perturbations of them, which may exceed an axis's bounds."""
    rng = np.random.default_rng(1)

    def perturb_value(value: Any, axis: Any) -> Any:
        if isinstance(axis, tuple):
            return _sample_axis(
                rng, (value / 2, value * 2) if rng.random() < 0.7 else (value, value)
            )
        return _sample_axis(rng, axis) if rng.random() < 0.25 else value

    repeated_parents = (parents[i % len(parents)] for i in range(count - len(parents)))
    return [
        *parents,
        *({k: perturb_value(x, axes[k]) for k, x in parent.items()} for parent in repeated_parents),
    ]


def _sample_axis(rng: np.random.Generator, axis: Any) -> Any:
    if isinstance(axis, tuple):
        return float(f"{np.exp(rng.uniform(*np.log(axis))):.2g}")
    return axis[rng.integers(len(axis))]
