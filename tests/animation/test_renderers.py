"""`animate` with Gymnasium's and MuJoCo's renderers, against calling them directly."""

import itertools
import os
import sys
from typing import ClassVar

import chex
import jax
import numpy as np
import pytest

import jaxac
from jaxac import envs
from jaxac.animation import opengl

gymnasium = pytest.importorskip("gymnasium")

KEY = jax.random.key(3)


class ShadeEnv(gymnasium.Env):
    """Its frame has one colour, which is its observation."""

    metadata: ClassVar = {"render_modes": ["rgb_array"], "render_fps": 10}
    observation_space = gymnasium.spaces.Box(0, 255, (1,))
    action_space = gymnasium.spaces.Box(0, 20, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.shade = np.float32([self.np_random.integers(100)])
        return self.shade, {}

    def step(self, action):
        self.shade = self.shade + action.round()
        return self.shade, 1.0, False, False, {}

    def render(self):
        assert self.render_mode == "rgb_array"
        return np.full((5, 10, 3), self.shade[0], np.uint8)


class UnseededEnv(ShadeEnv):
    seeds = itertools.count()

    def reset(self, *, seed=None, options=None):
        return super().reset(seed=next(self.seeds))


class UnrenderedEnv(ShadeEnv):
    metadata: ClassVar = {"render_modes": []}


def make_random_policy(env):
    return lambda key, obs: jax.random.uniform(key, (env.action_space.size,), minval=-1)


def animate_and_check(env, **options):
    """Checks that the episode is `rollout`'s, and that the frames are distinct and not blank."""
    policy = make_random_policy(env)
    animation = jaxac.animate(KEY, policy, env, steps=30, max_frames=3, caption=False, **options)
    chex.assert_trees_all_equal(animation.trajectory, jaxac.rollout(KEY, policy, env, steps=30))
    assert len({frame.tobytes() for frame in animation.frames}) == 3
    assert animation.frames.std((1, 2, 3)).min() > 5
    return animation


@pytest.mark.slow
def test_frames_are_simulator_renderings_of_rollout():
    policy = make_random_policy(env := envs.make(ShadeEnv, max_steps=5))
    animation = jaxac.animate(KEY, policy, env, width=64, caption=False)
    episode = jaxac.rollout(KEY, policy, env)
    assert animation.frames.shape == (6, 32, 64, 3) and animation.step_seconds == 0.1
    assert animation.frames[:, 0, 0, 0].tolist() == [episode.obs[0, 0], *episode.next_obs[:, 0]]


@pytest.mark.slow
def test_simulator_without_reproducible_frames_shows_curves():
    env = envs.make(UnseededEnv, max_steps=2)
    with pytest.warns(UserWarning, match="self.np_random"):
        assert jaxac.animate(KEY, make_random_policy(env), env).frames.shape[1] > 400
    animate_and_check(envs.make(UnrenderedEnv, max_steps=8))


@pytest.mark.slow
@pytest.mark.parametrize("task", ["Pendulum-v1", "HalfCheetah-v5"])
def test_gymnasium_task_renders_without_display(task, monkeypatch):
    monkeypatch.delenv("DISPLAY", raising=False)
    monkeypatch.delenv("MUJOCO_GL", raising=False)
    animation = animate_and_check(envs.make(f"gymnasium:{task}"))
    assert animation.step_seconds == pytest.approx(0.05) and "MUJOCO_GL" not in os.environ


@pytest.mark.slow
def test_playground_task_renders_without_display(monkeypatch):
    monkeypatch.delenv("DISPLAY", raising=False)
    env = envs.make("playground:PendulumSwingup", action_repeat=2)
    with pytest.raises(ValueError, match="did you mean 'fixed'"):
        jaxac.animate(KEY, make_random_policy(env), env, camera="fxed")
    assert animate_and_check(env, width=700).step_seconds == pytest.approx(0.04)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="other systems always have a display")
def test_unusable_backend_raises_error_with_remedy(monkeypatch):
    monkeypatch.delenv("DISPLAY", raising=False)
    monkeypatch.delenv("WAYLAND_DISPLAY", raising=False)
    monkeypatch.setenv("MUJOCO_GL", "glfw")
    with pytest.raises(OSError, match=r"(?s)apt-get install.*MUJOCO_GL=glfw: \w"):
        opengl.find_backend()
