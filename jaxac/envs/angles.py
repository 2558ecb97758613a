"""Angle arithmetic for the environments with joints."""

import jax.numpy as jnp
from jax import Array


def wrap_angle(angle: Array) -> Array:
    """Returns the equivalent angle in [-π, π]."""
    return angle - 2 * jnp.pi * jnp.round(angle / (2 * jnp.pi))
