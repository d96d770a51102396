"""Update gates by object type, and the distributions of rho."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from slotlens.errors import SlotlensError
from slotlens.reports.figures.parts import Legend, ReportFigure, line_key
from slotlens.reports.style import PALETTE
from slotlens.reports.text import RHO, listed
from slotlens.reports.view import View, sentences
from slotlens.store.results import DIFFERENT, LAST_ITERATION, PAPER, SAME

PAIRINGS = {SAME: (PALETTE[5], "same factors"), DIFFERENT: (PALETTE[0], "different factors")}


def draw(view: View) -> Iterator[ReportFigure]:
    for series in view.series:
        seed = series.seeds[0]
        types = view.rows("gates_by_type", series).query(f"seed == {seed}").dropna(axis=1, how="all")
        if not len(types):
            continue
        legend = Legend([(line_key(colour), name) for colour, name in PAIRINGS.values()], view.style.width)
        figure = view.style.canvas((3 if view.style.is_narrow else 2.6) + legend.height)
        if view.style.is_narrow:
            panels = figure.subplot_mosaic("MMM;PLS", height_ratios=[3, 2])
        else:
            panels = figure.subplot_mosaic("MP;ML;MS", width_ratios=[3, 2])
        legend.below(figure)
        factors = [name for name in view.results.factors if name in types]
        histograms = view.rows("rho_histogram", series).query(f"seed == {seed}")
        tables = [
            _heat_map(panels["M"], types, factors),
            _distribution(panels["P"], histograms, PAPER, f"{RHO}, mean gates"),
            _distribution(panels["L"], histograms, LAST_ITERATION, f"{RHO}, last iteration"),
            _distribution(panels["S"], histograms, "standardised", f"{RHO}, standardised"),
        ]
        caption = sentences(
            f"Update gates of {series.label}, seed {seed}.",
            "Map: z, the share given to the new candidate, averaged over iterations and over the slots of each of "
            f"{len(types)} object types at {types['task_pair'].iloc[0]}, sorted by {listed(factors)}.",
            f"Curves: Spearman {RHO} between slow-mode ranks, over random pairs of slots from one task pair: for the "
            "mean gates, for those of the last iteration, and for the mean without each dimension's bias.",
            view.setting,
        )
        yield ReportFigure(figure, pd.concat(tables), caption, series.slug)


def map_panel(axes: Axes, view: View) -> None:
    """The gates of the first series, by object type."""
    types = view.rows("gates_by_type", view.series[0])
    if not len(types):
        raise SlotlensError("These results have no update gates with factors to sort them by.")
    types = types[types["seed"] == view.series[0].seeds[0]].dropna(axis=1, how="all")
    _heat_map(axes, types, [name for name in view.results.factors if name in types])


def _heat_map(axes: Axes, types: pd.DataFrame, factors: list[str]) -> pd.DataFrame:
    gates = types.filter(regex=r"^z\d+$")
    gates = gates[gates.mean().sort_values(kind="stable").index].round(3)
    image = axes.imshow(gates, aspect="auto", interpolation="nearest", cmap="cividis", vmin=0, vmax=1)
    bar = axes.figure.colorbar(image, ax=axes, label="Update gate z", pad=0.02, aspect=25)
    bar.outline.set_linewidth(0.5)
    places = pd.Series(np.arange(len(types))).groupby(types[factors[0]].to_numpy(), sort=False)
    middles = places.mean()[:: -(-places.ngroups // 15)]
    axes.set_yticks(middles, [str(value) for value in middles.index])
    axes.hlines(places.max()[:-1] + 0.5, -0.5, gates.shape[1] - 0.5, color="white", linewidth=0.5)
    axes.set(xlabel="Slot dimension, slowest first", ylabel=f"Object types, by {factors[0]}")
    return pd.concat([types[factors].assign(panel="map"), gates], axis=1)


def _distribution(axes: Axes, histograms: pd.DataFrame, variant: str, label: str) -> pd.DataFrame:
    tables = []
    for by, (colour, _) in PAIRINGS.items():
        rows = histograms[(histograms["variant"] == variant) & (histograms["by"] == by)]
        density = rows["pairs"] / (rows["right"] - rows["left"]) / max(rows["pairs"].sum(), 1)
        axes.stairs(density, [*rows["left"], rows["right"].iloc[-1]], color=colour, linewidth=1)
        tables.append(rows[["by", "left", "right", "pairs"]].assign(panel=variant, density=density))
    axes.set(xlabel=label, ylabel="Density", xlim=(-1.02, 1.02), xticks=[-1, 0, 1])
    return pd.concat(tables)
