"""The shapes that the built-in tasks draw on Matplotlib axes."""

from typing import Any

import numpy as np

BODY_COLOR, ACTION_COLOR, GOAL_COLOR = "#1f77b4", "#d95f02", "#2ca02c"


def draw_body(ax: Any, x: float, y: float) -> None:
    ax.plot(x, y, "o", color=BODY_COLOR, markersize=14)


def draw_links(ax: Any, x: Any, y: Any) -> None:
    """Draws rods between consecutive points, with a joint at the start of each."""
    ax.plot(x, y, color=BODY_COLOR, linewidth=8, solid_capstyle="round")
    ax.plot(x[:-1], y[:-1], "o", color="black", markersize=4)


def draw_force(ax: Any, x: float, y: float, dx: float, dy: float) -> None:
    _draw_arrow(ax, [x, x + dx], [y, y + dy])


def draw_torque(ax: Any, x: float, y: float, fraction: float, radius: float = 0.25) -> None:
    """Draws an arc, which is an anticlockwise half turn at a `fraction` of 1."""
    angles = np.pi * (0.5 + fraction * np.linspace(-0.5, 0.5, 20))
    _draw_arrow(ax, x + radius * np.cos(angles), y + radius * np.sin(angles))


def _draw_arrow(ax: Any, x: Any, y: Any) -> None:
    """Draws a line with a head at its last point, unless its length is 0."""
    dx, dy = x[-1] - x[-2], y[-1] - y[-2]
    if dx or dy:
        head = 3, 0, np.degrees(np.arctan2(dy, dx)) - 90
        ax.plot(x, y, color=ACTION_COLOR, linewidth=2, marker=head, markersize=9, markevery=[-1])
