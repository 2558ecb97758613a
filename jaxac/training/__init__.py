"""The training loop: a run's state, its step function, the drivers, metrics and evaluation."""

from jaxac.training.api import evaluate, train
from jaxac.training.offline import train_offline
from jaxac.training.rollouts import rollout

__all__ = ["evaluate", "rollout", "train", "train_offline"]
