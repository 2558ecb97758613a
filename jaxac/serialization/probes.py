"""An agent's outputs on fixed inputs, which identify code that a file cannot hold.

Unlike a hash of the traced computation, they stay comparable across JAX versions and devices.
"""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxac.core import Agent, Box, Struct
from jaxac.core.struct import iterate_fields
from jaxac.serialization.settings import needs_template
from jaxac.serialization.states import Arrays

PROBE_PREFIX = "state_probe."
OBSERVATION_COUNT = 16
SCHEDULE_STEPS = np.int32([0, *10 ** np.arange(9), *3 * 10 ** np.arange(9)])
GRADIENTS = np.float32([[1, -0.01, 30], [-2, 0.02, 10], [0.5, 0.01, -200], [1, 0, 3]])
TOLERANCE = 1e-3
"""The largest accepted difference, relative to a probe's largest output."""


class Prober:
    """Compiles each probe once. It serves one call, since a constant may change between two."""

    def __init__(self) -> None:
        self._call_method, self._call_schedule, self._call_optimizer = (
            jax.jit(functools.partial(function), static_argnums=0)
            for function in (_call_method, _call_schedule, _call_optimizer)
        )

    def compute_outputs(self, agent: Agent, state: Any, space: Box) -> dict[str, Array]:
        """Returns the arrays to save. An agent of built-in parts alone needs none."""
        outputs, probes = {}, self._list_probes(agent, state, space)
        for name, probe in probes.items() if needs_template(agent) else ():
            with contextlib.suppress(Exception):  # An undefined method must not prevent saving.
                outputs[PROBE_PREFIX + name] = probe()
        return outputs

    def check_outputs(self, arrays: Arrays, agent: Agent, state: Any, space: Box) -> None:
        """Raises if an output differs from the saved one. Older files have none."""
        for name, probe in self._list_probes(agent, state, space).items():
            saved = np.ravel(arrays.get(PROBE_PREFIX + name, []))
            if np.isfinite(saved).any():
                _compare_outputs(name, np.ravel(probe()), saved)

    def _list_probes(self, agent: Agent, state: Any, space: Box) -> dict[str, Callable[[], Array]]:
        observations = _make_observations(space)
        probes: dict[str, Callable[[], Array]] = {
            name: functools.partial(self._call_method, name, agent, state, observations)
            for name in ("mean_action", "value")
        }
        for path, _, value in iterate_fields(agent):
            if callable(value) and not isinstance(value, Struct):
                if path.endswith("optimizer"):
                    probes[path] = functools.partial(self._call_optimizer, value)
                elif path.endswith(("schedule", "_lr")):
                    probes[path] = functools.partial(self._call_schedule, value)
        return probes


def _compare_outputs(name: str, actual: np.ndarray, saved: np.ndarray) -> None:
    is_finite = np.isfinite(saved)  # A sweep pads with NaN.
    actual, saved = np.resize(actual, saved.shape)[is_finite], saved[is_finite]
    index = (errors := abs(actual - saved)).argmax()
    if not errors[index] <= TOLERANCE * abs(saved).max():
        raise ValueError(
            f"like= computes another {name} than the saved agent: for the same input it gives "
            f"{actual[index]:.6g}, not {saved[index]:.6g}; pass an agent with the saved one's "
            "code, or check_outputs=False if the difference is intended"
        )


def _make_observations(space: Box) -> np.ndarray:
    """Returns points within `space`, or within [-2, 2] in a dimension that is unbounded."""
    is_bounded = np.maximum(abs(space.low), abs(space.high)) < 1e30
    low, high = np.where(is_bounded, space.low, -2), np.where(is_bounded, space.high, 2)
    rng = np.random.RandomState(0)  # Its stream is the same in every NumPy version.
    return low + (high - low) * rng.rand(OBSERVATION_COUNT, space.size)


def _call_method(name: str, agent: Agent, state: Any, observations: Array) -> Array:
    with jax.default_matmul_precision("highest"):
        return lax.map(functools.partial(getattr(agent, name), state), observations).astype(float)


def _call_schedule(schedule: Callable[[Array], Any]) -> Array:
    return lax.map(lambda step: jnp.asarray(schedule(step), float), SCHEDULE_STEPS)


def _call_optimizer(make_optimizer: Callable[[float], Any]) -> Array:
    optimizer, params = make_optimizer(0.01), jnp.ones(GRADIENTS.shape[1])

    def update_state(state: Any, gradient: Array) -> tuple[Any, Array]:
        return optimizer.update(gradient, state, params)[::-1]

    return lax.scan(update_state, optimizer.init(params), jnp.asarray(GRADIENTS, float))[1]
