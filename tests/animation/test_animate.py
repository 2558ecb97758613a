"""`animate` on JAX tasks, and the files that it writes."""

import base64
import io
import re

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from PIL import Image, ImageSequence

import jaxac
from jaxac import agents, envs
from tests.marks import mark_slow_except

KEY = jax.random.key(0)
STEP_SECONDS = {"Acrobot": 0.2, "CartPole": 0.02}


class DriftEnv(jaxac.Env):
    """A point moves right by 1 per step. Its position is hidden, and its state holds a key."""

    dt: float = 0.1
    goal: float = 9.0
    observation_space, action_space = jaxac.Box(-1, 1), jaxac.Box(0, 4)

    def reset(self, key):
        return {"x": jnp.zeros(()), "key": key}, jnp.zeros(1)

    def step(self, key, state, action):
        x = state["x"] + 1
        return {"x": x, "key": key}, jax.random.uniform(key, (1,)), action[0], x >= self.goal


class DrawnDriftEnv(DriftEnv):
    def draw_state(self, ax, state, action):
        ax.set(xlim=(-1, self.goal + 1), ylim=(0, 4))
        ax.plot(state["x"], action[0], "ks")


def choose_constant_action(key, obs):
    return jnp.array([0.5])


@pytest.fixture(scope="module")
def animation():
    return jaxac.animate(KEY, choose_constant_action, DrawnDriftEnv(), width=200, caption=False)


def list_durations(file):
    durations = []
    for frame in ImageSequence.Iterator(Image.open(file)):
        frame.load()
        durations.append(frame.info["duration"])
    return durations


def test_frames_show_each_state_and_its_action(animation):
    assert animation.steps.tolist() == list(range(10))
    assert animation.frames.shape == (10, 150, 200, 3)
    for x, frame in enumerate(animation.frames):
        centre = np.argwhere(frame[..., 0] < 128).mean(0) + 0.5
        expected = 150 * (0.98 - 0.96 * 3 / 4), 200 * (0.02 + 0.96 * (x + 1) / 11)
        np.testing.assert_allclose(centre, expected, atol=1.5)


@pytest.mark.parametrize("name", mark_slow_except(envs.__all__[:-1], "MountainCar"))
def test_built_in_task_shows_exact_rollout(name):
    env = getattr(envs, name)()

    def choose_action(key, obs):
        return jax.random.uniform(key, (env.action_space.size,), minval=-0.6) + 0.3 * obs[-1]

    animation = jaxac.animate(KEY, choose_action, env, max_frames=4, caption=False)
    chex.assert_trees_all_equal(animation.trajectory, jaxac.rollout(KEY, choose_action, env))
    assert animation.steps[-1] == animation.trajectory.valid.sum()
    assert len({frame.tobytes() for frame in animation.frames}) == 4
    assert animation.step_seconds == pytest.approx(STEP_SECONDS.get(name, 0.05))


@pytest.mark.parametrize("suffix", [".gif", ".WEBP"])
def test_file_plays_at_real_speed(animation, tmp_path, suffix):
    animation.save(path := tmp_path / "new" / f"episode{suffix}")
    assert list_durations(path) == [100] * 10
    for image, frame in zip(
        ImageSequence.Iterator(Image.open(path)), animation.frames, strict=True
    ):
        assert abs(np.array(image.convert("RGB"), int) - frame).max() < 64


@pytest.mark.slow
def test_mp4_plays_at_real_speed(animation, tmp_path):
    av = pytest.importorskip("av")
    animation.save(tmp_path / "episode.mp4")
    with av.open(tmp_path / "episode.mp4") as container:
        times = [frame.time for frame in container.decode(video=0)]
    np.testing.assert_allclose(times, np.arange(10) / 10, atol=1e-3)


def test_notebook_output_embeds_all_frames(animation):
    content = base64.b64decode(re.search('base64,(.*)"', animation._repr_html_())[1])
    assert len(list_durations(io.BytesIO(content))) == 10
    np.testing.assert_array_equal(
        Image.open(io.BytesIO(animation._repr_png_())), animation.frames[-1]
    )


@pytest.mark.slow
def test_long_episode_keeps_its_duration_with_few_frames(tmp_path):
    env = DriftEnv(goal=2503, dt=1 / 300, max_steps=2**31 - 1)
    animation = jaxac.animate(KEY, choose_constant_action, env, max_frames=20, speed=2)
    assert len(animation.frames) == 20 and animation.steps[-1] == 2503
    assert len({frame[30:].tobytes() for frame in animation.frames}) == 20
    animation.save(tmp_path / "curves.gif")
    assert sum(list_durations(tmp_path / "curves.gif")[:-1]) == pytest.approx(2503 / 0.6, abs=10)


@pytest.mark.slow
def test_trained_agent_supplies_its_task():
    agent, env = agents.SEGAC(), envs.PuddleWorld()
    trained = jaxac.Trained(agent, agent.init(KEY, env), env)
    assert jaxac.animate(KEY, trained.act, steps=2).steps.tolist() == [0, 1, 2]


@pytest.mark.gymnax
def test_gymnax_task_shows_curves():
    env = envs.make("gymnax:Pendulum-v1", dt=0.04)
    animation = jaxac.animate(KEY, choose_constant_action, env, steps=5)
    assert len({frame[30:].tobytes() for frame in animation.frames}) == 6
    assert animation.step_seconds == 0.04


@pytest.mark.parametrize(
    "options, message",
    [
        ({"env": None}, "env is required"),
        ({"speed": 0}, "speed must be"),
        ({"max_frames": 1}, "max_frames must be"),
        ({"width": 10**6}, "width must be"),
        ({"camera": "side"}, "requires a Playground task"),
        ({"env": DriftEnv(dt=0)}, r"get_step_seconds\(\) must be"),
        ({"policy": lambda key, obs: obs * jnp.nan}, "action at step 0 is NaN"),
    ],
)
def test_animate_rejects_invalid_argument(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        jaxac.animate(KEY, **{"policy": choose_constant_action, "env": DriftEnv()} | options)


def test_animate_rejects_states_that_exceed_memory():
    class LargeStateEnv(DrawnDriftEnv):
        def reset(self, key):
            return jnp.zeros(10**6), jnp.zeros(1)

    with pytest.raises(MemoryError, match="lower steps"):
        jaxac.animate(KEY, choose_constant_action, LargeStateEnv(max_steps=10**8))


def test_save_rejects_unknown_suffix_and_existing_file(animation, tmp_path):
    with pytest.raises(ValueError, match=r"must end in \.gif"):
        animation.save(tmp_path / "episode.avi")
    (path := tmp_path / "episode.gif").write_text("user data")
    with pytest.raises(FileExistsError, match="overwrite=True"):
        animation.save(path)
    assert path.read_text() == "user data"
