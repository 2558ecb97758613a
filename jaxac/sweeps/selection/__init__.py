"""Multi-stage hyperparameter selection, with a final score on held-out seeds."""

from jaxac.sweeps.selection.api import Selection, select

__all__ = ["Selection", "select"]
