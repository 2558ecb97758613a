"""The behaviour-cloning term of TD3+BC (Fujimoto and Gu 2021), for any actor that maximises Q."""

from jax import Array, lax

from jaxac.core import Diagnostics
from jaxac.fitting import Batch


def add_cloning_term(
    loss: Array, weight: float | None, batch: Batch, mean_action: Array, q: Array
) -> tuple[Array, Diagnostics]:
    """Adds `weight` · mean|Q| · mean (μ(s) - a)² to an actor's loss. `batch.targets` is a.

    TD3+BC multiplies Q by α / mean|Q| instead, so `weight` is its 1/α.
    """
    if weight is None:
        return loss, {"actor_loss": loss}
    cloning_loss = batch.average_rows(((mean_action - batch.targets) ** 2).mean(-1))
    loss += weight * lax.stop_gradient(batch.average_rows(abs(q))) * cloning_loss
    return loss, {"actor_loss": loss, "cloning_loss": cloning_loss}
