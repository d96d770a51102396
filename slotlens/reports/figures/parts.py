"""What the figures share: their container, panel grids, legends and labels."""

import math
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from matplotlib.font_manager import FontProperties
from matplotlib.lines import Line2D
from matplotlib.textpath import text_to_path
from matplotlib.ticker import Locator, MaxNLocator

from slotlens.reports.fonts import font_families
from slotlens.reports.style import INK, RC, SMALLEST_TEXT, Style

LINE_HEIGHT = 0.115
"""Inches for one line of small text."""


@dataclass(frozen=True)
class ReportFigure:
    figure: Figure
    data: pd.DataFrame
    """The plotted numbers."""
    caption: str
    suffix: str = ""
    """Tells apart the figures of one kind."""

    def name(self, kind: str) -> str:
        return f"{kind}-{self.suffix}" if self.suffix else kind


@dataclass(frozen=True)
class Legend:
    """A legend that is laid out before the figure exists, so that the figure can make room for it."""

    entries: Sequence[tuple[Artist, str]]
    width: float
    handle_length: float = RC["legend.handlelength"]

    @property
    def labels(self) -> list[str]:
        return [wrap(label, self.width - 0.4, SMALLEST_TEXT) for _, label in self.entries]

    @property
    def columns(self) -> int:
        widest = max(
            (text_width(line, SMALLEST_TEXT) for label in self.labels for line in label.split("\n")), default=0
        )
        fitting = max(1, int((self.width - 0.05) / (widest + (self.handle_length + 1.5) * SMALLEST_TEXT / 72)))
        return math.ceil(len(self.entries) / math.ceil(len(self.entries) / fitting)) if self.entries else 1

    @property
    def height(self) -> float:
        lines = max((label.count("\n") + 1 for label in self.labels), default=0)
        return math.ceil(len(self.entries) / self.columns) * lines * LINE_HEIGHT + 0.08 * bool(self.entries)

    def below(self, figure: Figure | SubFigure) -> None:
        if self.entries:
            figure.legend(*self._arguments(), loc="outside lower center", **self._options())

    def under(self, axes: Axes) -> None:
        """Below one panel that has no axis labels."""
        axes.legend(*self._arguments(), loc="upper center", bbox_to_anchor=(0.5, 0), **self._options())

    def _arguments(self) -> tuple[list[Artist], list[str]]:
        # A leading underscore makes some matplotlib releases drop the entry; a zero-width space does not show.
        return [handle for handle, _ in self.entries], [
            f"\u200b{text}" if text.startswith("_") else text for text in self.labels
        ]

    def _options(self) -> dict[str, Any]:
        return {"ncols": self.columns, "handlelength": self.handle_length, "borderaxespad": 0.3}


class RoomyTicks(Locator):
    """For a horizontal axis: up to `bins` intervals, and fewer where their labels would touch."""

    def __init__(self, bins: int, **options: Any) -> None:
        self._candidates = [MaxNLocator(count, min_n_ticks=min(count, 2), **options) for count in range(bins, 0, -1)]

    def __call__(self) -> Sequence[float]:
        axis: Any = self.axis
        low, high = axis.get_view_interval()
        inches_a_unit = axis.axes.bbox.width / axis.axes.figure.dpi / (high - low)
        for locator in self._candidates:
            ticks = locator.tick_values(low, high)
            widest = max(text_width(label, SMALLEST_TEXT) for label in axis.get_major_formatter().format_ticks(ticks))
            if (ticks[1] - ticks[0]) * inches_a_unit > widest + 0.03:
                break
        return ticks


def line_key(colour: str = INK, style: Any = "-", marker: str | None = None) -> Line2D:
    return Line2D([], [], color=colour, linestyle=style, marker=marker)


def point_key(colour: str = INK, marker: Any = "o") -> Line2D:
    return Line2D([], [], color=colour, linestyle="none", marker=marker, markersize=4.5, markeredgewidth=0)


def panel_grid(
    style: Style, count: int, columns: int, panel_height: float, legend: Legend | None = None, **sharing: Any
) -> tuple[Figure, list[Axes]]:
    """`count` panels in reading order, with the legend below them and never over data."""
    rows = math.ceil(count / columns)
    figure = style.canvas(rows * panel_height + (legend.height if legend else 0))
    panels = list(figure.subplots(rows, columns, squeeze=False, **sharing).flat)
    for unused in panels[count:]:
        unused.remove()
    if legend:
        legend.below(figure)
    return figure, panels[:count]


def even_columns(count: int, most: int) -> int:
    """The number of columns, up to `most`, that leaves the fewest gaps."""
    return math.ceil(count / math.ceil(count / most))


def text_width(text: str, points: float) -> float:
    font = FontProperties(family=font_families(), size=points)
    return text_to_path.get_text_width_height_descent(text, font, ismath=False)[0] / 72


def wrap(text: str, inches: float, points: float = RC["font.size"]) -> str:
    """Break a label into lines that fit."""
    for characters in range(max(len(text), 1), 1, -1):
        lines = textwrap.wrap(text, characters)
        if all(text_width(line, points) <= inches for line in lines):
            return "\n".join(lines)
    return text
