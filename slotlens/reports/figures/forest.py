"""Differences with their intervals: a row a line, a panel a score."""

from collections.abc import Mapping, Sequence

import pandas as pd
from matplotlib.figure import Figure

from slotlens.reports.figures.parts import LINE_HEIGHT, RoomyTicks, panel_grid, wrap
from slotlens.reports.style import GREY, SMALLEST_TEXT, Style


def forest_plot(style: Style, rows: Sequence[tuple[str, str, pd.DataFrame]], scores: Mapping[str, str]) -> Figure:
    """Each row is a label, a colour, and a table of `metric`, `value`, `low` and `high`. `scores` names the metrics."""
    labels = [wrap(label, style.width / 3, SMALLEST_TEXT) for label, _, _ in rows]
    row_height = LINE_HEIGHT * max(label.count("\n") + 1 for label in labels) + 0.04
    figure, panels = panel_grid(style, len(scores), len(scores), 0.5 + row_height * len(rows), sharey=True)
    for axes, (score, name) in zip(panels, scores.items(), strict=True):
        axes.axvline(0, color=GREY, linewidth=0.6)
        for place, (_, colour, table) in enumerate(rows):
            own = table[table["metric"] == score]
            axes.hlines([place] * len(own), own["low"], own["high"], color=colour, linewidth=0.9)
            axes.plot(own["value"], [place] * len(own), "o", color=colour, markersize=3.5)
        axes.set_xlabel(wrap(name, style.width / 3))
        axes.xaxis.set_major_locator(RoomyTicks(4, steps=[1, 2, 2.5, 5, 10]))
        axes.tick_params(axis="y", length=0)
        axes.grid(axis="x")
    panels[0].set_yticks(range(len(rows)), labels)
    panels[0].set_ylim(len(rows) - 0.5, -0.5)
    return figure
