"""Playground's tasks, among others, return weakly typed leaves in their states."""

import jax.numpy as jnp
import pytest

import jaxac
from tests.envs.adapters.helpers import LinearAgent
from tests.probes import Constant


class WeakStateEnv(Constant):
    def reset(self, key):
        return jnp.zeros(()), jnp.array([0.5])

    def step(self, key, state, action):
        return jnp.where(action[0] > 0, 1.0, 0.0), jnp.array([0.5]), 1.0, False


@pytest.mark.slow
def test_later_chunks_of_a_sweep_compile_nothing(compilations):
    jaxac.sweep(LinearAgent(), WeakStateEnv(), seeds=1, steps=5, progress=False)
    compilations.clear()
    jaxac.sweep(LinearAgent(), WeakStateEnv(), seeds=1, steps=300, progress=False)
    assert compilations == []
