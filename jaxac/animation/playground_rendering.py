"""Frames of a Playground task, from MuJoCo's renderer."""

import contextlib
import copy
from collections.abc import Callable, Iterable, Iterator
from importlib import import_module
from typing import Any

import mujoco
import numpy as np

from jaxac.animation.opengl import find_backend, limit_shadow_size
from jaxac.core.fields import suggest_name

MAX_GEOM_COUNT = 10_000


def select_pose(state: Any) -> dict[str, Any]:
    return {name: getattr(state.data, name) for name in ("qpos", "mocap_pos", "mocap_quat")}


def make_renderer(
    env: Any, camera_name: str | None, width: int
) -> Callable[[Iterable[dict[str, Any]]], Iterator[np.ndarray]]:
    """Checks the camera and OpenGL, and returns a function from poses to frames.

    `mujoco.Renderer` is limited to the backend that was chosen when MuJoCo was imported.
    """
    model, height = copy.copy(env.inner.mj_model), 2 * round(width * 3 / 8)
    model.vis.global_.offwidth, model.vis.global_.offheight = width, height
    limit_shadow_size(model)
    camera = _make_camera(model, camera_name)
    backend = import_module(f"mujoco.{find_backend()}")

    def render_poses(poses: Iterable[dict[str, Any]]) -> Iterator[np.ndarray]:
        data, scene = mujoco.MjData(model), mujoco.MjvScene(model, MAX_GEOM_COUNT)
        viewport, options = mujoco.MjrRect(0, 0, width, height), mujoco.MjvOption()
        with contextlib.ExitStack() as stack:
            stack.callback((gl_context := backend.GLContext(width, height)).free)
            gl_context.make_current()
            context = mujoco.MjrContext(model, mujoco.mjtFontScale.mjFONTSCALE_100)
            stack.callback(context.free)
            mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, context)
            for pose in poses:
                for name, value in pose.items():
                    getattr(data, name)[:] = value
                mujoco.mj_fwdPosition(model, data)
                categories = mujoco.mjtCatBit.mjCAT_ALL
                mujoco.mjv_updateScene(model, data, options, None, camera, categories, scene)
                mujoco.mjr_render(viewport, scene, context)
                frame = np.empty((height, width, 3), np.uint8)
                mujoco.mjr_readPixels(frame, None, viewport, context)
                yield frame[::-1]

    return render_poses


def _make_camera(model: Any, name: str | None) -> Any:
    """The default is the model's "track" camera or its first, which follow a robot that moves."""
    names = [model.camera(index).name for index in range(model.ncam)]
    if name is not None and name not in names:
        raise ValueError(f"the task has no camera {name!r}; {suggest_name(str(name), names)}")
    mujoco.mjv_defaultFreeCamera(model, camera := mujoco.MjvCamera())
    if names:
        name = name or "track"
        camera.type = mujoco.mjtCamera.mjCAMERA_FIXED
        camera.fixedcamid = names.index(name) if name in names else 0
    return camera
