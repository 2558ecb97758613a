"""`animate`: one episode as frames."""

import math
import operator
from collections.abc import Callable, Iterable, Iterator
from typing import Annotated, Any

import jax
import numpy as np
from jax import Array
from PIL import Image, ImageDraw, ImageFont

from jaxac.animation import drawing
from jaxac.animation.encoding import Animation
from jaxac.backend import memory
from jaxac.backend.keys import is_key
from jaxac.core import Env, Positive, Range
from jaxac.core.env import NO_STEP_LIMIT, has_drawing
from jaxac.core.fields import check_value
from jaxac.envs.episodes import Trajectory, record_states
from jaxac.training.rollouts import AgentWithState, prepare_rollout

MIN_FRAME_SECONDS = 0.03


def animate(
    key: Array,
    policy: Callable[[Array, Array], Array] | AgentWithState,
    env: Env | None = None,
    *,
    steps: int | None = None,
    speed: float = 1.0,
    max_frames: int = 400,
    width: int = 400,
    caption: bool = True,
    camera: str | None = None,
) -> Animation:
    """Returns the episode of `rollout(key, policy, env, steps=steps)` as an animation.

    The frames come from `env.draw_state`, or from Gymnasium's or MuJoCo's renderer. A task with
    none of these is shown as curves of its observations, actions and rewards.

    Args:
        key, policy, steps: as for `rollout`.
        env: the task. By default, that of a `Trained`.
        speed: the playback speed, relative to the task's real time.
        max_frames: a limit on the frame count. A long episode gets a lower frame rate.
        width: the frames' width in pixels.
        caption: whether to show the step count and the return so far above each frame.
        camera: the name of a camera in a Playground task's model.
    """
    if env is None and (env := getattr(getattr(policy, "__self__", policy), "env", None)) is None:
        raise TypeError(f"env is required, unless policy is a Trained; got {type(policy).__name__}")
    unit_policy, step_limit = prepare_rollout(key, policy, env, steps)
    if isinstance(key, jax.core.Tracer):
        raise TypeError("animate draws on the host, so it cannot run under jit or vmap")
    speed, caption = check_value("speed", Positive, speed), check_value("caption", bool, caption)
    max_frames = check_value("max_frames", Annotated[int, Range(2)], max_frames)
    width = check_value("width", Annotated[int, Range(64, 4096)], width)
    library = type(env).__name__.partition(":")[0]
    if camera is not None and library != "playground":
        raise ValueError(
            f"camera={camera!r} requires a Playground task; for Gymnasium's MuJoCo tasks, pass "
            "camera_name to envs.make"
        )

    step_seconds = env.get_step_seconds()
    select_fields = (lambda state: state) if has_drawing(env) else (lambda _: None)
    if library == "playground":
        from jaxac.animation import playground_rendering as playground

        render_poses = playground.make_renderer(env, camera, width)
        select_fields = playground.select_pose
    elif library == "gymnasium":
        from jaxac.animation import gymnasium_rendering as gymnasium

        step_seconds = gymnasium.inspect_renderer(env)
    name = f"{type(env).__name__}.get_step_seconds()"
    step_seconds = check_value(name, Positive, step_seconds) / speed

    if has_drawing(env) and step_limit != NO_STEP_LIMIT:
        size = step_limit * memory.count_bytes(jax.eval_shape(env.reset, key)[0])
        memory.require_host_memory(f"the states of {step_limit:,} steps", size, "lower steps")
    with env.open_host_session():
        trajectory, first_state, next_states = record_states(
            key, unit_policy, env, step_limit, select_fields, True
        )
    episode = _trim_episode(trajectory)
    frame_steps = _list_frame_steps(len(episode.valid), step_seconds, max_frames)
    frame_states = _iterate_states(first_state, next_states, frame_steps)

    images: Iterable[np.ndarray] | None = None
    if library == "playground":
        images = render_poses(frame_states)
    elif library == "gymnasium":
        images = gymnasium.replay_episode(key, env, episode, frame_steps, width)
    elif has_drawing(env):
        actions = episode.action[np.minimum(frame_steps, frame_steps[-1] - 1)]
        images = drawing.draw_states(env, frame_states, actions, width)
    images = images or drawing.draw_curves(env, episode, frame_steps, width)
    if caption:
        returns = np.cumsum([0, *episode.reward], dtype=float)[frame_steps]
        images = map(_add_caption, images, frame_steps, returns)
    frames = _stack_frames(images, len(frame_steps))
    return Animation(frames, np.array(frame_steps), step_seconds, trajectory)


def _list_frame_steps(length: int, step_seconds: float, max_frames: int) -> list[int]:
    """Returns the number of steps before each frame. The first is 0, and the last `length`."""
    stride = math.ceil(max(MIN_FRAME_SECONDS / step_seconds, length / (max_frames - 1)))
    return [*range(0, length, stride), length]


def _iterate_states(first_state: Any, next_states: Any, steps: list[int]) -> Iterator[Any]:
    """Yields the state after each number of steps, with NumPy arrays apart from random keys."""

    def convert_leaf(x: Any) -> Any:
        return x if is_key(x) else np.asarray(x)

    first_state, next_states = jax.tree.map(convert_leaf, (first_state, next_states))
    yield first_state
    for step in steps[1:]:
        yield jax.tree.map(operator.itemgetter(step - 1), next_states)


def _trim_episode(trajectory: Trajectory) -> Trajectory:
    """Returns the valid rows, as NumPy arrays."""
    episode = jax.tree.map(lambda x: np.asarray(x)[np.asarray(trajectory.valid)], trajectory)
    if (is_nan := np.isnan(episode.action).any(1)).any():
        raise ValueError(
            f"the policy's action at step {is_nan.argmax():,} is NaN: the agent has diverged, or "
            "the observation is not finite"
        )
    return episode


def _add_caption(frame: np.ndarray, step: int, episode_return: float) -> np.ndarray:
    width = frame.shape[1]
    strip = Image.new("RGB", (width, height := 2 * (width // 32 + 1)), "white")
    canvas, font = ImageDraw.Draw(strip), ImageFont.load_default(0.6 * height)
    canvas.text((0.03 * width, height / 2), f"step {step:,}", "black", font, "lm")
    canvas.text((0.55 * width, height / 2), f"return {episode_return:,.5g}", "black", font, "lm")
    return np.concatenate([np.asarray(strip), frame])


def _stack_frames(images: Iterable[np.ndarray], count: int) -> np.ndarray:
    """`np.stack`, without a second copy of the frames in memory."""
    for index, image in enumerate(images):
        if index == 0:
            frames = np.empty((count, *image.shape), np.uint8)
        frames[index] = image
    return frames
