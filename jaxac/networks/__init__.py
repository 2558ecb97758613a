"""Neural networks. A network describes a function; its parameters live apart from it."""

from jaxac.networks.base import ACTIVATIONS as ACTIVATIONS
from jaxac.networks.base import Activation as Activation
from jaxac.networks.base import Moments as Moments
from jaxac.networks.base import Network, Weights
from jaxac.networks.base import replace_trainable as replace_trainable
from jaxac.networks.batch_norm import BatchNormMLP
from jaxac.networks.custom import Custom
from jaxac.networks.ensemble import Ensemble
from jaxac.networks.mlp import MLP
from jaxac.networks.mlp import Normalization as Normalization

__all__ = ["MLP", "BatchNormMLP", "Custom", "Ensemble", "Network", "Weights"]
