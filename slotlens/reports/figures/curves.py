"""A curve of estimates with its band."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from slotlens.reports.view import Estimate, Series


def draw_curve(
    axes: Axes, series: Series, places: Sequence[int], estimates: Sequence[Estimate], *, band: bool = True, **look: Any
) -> pd.DataFrame:
    """Draw it, and return its numbers."""
    table = pd.DataFrame(estimates).assign(series=series.label, x=places)[["series", "x", "value", "low", "high", "n"]]
    table = table.dropna(subset="value")
    axes.plot(table["x"], table["value"], **{"color": series.colour, "label": series.label, **look})
    if band:
        axes.fill_between(
            table["x"], table["low"], table["high"], color=look.get("color", series.colour), alpha=0.18, linewidth=0
        )
    return table if band else table.assign(low=np.nan, high=np.nan)


def name_series(axes: Axes) -> None:
    """A legend for a panel that stands alone, if it has more than one thing to tell apart."""
    handles, labels = axes.get_legend_handles_labels()
    if len(keys := dict(reversed(list(zip(labels, handles, strict=True))))) > 1:
        axes.legend(list(keys.values())[::-1], list(keys)[::-1], frameon=False, fontsize="small")


def score_axis(axes: Axes, score: str) -> None:
    axes.set_ylim(min(0, axes.get_ylim()[0]), None if score == "mse" else 1.03)
    axes.grid(axis="y")
