"""The two further directions of Zimmer et al., as changes to DENFAC."""

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from jaxac import agents
from jaxac.agents.neural.denfac import DENFACState
from jaxac.backend import batching
from jaxac.core import Diagnostics, Positive, Transition

SAMPLE_SIZE = 64


class SteadyDENFAC(agents.DENFAC):
    """For one run at a time, as on a CPU: its buffer writes to rows other than the spare."""

    max_move: Positive | None = None
    """The maximum change of the mean action in one fit, as an RMS over stored observations."""
    evict_crowded: bool = False
    """Whether a full buffer evicts a record from a dense region, instead of its oldest."""

    def fit_with_diagnostics(
        self, key: Array, state: DENFACState
    ) -> tuple[DENFACState, Diagnostics]:
        fitted, diagnostics = super().fit_with_diagnostics(key, state)
        if self.max_move is None:
            return fitted, diagnostics
        obs = state.buffer.sample(jax.random.fold_in(key, self.iterations), 256).obs
        change = self.mean_action(fitted, obs) - self.mean_action(state, obs)
        step_size = jnp.minimum(1, self.max_move / jnp.sqrt(jnp.mean(change**2)))
        weights = optax.incremental_update(fitted.actor.weights, state.actor.weights, step_size)
        return fitted._replace(actor=fitted.actor._replace(weights=weights)), diagnostics

    def learn(
        self, key: Array, state: DENFACState, step: Transition
    ) -> tuple[DENFACState, Diagnostics]:
        if self.evict_crowded:
            is_full = state.buffer.size == state.buffer.capacity
            state = lax.cond(
                is_full, lambda: self.relocate_oldest_record(key, state), lambda: state
            )
        return super().learn(key, state, step)

    def relocate_oldest_record(self, key: Array, state: DENFACState) -> DENFACState:
        """Copies the oldest record, before its eviction, over one of a sample's closest pair."""
        buffer, (rows,) = state.buffer, state.buffer.rows
        stride, oldest = buffer.capacity // SAMPLE_SIZE, (buffer.cursor + 1) % len(rows)
        indices = oldest + jax.random.randint(key, (), 0, stride) + stride * jnp.arange(SAMPLE_SIZE)
        indices %= len(rows)
        moments = self.update_scaler(state).scaler  # Unlike `make_inputs`, it clips no outlier.
        x = moments.standardize(rows[indices, : len(moments.mean)])
        distances = ((x[:, None] - x) ** 2).sum(-1) + jnp.diag(jnp.full(SAMPLE_SIZE, jnp.inf))
        rows = rows.at[indices[distances.min(1).argmin()]].set(rows[oldest])
        return state._replace(buffer=buffer._replace(rows=batching.Scratch(rows)))
