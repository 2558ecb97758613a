"""The types that everything else is built from."""

from jaxac.core.agent import Agent, Diagnostics
from jaxac.core.box import Box
from jaxac.core.env import Env
from jaxac.core.fields import Count, Finite, Fraction, NonNegative, Positive, Range
from jaxac.core.struct import Struct
from jaxac.core.transition import Transition

__all__ = [
    "Agent",
    "Box",
    "Count",
    "Diagnostics",
    "Env",
    "Finite",
    "Fraction",
    "NonNegative",
    "Positive",
    "Range",
    "Struct",
    "Transition",
]
