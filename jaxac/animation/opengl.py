"""Finds an OpenGL backend with which MuJoCo renders, also on a machine without a display."""

import functools
import os
import subprocess
import sys
from typing import Any

MAX_SHADOW_SIZE = 1024
_BACKENDS = "egl", "osmesa", "glfw", "cgl"
_PROBE = """import mujoco
mujoco.Renderer(mujoco.MjModel.from_xml_string("<mujoco/>"), 8, 8).render()"""


def limit_shadow_size(model: Any) -> None:
    """Without a GPU, MuJoCo's default shadow map of 4,096 pixels takes much of a frame's time."""
    model.vis.quality.shadowsize = min(model.vis.quality.shadowsize, MAX_SHADOW_SIZE)


def find_backend() -> str:
    """Returns the backend that `MUJOCO_GL` names, or otherwise the first that works."""
    if (requested := os.environ.get("MUJOCO_GL", "").strip().lower()) in _BACKENDS:
        return _probe_backends(requested)
    return _probe_backends(*_BACKENDS[:3] if sys.platform == "linux" else ["glfw"])


@functools.cache
def _probe_backends(*backends: str) -> str:
    """A backend that fails can abort its process, or leave PyOpenGL unusable for the next one."""
    errors = []
    for backend in backends:
        result = subprocess.run(
            [sys.executable, "-P", "-c", _PROBE],
            env=os.environ | {"MUJOCO_GL": backend},
            capture_output=True,
            text=True,
            errors="replace",
        )
        if result.returncode == 0:
            return backend
        last_line = result.stderr.strip().rpartition("\n")[2]
        errors.append(f"\n  MUJOCO_GL={backend}: {last_line or f'exit status {result.returncode}'}")
    raise OSError(
        "MuJoCo has no working OpenGL backend. Without a display it requires EGL or OSMesa: on "
        "Debian or Ubuntu, run `apt-get install libegl1 libgl1 libgl1-mesa-dri`. Each attempt:"
        + "".join(errors)
    )
