import copy
import dataclasses
import pickle
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxac import Box, agents, envs, features, policies
from jaxac.core import Struct


@pytest.mark.parametrize(
    "constructor, options, error, message",
    [
        (agents.SEGAC, {"discount": 1.5}, ValueError, r"discount must be a number in \[0, 1\]"),
        (agents.SEGAC, {"actor_lr": -1}, ValueError, r"actor_lr must be a number in \[0, inf\)"),
        (agents.SEGAC, {"actor_lr": float("nan")}, ValueError, "actor_lr"),
        (agents.SEGAC, {"actor_lr": jnp.array([0.1, -1])}, ValueError, "actor_lr"),
        (agents.SEGAC, {"actor_lr": "0.1"}, TypeError, "actor_lr must be a number"),
        (agents.SEGAC, {"actor_lr": None}, TypeError, "actor_lr must be a number"),
        (agents.SEGAC, {"actr_lr": 1}, TypeError, "did you mean 'actor_lr'"),
        (agents.SEGAC, {"epsilon": 1}, TypeError, r"policy=EpsilonGreedyGaussian\(epsilon="),
        (agents.SEGAC, {"gradient": "natrual"}, ValueError, "'regular' or 'natural'"),
        (agents.SEGAC, {"policy": policies.Gaussian}, TypeError, r"did you mean Gaussian\(\)"),
        (agents.RLSEGAC, {"critic_lr": 0.1}, TypeError, "RLSEGAC has no option 'critic_lr'"),
        (agents.STAC().replace, {"forgetting": 2}, ValueError, "STAC's forgetting"),
        (agents.STAC().replace, {"std": 0}, ValueError, "Gaussian's std"),
        (agents.STAC().replace, {"sdt": 1}, TypeError, "did you mean 'std'"),
        (agents.STAC().replace, {"epsilon": 1}, TypeError, "STAC has no option 'epsilon'"),
        (policies.Gaussian, {"std": 0}, ValueError, r"in \(0, inf\)"),
        (features.RBF, {"per_dimension": 2.5}, TypeError, "whole number"),
        (envs.PuddleWorld, {"max_steps": 0}, ValueError, "max_steps"),
        (Box, {"low": 1, "high": [2, 0]}, ValueError, "low <= high"),
    ],
)
def test_invalid_value_error_names_the_field(constructor, options, error, message):
    with pytest.raises(error, match=message):
        constructor(**options)


@pytest.mark.parametrize("value", [1, 1.0, np.float32(1), np.int64(1), jnp.ones(())])
def test_numeric_types_are_normalized(value):
    agent, env = agents.SEGAC(actor_lr=value), envs.PuddleWorld(max_steps=value)
    assert (type(agent.actor_lr), type(env.max_steps)) == (float, int)
    assert (agent, env) == (agents.SEGAC(actor_lr=1.0), envs.PuddleWorld(max_steps=1))


def test_numbers_are_leaves_and_tracers_are_unchecked():
    assert jax.tree.leaves(features.RBF(per_dimension=4, width=2)) == [2]
    batch = jax.vmap(lambda x: agents.SEGAC(discount=x))(jnp.array([0.5, 7]))
    assert batch.discount.tolist() == [0.5, 7]
    assert jax.tree.map(lambda _: "anything", batch).policy.std == "anything"
    with pytest.raises(TypeError, match="cannot be traced"):
        jax.jit(lambda n: features.RBF(per_dimension=n))(3)


def test_structs_are_frozen_values():
    agent = agents.RLSTAC(p0=3)
    assert pickle.loads(pickle.dumps(agent)) == copy.deepcopy(agent) == agent != agents.RLSTAC()
    with pytest.raises(dataclasses.FrozenInstanceError):
        agent.p0 = 1


def test_replace_reaches_fields_of_components():
    expected = agents.SEGAC(policy=policies.Gaussian(std=3), features=features.RBF(width=2))
    changes = {"std": 3, "policy": policies.Gaussian(), "features.width": 2}
    assert agents.SEGAC().replace(**changes) == expected

    class Pair(Struct):
        left: policies.Policy = policies.Gaussian()
        right: policies.Policy = policies.Gaussian()

    assert Pair().replace(**{"right.std": 3}) == Pair(right=policies.Gaussian(std=3))
    with pytest.raises(TypeError, match=r"ambiguous; write left\.std or right\.std"):
        Pair().replace(std=3)


def test_subclass_overrides_default_without_annotation():
    class ShortEpisodeEnv(envs.PuddleWorld):
        max_steps = 7

    assert ShortEpisodeEnv().max_steps == 7


@pytest.mark.slow
def test_import_is_lazy_and_changes_no_jax_config():
    program = """
import sys, jaxac.cli
assert "jax" not in sys.modules
import jax
before = dict(jax.config.values)
from jaxac import agents, envs, train
assert not {"xarray", "matplotlib"} & set(sys.modules)
from jaxac import analysis, sweep
assert "matplotlib" not in sys.modules
assert before.items() <= jax.config.values.items()
"""
    subprocess.run([sys.executable, "-c", program], check=True)
