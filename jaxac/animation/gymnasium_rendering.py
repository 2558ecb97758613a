"""Frames of a Gymnasium environment, from its own `render`.

An episode is replayed on the calling thread, since some window systems allow only the main one.
"""

import contextlib
import copy
import dataclasses
import inspect
import os
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import gymnasium
import jax
import numpy as np
from jax import Array
from PIL import Image

from jaxac.animation.opengl import find_backend, limit_shadow_size
from jaxac.envs.adapters.from_gymnasium import protocol
from jaxac.envs.episodes import Trajectory

RENDER_MODE = "rgb_array"


def inspect_renderer(env: Any) -> float:
    """Checks that OpenGL works if `env` needs it, and returns the seconds that one step takes."""
    with _open_instance(env) as instance:
        frame_rate = instance.metadata.get("render_fps")
        default = 1 / frame_rate if frame_rate else env.get_step_seconds()
        seconds = getattr(instance.unwrapped, "dt", None)
        return float(seconds) if isinstance(seconds, float | np.floating) else default


def replay_episode(
    key: Array, env: Any, episode: Trajectory, steps: Sequence[int], width: int
) -> Iterator[np.ndarray] | None:
    """Returns a frame for each of `steps`, or None if the simulator cannot show this episode."""
    name, spaces = env.simulator.name, env.simulator.spaces
    seed = int(jax.random.bits(jax.random.split(key)[0], (), "uint32")) & (2**31 - 1)
    actions = np.asarray(jax.jit(env.action_space.from_unit)(episode.action))
    frames, frame_steps = [], set(steps)
    with _open_instance(env) as instance:
        if RENDER_MODE not in instance.metadata.get("render_modes", ()):
            return None
        obs = protocol.reset_env(instance, seed, name)
        for step, expected in enumerate([episode.obs[0], *episode.next_obs]):
            if step:
                obs = protocol.step_env(instance, spaces.unflatten_action(actions[step - 1]), name)[
                    0
                ]
            if not np.allclose(spaces.flatten_observation(obs), expected, 1e-4, 1e-5, True):
                warnings.warn(
                    f"{name} gave another observation at step {step:,} for the same seed and "
                    "actions, so the animation shows curves; to see its own frames, call "
                    "super().reset(seed=seed) and draw all random numbers from self.np_random",
                    stacklevel=3,
                )
                return None
            if step in frame_steps:
                frames.append(_render_frame(instance, name, width))
    return (frames.pop(0) for _ in steps)


@contextlib.contextmanager
def _open_instance(env: Any) -> Iterator[Any]:
    simulator = copy.copy(env.simulator)
    spec = simulator.spec
    parameters = inspect.signature(spec.entry_point).parameters
    render_modes = getattr(spec.entry_point, "metadata", {}).get("render_modes", [RENDER_MODE])
    if RENDER_MODE in render_modes and "render_mode" in {*parameters, *spec.kwargs}:
        simulator.spec = dataclasses.replace(
            spec, kwargs=spec.kwargs | {"render_mode": RENDER_MODE}
        )
    with contextlib.closing(simulator.construct_env()) as instance:
        if instance.unwrapped.render_mode != RENDER_MODE:  # A factory may not take the argument.
            instance.unwrapped.render_mode = RENDER_MODE
        # pygame needs neither a window nor sound to draw into an array.
        variables = {x: os.environ.get(x, "dummy") for x in ("SDL_VIDEODRIVER", "SDL_AUDIODRIVER")}
        if renderer := getattr(instance.unwrapped, "mujoco_renderer", None):
            variables["MUJOCO_GL"] = find_backend()
            _configure_renderer(renderer, has_camera=any("camera" in x for x in spec.kwargs))
        with _set_variables(variables):
            yield instance


def _configure_renderer(renderer: Any, *, has_camera: bool) -> None:
    """Gymnasium's default camera is fixed, so a robot that runs would leave the frame."""
    limit_shadow_size(model := renderer.model)
    names = [model.camera(index).name for index in range(model.ncam)]
    if not has_camera and "track" in names and getattr(renderer, "camera_id", None) == -1:
        renderer.camera_id = names.index("track")


@contextlib.contextmanager
def _set_variables(variables: dict[str, str]) -> Iterator[None]:
    previous = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            os.environ.pop(name, None)
        os.environ.update(previous)


def _render_frame(instance: Any, name: str, width: int) -> np.ndarray:
    try:
        frame = np.asarray(instance.render())
    except gymnasium.error.DependencyNotInstalled as error:
        raise ModuleNotFoundError(f"{name} cannot render: {error}") from error
    if frame.ndim != 3 or frame.shape[2] not in (3, 4) or frame.dtype != np.uint8:
        raise TypeError(
            f"{name}.render must return a uint8 array of shape (height, width, 3); got dtype "
            f"{frame.dtype} and shape {frame.shape}"
        )
    height = 2 * max(1, round(width * frame.shape[0] / frame.shape[1] / 2))
    return np.asarray(
        Image.fromarray(frame[..., :3]).resize((width, height), Image.Resampling.BILINEAR)
    )
