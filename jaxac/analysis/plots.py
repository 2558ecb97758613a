"""What all plots share: panels, line styles, legends and axis scales."""

import math
import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxac.analysis.ranking import sort_settings
from jaxac.analysis.scoring import Runs

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes

_DASH_PATTERNS = (9, 2), (1, 3), (6, 1.5, 1, 1.5, 1, 1.5), (2.5, 4)
LINE_STYLES = "-", "--", "-.", ":", *((0, pattern) for pattern in _DASH_PATTERNS)
MAX_CURVE_COUNT = len(LINE_STYLES)
BAND_STYLE: dict[str, Any] = {"alpha": 0.2, "linewidth": 0}
PLAIN_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}
"""The properties with which Matplotlib draws a user's text literally."""
_PANEL_INCHES, _MIN_FIGURE_WIDTH = (2.5, 2.1), 6.4
_LEGEND_LINE_INCHES, _LEGEND_CHARACTER_INCHES = 0.18, 0.068


class Panels:
    """A grid of axes, in a new figure or in the area of `ax`, which becomes the first panel."""

    def __init__(self, count: int, ax: "Axes | None", column_count: int | None = None) -> None:
        from matplotlib.axes import Axes

        if not isinstance(ax, Axes | None):
            raise TypeError(
                "ax must be one Axes, which is divided if there are several panels; got "
                f"{type(ax).__name__}"
            )
        self.is_new_figure, first = ax is None, ax or create_axes()
        self.figure: Any = first.figure
        self.axes = [first]
        row_count = math.ceil(count / (column_count or max(4, math.ceil(math.sqrt(count)))))
        self.column_count = column_count or math.ceil(count / row_count)
        if count == 1:
            return
        if (area := first.get_subplotspec()) is None:
            raise ValueError(f"ax must be a subplot, to be divided into {count} panels")
        if self.is_new_figure:
            width, height = np.multiply(_PANEL_INCHES, (self.column_count, row_count))
            self.figure.set_size_inches(max(width, _MIN_FIGURE_WIDTH), height + 0.4)
            grid = self.figure.add_gridspec(row_count, self.column_count)
        else:
            grid = area.subgridspec(row_count, self.column_count)
        first.set_subplotspec(grid[0])
        self.axes += [self.figure.add_subplot(grid[index]) for index in range(1, count)]
        for panel in self.axes:
            panel.tick_params(labelsize="small", which="both")

    def get_line_style(self, index: int) -> dict[str, Any]:
        """One panel continues its own colour cycle, so that several calls can share an `ax`."""
        color = f"C{index}" if len(self.axes) > 1 else None
        return {"color": color, "linestyle": LINE_STYLES[index % len(LINE_STYLES)]}

    def wrap_text(self, text: str) -> str:
        """Returns `text` in lines that fit a panel."""
        return textwrap.fill(text, 24 if len(self.axes) > 1 else 56)

    def add_legend(self, handles: Sequence["Artist"], labels: Sequence[str], title: str) -> None:
        """Adds one legend: below the panels, or inside a single panel if it is small enough."""
        if not any(labels):
            return
        is_large = len(labels) > MAX_CURVE_COUNT or max(map(len, labels)) > 40
        labels = [textwrap.fill(label, 64) for label in labels]
        # The labels are set afterwards, because `legend` can omit those with a leading underscore.
        arguments = handles, [" "] * len(handles)
        options: dict[str, Any] = {"fontsize": "small", "handlelength": 3.5}
        if len(self.axes) == 1 and not (is_large and self.is_new_figure):
            legend = self.axes[0].legend(*arguments, **options)
        else:
            width, height = self.figure.bbox.size / self.figure.dpi
            lines = "\n".join(labels).splitlines()
            entry_width = max(map(len, lines)) * _LEGEND_CHARACTER_INCHES + 0.75
            row_count = math.ceil(len(labels) / max(1, width // entry_width))
            options |= {"ncols": math.ceil(len(labels) / row_count), "frameon": False}
            legend = self.figure.legend(*arguments, loc="outside lower center", **options)
            if self.is_new_figure:
                line_count = row_count * len(lines) / len(labels) + bool(title)
                self.figure.set_figheight(height + line_count * _LEGEND_LINE_INCHES)
        legend.set_title(title, prop={"size": "small"})
        legend.get_title().set(**PLAIN_TEXT)
        for text, label in zip(legend.get_texts(), labels, strict=True):
            text.set(text=label, **PLAIN_TEXT)


def create_axes() -> "Axes":
    import matplotlib.pyplot as plt

    return plt.subplots(layout="constrained")[1]


def select_settings(sort_keys: Runs, criterion: str) -> tuple[list[int], str]:
    """Returns the rows that get a curve, and a legend title that says so if some are omitted.

    Every named agent gets the same number of curves, and at least one.
    """
    row_count, agent_count = len(sort_keys.scores), sort_keys.sizes.get("agent", 1)
    setting_count, kept_count = row_count // agent_count, max(1, MAX_CURVE_COUNT // agent_count)
    if setting_count <= kept_count:
        return [*range(row_count)], ""
    rows, description = sort_settings(sort_keys), f"{kept_count} of {setting_count:,} settings"
    if agent_count > 1:
        agent_indices = sort_keys.settings["agent"].factorize()[0]
        rows = rows[np.argsort(agent_indices[rows], kind="stable")]
        description += " per agent"
    kept_rows = rows.reshape(agent_count, -1)[:, :kept_count]
    return kept_rows.ravel().tolist(), criterion.format(description)


def set_y_scale(ax: "Axes", values: np.ndarray, log_scale: bool | None) -> None:
    """Makes the axis logarithmic if `log_scale`, or by default if `values` span a wide range.

    With zero or negative values, the axis is linear around 0 and logarithmic beyond.
    """
    values = values[np.isfinite(values)].astype(float)
    if log_scale is False or not len(magnitudes := np.abs(values[values != 0])):
        return
    if values.min() > 0:
        if log_scale or magnitudes.max() > 100 * magnitudes.min():
            ax.set_yscale("log")
        return
    # A curve that crosses 0 has tiny magnitudes, so the minimum would overstate its range.
    typical_magnitude = np.quantile(magnitudes, 0.25, method="lower")
    if log_scale or magnitudes.max() > 1000 * typical_magnitude:
        threshold = 10 ** np.floor(np.log10(typical_magnitude))
        decade_count = np.log10(magnitudes.max() / threshold)
        ax.set_yscale("symlog", linthresh=threshold, linscale=max(1, decade_count / 5))
        ax.yaxis.get_major_locator().set_params(numticks=5)  # type: ignore[call-arg]
