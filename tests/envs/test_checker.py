from types import SimpleNamespace

import jax.numpy as jnp
import numpy as np
import pytest

import jaxac
from jaxac import Box, envs


class IntegratorEnv(jaxac.Env):
    max_steps: int = 20
    observation_space = Box(-1, 1)
    action_space = Box(-1, 1)

    def reset(self, key):
        return jnp.zeros(1), jnp.zeros(1)

    def step(self, key, x, action):
        x = jnp.clip(x + action, -1, 1)
        return x, x, -x[0], False


def make_env_with_reset(reset):
    return type("CustomEnv", (IntegratorEnv,), {"reset": lambda self, key: reset(jnp.zeros(1))})()


def make_env_with_step(step):
    return type("CustomEnv", (IntegratorEnv,), {"step": lambda self, key, x, a: step(x, a)})()


@pytest.mark.slow
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("env", [IntegratorEnv(), envs.PuddleWorld(), envs.MountainCar()])
def test_check_env_accepts_valid_env_without_warnings(env):
    assert jaxac.check_env(env) is None


@pytest.mark.parametrize(
    "env, message",
    [
        (IntegratorEnv, r"write IntegratorEnv\(\)"),
        (
            type("CustomEnv", (IntegratorEnv,), {"action_space": (-1, 1)})(),
            "action_space must be a jaxac.Box",
        ),
        (make_env_with_step(lambda x, a: (x, x, 0.0, False, False)), "not 5 values"),
        (make_env_with_step(lambda x, a: (x, x, False, -x[0])), "reward before terminated"),
        (make_env_with_reset(lambda x: (x, {"x": x})), "got an observation of type dict"),
        (make_env_with_reset(lambda x: (SimpleNamespace(x=x), x)), "leaf of type SimpleNamespace"),
        (
            make_env_with_step(lambda x, a: (x, x, x, False)),
            r"reward must be an array of shape \(\)",
        ),
        (make_env_with_step(lambda x, a: (x, x, 1.0 if x[0] > 0 else 0.0, False)), "use jnp.where"),
        (make_env_with_step(lambda x, a: (x, np.sin(x), 0.0, False)), "instead of numpy"),
        (make_env_with_step(lambda x, a: (x, x, jnp.log(x[0]), False)), "reward -inf at step 1"),
        (
            make_env_with_step(lambda x, a: (x, x, np.random.rand(), False)),
            "all randomness from the key",
        ),
    ],
)
def test_check_env_rejects_invalid_env(env, message):
    with pytest.raises((TypeError, ValueError), match=message):
        jaxac.check_env(env)


@pytest.mark.slow
@pytest.mark.parametrize(
    "step, message",
    [
        (lambda x, a: (x + 1, x + 1, a[0], False), r"reached 2, outside its bounds \[-1, 1\]"),
        (lambda x, a: (x, a, 1.0, True), "at its first step"),
        (lambda x, a: (x, x, 1.0, False), "the same for opposite actions"),
        (lambda x, a: (x, a, jnp.linalg.norm(0 * a), False), "non-finite gradient"),
    ],
)
def test_check_env_warns_about_probable_mistake(step, message):
    with pytest.warns(UserWarning, match=message):
        jaxac.check_env(make_env_with_step(step))
