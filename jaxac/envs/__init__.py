"""Tasks with continuous actions."""

from jaxac.envs.acrobot import Acrobot
from jaxac.envs.adapters import make
from jaxac.envs.cart_pole import CartPole
from jaxac.envs.linear_quadratic import LinearQuadratic
from jaxac.envs.mountain_car import MountainCar
from jaxac.envs.pendulum import Pendulum
from jaxac.envs.puddle_world import PuddleWorld

__all__ = [
    "Acrobot",
    "CartPole",
    "LinearQuadratic",
    "MountainCar",
    "Pendulum",
    "PuddleWorld",
    "make",
]
