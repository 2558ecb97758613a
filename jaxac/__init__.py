"""Continuous-action actor-critic learning in pure JAX."""

import lazy_loader

from jaxac.backend.cpu import thread_pool

thread_pool.require_two_threads()

# Each name is imported on first use, so that `jaxac --help` needs no JAX and `train` no xarray.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
