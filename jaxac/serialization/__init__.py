"""Agents and their states as files."""

from jaxac.serialization.trained import Trained

__all__ = ["Trained"]
