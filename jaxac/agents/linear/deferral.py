"""Lets the training loop hold a least-squares critic's P as a `DeferredMatrix`."""

from typing import Any

from jax import Array

from jaxac.backend.low_rank import MIN_SIZE, DeferredMatrix
from jaxac.core import Agent, Diagnostics


class DeferringAgent(Agent):
    """The flush is a fit, so every driver runs it between steps. Users see only the array P."""

    def defer_updates(self, state: Any) -> Any:
        is_built_in = type(self).__module__.startswith("jaxac.")  # A subclass may read P.
        if not is_built_in or len(state.memory) < MIN_SIZE:
            return state
        return state._replace(memory=DeferredMatrix.from_array(state.memory))

    def fit_due(self, state: Any) -> Array | None:
        return state.memory.is_full if _is_deferred(state) else super().fit_due(state)

    def fit_with_diagnostics(self, key: Array, state: Any) -> tuple[Any, Diagnostics]:
        if not _is_deferred(state):
            return super().fit_with_diagnostics(key, state)
        return state._replace(memory=state.memory.flush_if_full()), {}


def _is_deferred(state: Any) -> bool:
    return isinstance(getattr(state, "memory", None), DeferredMatrix)
