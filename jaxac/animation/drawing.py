"""Frames from Matplotlib: a task's own drawing, or curves of an episode."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from jaxac.core import Env
from jaxac.envs.episodes import Trajectory

FIGURE_INCHES = 5
MAX_LINE_COUNT = 6
"""A signal with more dimensions is drawn as a heat map."""


def draw_states(
    env: Env, states: Iterable[Any], unit_actions: Any, width: int
) -> Iterator[np.ndarray]:
    figure = _make_figure(width, 3 / 4)
    ax = figure.add_axes((0.02, 0.02, 0.96, 0.96))
    ax.set_axis_off()
    actions = np.asarray(env.action_space.from_unit(unit_actions))
    for state, action in zip(states, actions, strict=True):
        env.draw_state(ax, state, action)
        yield _render_figure(figure)
        # `ax.clear()` takes several times as long as a frame.
        for artists in ax.lines, ax.patches, ax.collections, ax.images, ax.texts, ax.artists:
            for artist in list(artists):
                artist.remove()
        ax.containers.clear()
        ax.set_prop_cycle(None)


def draw_curves(
    env: Env, episode: Trajectory, steps: Sequence[int], width: int
) -> Iterator[np.ndarray]:
    """Yields one plot of the whole episode, with the part after each of `steps` faded."""
    figure = _make_figure(width, 1, layout="constrained")
    axes = figure.subplots(3, sharex=True, height_ratios=[2, 1.3, 1])
    observations = np.concatenate([episode.obs, episode.next_obs[-1:]])
    _plot_signal(axes[0], "observation", observations, env.observation_names)
    _plot_signal(axes[1], "action", np.asarray(env.action_space.from_unit(episode.action)))
    _plot_signal(axes[2], "reward", episode.reward[:, None])
    axes[2].set(xlabel="step", xlim=(0, steps[-1]))
    figure.align_ylabels()
    plot = _render_figure(figure)
    faded_plot = 255 - (255 - plot) // 4
    boxes = [ax.bbox.extents.round().astype(int) for ax in axes]
    for step in steps:
        frame = plot.copy()
        for left, bottom, right, top in boxes:
            rows = slice(len(plot) - top + 1, len(plot) - bottom)
            cursor = left + round((right - left) * step / steps[-1])
            frame[rows, cursor:right] = faded_plot[rows, cursor:right]
            frame[rows, cursor] = 0
        yield frame


def _plot_signal(ax: Axes, label: str, values: Any, names: Sequence[str] = ()) -> None:
    values = np.where(np.isfinite(values), values, np.nan)
    if (size := values.shape[1]) > MAX_LINE_COUNT:
        masked = np.ma.masked_invalid(values)
        scaled = (masked - masked.min(0)) / np.ma.ptp(masked, 0).filled(1).clip(1e-30)
        ax.imshow(
            scaled.T,
            aspect="auto",
            interpolation="nearest",
            extent=(0, len(values), size - 0.5, -0.5),
        )
        ax.set_ylabel(f"{label} index")
        return
    lines = ax.plot(values, linewidth=1.2, marker="." if len(values) < 10 else "")
    ax.set_ylabel(label)
    if size > 1 or names:
        labels = names if len(names) == size else list(map(str, range(size)))
        options: dict[str, Any] = {
            "frameon": False,
            "handlelength": 1,
            "columnspacing": 1,
            "borderpad": 0,
        }
        legend = ax.legend(
            lines,
            labels,
            loc="lower left",
            bbox_to_anchor=(0, 1),
            ncols=3 if names else size,
            **options,
        )
        for text in legend.get_texts():
            text.set_parse_math(False)


def _make_figure(width: int, aspect: float, **options: Any) -> Figure:
    dpi = width / FIGURE_INCHES
    # The half pixel keeps rounding from truncating the size.
    height = 2 * round(width * aspect / 2)
    figure = Figure(((width + 0.5) / dpi, (height + 0.5) / dpi), dpi, **options)
    FigureCanvasAgg(figure)
    return figure


def _render_figure(figure: Any) -> np.ndarray:
    figure.canvas.draw()
    return np.asarray(figure.canvas.buffer_rgba())[..., :3].copy()
