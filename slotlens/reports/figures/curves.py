"""Curves of estimates with their bands, and the axes that they lie on."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from slotlens.reports.estimates import Estimate, Series
from slotlens.reports.figures.series import ALIKE, CHANCE
from slotlens.reports.view import View


def curve_table(series: Series, places: Sequence[float], estimates: Sequence[Estimate]) -> pd.DataFrame:
    rows = [
        (series.csv_label, place, each.value, each.low, each.high, each.n)
        for place, each in zip(places, estimates, strict=True)
        if each.exists
    ]
    return pd.DataFrame(rows, columns=["series", "x", "value", "low", "high", "n"])


def plot_curve(axes: Axes, series: Series, table: pd.DataFrame, *, band: bool = True, **look: Any) -> None:
    """Draw the series' rows of a `curve_table`. A lone point gets a bar, since a band would have no width."""
    own = table[table["series"] == series.csv_label]
    x, value, low, high = own[["x", "value", "low", "high"]].to_numpy(float).T
    look = {"color": series.colour, "marker": series.marker, "label": series.label, "markeredgewidth": 0, **look}
    axes.plot(x, value, **look)
    if band and len(x) == 1:
        axes.vlines(x, low, high, color=look["color"], linewidth=0.8)
    elif band:
        axes.fill_between(x, low, high, color=look["color"], alpha=0.15, linewidth=0)


def draw_curve(
    axes: Axes, series: Series, places: Sequence[int], estimates: Sequence[Estimate], *, band: bool = True, **look: Any
) -> pd.DataFrame:
    """Draw a curve, and return its numbers."""
    table = curve_table(series, places, estimates)
    plot_curve(axes, series, table, band=band, **look)
    return table if band else table.assign(low=np.nan, high=np.nan)


def chance_levels(levels: dict[Series, float]) -> list[tuple[float, dict[str, Any]]]:
    """Chance is one line where the series share it, and otherwise one for each in its colour."""
    known = {series: level for series, level in levels.items() if not np.isnan(level)}
    if known and np.ptp(list(known.values())) <= ALIKE:
        return [(float(np.mean(list(known.values()))), CHANCE)]
    return [(level, CHANCE | {"color": series.colour}) for series, level in known.items()]


def share_axis(axes: Axes) -> None:
    """The vertical axis shows a share, from 0 to 1."""
    axes.set_ylim(0, 1.03)
    axes.set_yticks([0, 0.5, 1], ["0", "0.5", "1"])
    axes.grid(axis="y")


def score_axis(axes: Axes, score: str) -> None:
    axes.set_ylim(min(0, axes.dataLim.y0), None if score == "mse" else 1.03)
    axes.locator_params(axis="y", nbins=4, steps=[1, 2, 5, 10])
    axes.grid(axis="y")


def task_axis(axes: Axes, tasks: Sequence[int]) -> None:
    axes.set_xticks(tasks[:: -(-len(tasks) // 8)])
    axes.margins(x=0.08)
    axes.set_xlabel("After task")


def score_name(view: View, score: str) -> str:
    """An arrow says which way is better."""
    return view.label(score) + {True: " ↑", False: " ↓", None: ""}[view.results.measures[score].higher_is_better]
