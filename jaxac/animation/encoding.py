"""An animation's frames, as a file or as a notebook's output."""

import base64
import dataclasses
import io
import os
from fractions import Fraction
from pathlib import Path
from typing import IO, Any

import numpy as np
from PIL import Image

from jaxac.envs.episodes import Trajectory
from jaxac.serialization.destinations import open_destination

MAX_FRAME_CENTISECONDS = 2**16 - 1
PALETTE_FRAME_COUNT = 8


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Animation:
    """The result of `animate`. A notebook plays it."""

    frames: np.ndarray
    """RGB images, with shape (frame, height, width, 3) and dtype uint8."""
    steps: np.ndarray
    """The number of steps before each frame, from 0 to the episode's length."""
    step_seconds: float
    """The playback time of one step."""
    trajectory: Trajectory
    """The episode, as `rollout` returns it."""

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Writes a .gif or .webp file, or with jaxac's `video` extra an .mp4 file."""
        write_file = _WRITERS[check_suffix(path)]
        with open_destination(path, overwrite) as partial_path, partial_path.open("wb") as file:
            write_file(self, file)

    def __repr__(self) -> str:
        count, height, width, _ = self.frames.shape
        seconds = self.steps[-1] * self.step_seconds
        return (
            f"Animation({self.steps[-1]:,} steps in {seconds:,.3g} s, {count:,} frames of "
            f"{width}x{height})"
        )

    def _repr_html_(self) -> str:
        _write_webp(self, file := io.BytesIO())
        content = base64.b64encode(file.getvalue()).decode()
        return f'<img alt="{self!r}" src="data:image/webp;base64,{content}">'

    def _repr_png_(self) -> bytes:
        """The last frame, for viewers that do not show HTML."""
        Image.fromarray(self.frames[-1]).save(file := io.BytesIO(), "PNG")
        return file.getvalue()


def check_suffix(path: str | os.PathLike[str]) -> str:
    if (suffix := Path(path).suffix.lower()) not in _WRITERS:
        raise ValueError(f"an animation's path must end in {' or '.join(_WRITERS)}; got {path}")
    return suffix


def _write_gif(animation: Animation, file: IO[bytes]) -> None:
    """With one palette for all frames, only the pixels that change are stored."""
    frames = animation.frames
    indices = np.linspace(0, len(frames) - 1, PALETTE_FRAME_COUNT).astype(int)
    palette = Image.fromarray(np.concatenate(frames[indices])).quantize(
        255, Image.Quantize.FASTOCTREE
    )
    images = (
        Image.fromarray(x).quantize(palette=palette, dither=Image.Dither.NONE) for x in frames
    )
    _save_images(animation, images, file, "GIF")


def _write_webp(animation: Animation, file: IO[bytes]) -> None:
    """Without key frames, only the pixels that change are stored."""
    _save_images(animation, map(Image.fromarray, animation.frames), file, "WEBP", method=0, kmax=0)


def _save_images(animation: Animation, images: Any, *args: Any, **options: Any) -> None:
    # A GIF counts centiseconds, and browsers slow down frames of fewer than 2. Rounding the times
    # and not the durations keeps the error from accumulating.
    steps = np.append(animation.steps, animation.steps[-1] + animation.steps[1])
    durations = np.diff(np.round(100 * animation.step_seconds * steps))
    milliseconds = 10 * durations.clip(2, MAX_FRAME_CENTISECONDS).astype(int)
    next(images).save(
        *args,
        save_all=True,
        append_images=images,
        duration=milliseconds.tolist(),
        loop=0,
        **options,
    )


def _write_mp4(animation: Animation, file: IO[bytes]) -> None:
    try:
        import av
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            "an .mp4 file requires the module av; install jaxac with its extra, as in "
            "pip install '.[video]', or save a .gif file"
        ) from error

    height, width = (size + size % 2 for size in animation.frames.shape[1:3])  # As H.264 requires.
    frame_seconds = Fraction(animation.step_seconds * int(animation.steps[1]))
    with av.open(file, "w", format="mp4") as container:
        rate = 1 / frame_seconds.limit_denominator(10_000)
        stream = container.add_stream("h264", rate, width=width, height=height)
        for frame in animation.frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
        container.mux(stream.encode())


_WRITERS = {".gif": _write_gif, ".webp": _write_webp, ".mp4": _write_mp4}
