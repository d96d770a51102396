"""Dot plots: a row a variant, a panel a measure, a colour a series."""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from slotlens.errors import SlotlensError
from slotlens.reports.figures.curves import name_series
from slotlens.reports.figures.parts import LINE_HEIGHT, Legend, RoomyTicks, even_columns, panel_grid, point_key, wrap
from slotlens.reports.style import nth_marker
from slotlens.reports.view import Estimate, Series, View
from slotlens.store.results import SIMILARITY

TALLEST = 4.8
"""Inches, without the legend: a page must hold the caption too."""
# These lie in a small part of [0, 1]. All other panels show the whole of it.
OWN_RANGE = ("mse", SIMILARITY)


class Dots(NamedTuple):
    figure: Figure
    data: pd.DataFrame


def dot_plot(
    view: View,
    panels: Mapping[str, str],
    rows: Mapping[str, str],
    estimate: Callable[[Series, str, str], Estimate],
    *,
    marked: bool = True,
    own_range: bool = False,
) -> Dots | None:
    """Plot `estimate(series, panel, row)`; both mappings go from key to label. Empty rows and panels are left out."""
    if (data := _estimates(view, panels, rows, estimate)).empty:
        return None
    shown_rows = [row for row in rows if row in set(data["row"])]
    shown_panels = list(dict.fromkeys(data["panel"]))
    columns = even_columns(len(shown_panels), 2 if view.style.is_narrow else 4)
    keys = [
        (point_key(series.colour, nth_marker(place)), series.label + series.mark * marked)
        for place, series in enumerate(view.series)
    ]
    roomy = 0.45 + len(shown_rows) * min(0.24, 0.11 + 0.02 * len(view.series))
    height = max(min(roomy, TALLEST / math.ceil(len(shown_panels) / columns)), 0.45 + len(shown_rows) * LINE_HEIGHT)
    figure, grid = panel_grid(
        view.style, len(shown_panels), columns, height, Legend(keys, view.style.width, 0.8), sharey=True
    )
    for axes, panel in zip(grid, shown_panels, strict=True):
        _draw_panel(axes, view, data[data["panel"] == panel], {row: rows[row] for row in shown_rows}, own_range)
        axes.set_xlabel(wrap(panels[panel], (view.style.width - 1.3) / columns))
    return Dots(figure, data[["panel", "row", "series", "value", "low", "high", "n"]])


def dot_panel(
    axes: Axes,
    view: View,
    panel: str,
    label: str,
    rows: Mapping[str, str],
    estimate: Callable[[Series, str, str], Estimate],
    own_range: bool = False,
) -> None:
    """One panel of `dot_plot`, on the caller's axes."""
    if (data := _estimates(view, [panel], rows, estimate)).empty:
        raise SlotlensError(f"These results have no value of {label}.")
    _draw_panel(axes, view, data, {row: name for row, name in rows.items() if row in set(data["row"])}, own_range)
    axes.set_xlabel(label)
    name_series(axes)


def _estimates(
    view: View, panels: Iterable[str], rows: Iterable[str], estimate: Callable[[Series, str, str], Estimate]
) -> pd.DataFrame:
    return pd.DataFrame(
        {"panel": panel, "row": row, "place": place, "series": series.label, **value._asdict()}
        for panel in panels
        for row in rows
        for place, series in enumerate(view.series)
        if (value := estimate(series, panel, row)).exists
    )


def _draw_panel(axes: Axes, view: View, data: pd.DataFrame, rows: Mapping[str, str], own_range: bool) -> None:
    count = len(view.series)
    offsets = (np.arange(count) - (count - 1) / 2) * min(0.3, 0.8 / count)
    for place, series in enumerate(view.series):
        own = data[data["place"] == place]
        heights = [list(rows).index(row) + offsets[place] for row in own["row"]]
        axes.hlines(heights, own["low"], own["high"], color=series.colour, linewidth=0.8)
        size = 3.6 if count < 4 else 3
        axes.plot(
            own["value"],
            heights,
            nth_marker(place),
            color=series.colour,
            markersize=size,
            markeredgewidth=0,
            label=series.label,
        )
    for row in range(0, len(rows), 2):
        axes.axhspan(row - 0.5, row + 0.5, color="#f3f3f3", linewidth=0, zorder=0)
    axes.set_yticks(range(len(rows)), list(rows.values()))
    axes.set_ylim(len(rows) - 0.5, -0.5)
    if own_range or data["panel"].iloc[0] in OWN_RANGE:
        axes.margins(x=0.08)
        axes.ticklabel_format(axis="x", style="plain", useOffset=False)
    else:
        axes.set_xlim(min(0, data[["value", "low"]].min().min()) - 0.05, 1.05)
    axes.xaxis.set_major_locator(RoomyTicks(3, steps=[1, 2, 5, 10]))
    axes.tick_params(axis="y", length=0)
    axes.grid(axis="x")
