"""Tests of `envs.make`: names, options, and the identity of its environments."""

import functools
import pickle
import subprocess
import sys

import gymnasium
import numpy as np
import pytest
from gymnasium.envs.classic_control import PendulumEnv

from jaxac import envs
from tests.envs.adapters.helpers import KEY, assert_cli_rejects
from tests.envs.adapters.simulators import BasicEnv


@pytest.mark.parametrize(
    "name, message",
    [
        ("gymnasum:Pendulum-v1", "did you mean 'gymnasium'"),
        ("HalfCheetah-v5", "write gymnasium:HalfCheetah-v5"),
    ],
)
def test_cli_rejects_unknown_or_missing_library(name, message):
    assert_cli_rejects(name, message)


def test_missing_module_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "gymnax", None)
    monkeypatch.delitem(sys.modules, "jaxac.envs.adapters.from_gymnax", raising=False)
    assert_cli_rejects("gymnax:Pendulum-v1", "pip install '.[gymnax]'")


def get_first_reward(env):
    return float(env.step(KEY, env.reset(KEY)[0], np.zeros(1))[2])


def test_options_are_identified_by_content_at_the_call():
    rewards = np.zeros(2000)
    first, equal = (envs.make(BasicEnv, reward=rewards) for _ in range(2))
    rewards[1000] = 3  # The array's `repr` omits this element.
    second = envs.make(BasicEnv, reward=rewards)
    assert first == equal != second and type(first).__name__ == type(second).__name__
    assert (get_first_reward(first), get_first_reward(second)) == (0, 3)


def test_lambdas_from_a_loop_keep_their_own_values():
    first, _ = [envs.make(lambda: BasicEnv(reward)) for reward in (2, 5)]  # noqa: B023
    assert first.get_host_source()[0]["entry_point"]().reward == 2


@pytest.mark.filterwarnings("ignore:.*Overriding environment")
def test_host_source_follows_the_registry_at_the_call():
    gymnasium.register("Again-v0", BasicEnv, kwargs={"reward": 2}, max_episode_steps=3)
    first = envs.make("gymnasium:Again-v0")
    wrapped = envs.make(lambda: gymnasium.wrappers.ClipAction(gymnasium.make("Again-v0")))
    assert wrapped.get_host_source()[1:] == first.get_host_source()
    gymnasium.register("Again-v0", "gymnasium.envs.classic_control:PendulumEnv")
    second = envs.make("gymnasium:Again-v0", g=3, max_steps=5)
    assert [list(env.get_host_source()[0].values()) for env in (first, second)] == [
        [BasicEnv, {"reward": 2}, 3, []],
        [PendulumEnv, {"g": 3}, 5, []],
    ]


@pytest.mark.parametrize(
    "name, options, expected",
    [
        ("gymnasium:Pendulum-v1", {"max_steps": 5, "g": 3}, "gymnasium:Pendulum-v1[g=3]"),
        (BasicEnv, {"reward": object()}, "gymnasium:BasicEnv[reward=<object object>]"),
        (functools.partial(BasicEnv, 2), {}, "gymnasium:BasicEnv"),
        (lambda: BasicEnv(), {}, "gymnasium:<lambda>"),
    ],
)
def test_class_name_is_stable(name, options, expected):
    assert type(envs.make(name, **options)).__name__ == expected


def test_unpickled_env_shares_its_class():
    env = envs.make("gymnasium:Pendulum-v1", g=3).replace(max_steps=5)
    assert pickle.loads(pickle.dumps(env)) == env


@pytest.mark.slow
def test_factory_env_unpickles_in_a_new_process():
    env = envs.make(lambda g: gymnasium.make("Pendulum-v1", g=g), g=3, max_steps=5)
    script = (
        "import pickle, sys, jax; env = pickle.load(sys.stdin.buffer); key = jax.random.key(0);"
        "print(env.max_steps, env.step(key, env.reset(key)[0], [0])[1].tolist())"
    )
    command = [sys.executable, "-c", script]
    output = subprocess.check_output(command, input=pickle.dumps(env), timeout=120).decode()
    assert output.strip() == f"5 {env.step(KEY, env.reset(KEY)[0], [0])[1].tolist()}"
