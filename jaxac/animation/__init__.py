"""Episodes as animations."""

from jaxac.animation.api import animate
from jaxac.animation.encoding import Animation

__all__ = ["Animation", "animate"]
