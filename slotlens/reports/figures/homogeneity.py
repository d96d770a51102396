"""The density of Eq. 1, and purity against k for each label."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import NullLocator, ScalarFormatter

from slotlens.errors import SlotlensError
from slotlens.reports.figures.curves import draw_curve, name_series
from slotlens.reports.figures.parts import Legend, ReportFigure, even_columns, line_key, panel_grid
from slotlens.reports.style import INK
from slotlens.reports.view import Series, View, headline_variant, label_name, sentences
from slotlens.store.results import ALL, PAPER, PURITY

DENSITY_BINS = 50
LINES = {PAPER: ((), "purity"), "no_twins": ((4, 2), "without twins"), "chance": ((1, 2), "chance")}
"""Dash lengths in points, and names."""


def draw(view: View, variants: Sequence[str] = tuple(LINES)) -> Iterator[ReportFigure]:
    if not view.labels:
        return
    has_density = len(view.results.table("similarity_histogram")) > 0
    count = has_density + len(view.labels)
    entries = [(line_key(series.colour), series.label + series.mark) for series in view.series]
    legend = Legend(
        [*entries, *((line_key(INK, (0, dashes)), name) for dashes, name in map(LINES.__getitem__, variants))],
        view.style.width,
        2.2,
    )
    figure, panels = panel_grid(view.style, count, even_columns(count, 2 if view.style.is_narrow else 3), 1.35, legend)
    tables = [_density(panels[0], view)] if has_density else []
    tables += [_purity(axes, view, by, variants) for axes, by in zip(panels[has_density:], view.labels, strict=True)]
    caption = sentences(
        f"Density over slots of the mean cosine to the k = {view.k} nearest slots of other task pairs." * has_density,
        "Purity: the share of a slot's k nearest slots, by cosine, that have its label.",
        "By factor, a slot's own object at another checkpoint is no neighbour." if view.marks else "",
        view.equal_n,
        "Twins are slots whose objects agree in every factor." * ("no_twins" in variants),
        view.uncertainty("bands") if pd.concat(tables)["low"].notna().any() else "One seed.",
        view.marks,
        view.setting,
    )
    yield ReportFigure(
        figure, pd.concat(tables)[["panel", "series", "variant", "x", "value", "low", "high", "n"]], caption
    )


def density_panel(axes: Axes, view: View) -> None:
    if not len(view.results.table("similarity_histogram")):
        raise SlotlensError("Inter-task similarity needs two task pairs or more.")
    _density(axes, view)
    name_series(axes)


def purity_panel(axes: Axes, view: View, by: str | None = None) -> None:
    _purity(axes, view, view.choose(by, view.labels, "label"), tuple(LINES))
    name_series(axes)


def _density(axes: Axes, view: View) -> pd.DataFrame:
    fine = view.results.table("similarity_histogram")
    step = (fine["right"] - fine["left"]).iloc[0]
    width = step * np.ceil((fine["right"].max() - fine["left"].min()) / step / DENSITY_BINS)
    edges = np.arange(fine["right"].max(), fine["left"].min() - width + step / 2, -width)[::-1]
    tables = []
    for series in view.series:
        if len(rows := view.rows("similarity_histogram", series)):
            density = np.histogram(rows["left"] + step / 2, edges, weights=rows["slots"], density=True)[0]
            axes.stairs(density, edges, color=series.colour, linewidth=_line_width(view, series), label=series.label)
            numbers = {"x": edges[:-1] + width / 2, "value": density, "n": rows["slots"].sum()}
            tables.append(pd.DataFrame({"panel": "density", "series": series.label, "variant": PAPER, **numbers}))
    axes.set(xlabel=f"Inter-task similarity, k = {view.k}", ylabel="Density")
    return pd.concat(tables)


def _purity(axes: Axes, view: View, by: str, variants: Sequence[str]) -> pd.DataFrame:
    ks = sorted(view.results.measurements.query("metric == 'purity'")["k"].unique())
    tables = []
    for series in view.series:
        width = _line_width(view, series)
        for variant in variants:
            dashes = LINES[variant][0]
            shown = headline_variant(by) if variant == PAPER else variant
            shown = shown if variant == "chance" else view.compared(shown)
            estimates = [view.estimate(series, PURITY, shown, ALL, by, k) for k in ks]
            # Dashes scale with the width, so this keeps those of coinciding lines in step.
            style = (0, tuple(length / width for length in dashes))
            look = {"linestyle": style, "linewidth": width, "marker": "o" if len(ks) == 1 else None}
            look["label"] = series.label if variant == PAPER else LINES[variant][1]
            curve = draw_curve(axes, series, ks, estimates, band=variant != "chance", **look)
            tables.append(curve.assign(panel=f"purity by {by}", variant=shown))
    axes.set(xscale="log", xlabel="k", ylabel=f"Purity by {label_name(by)}", ylim=(-0.02, 1.02))
    axes.set_xticks(ks if len(ks) <= 7 else ks[::3])
    axes.xaxis.set(major_formatter=ScalarFormatter(), minor_locator=NullLocator())
    return pd.concat(tables)


def _line_width(view: View, series: Series) -> float:
    """A model's strategies often coincide, since DPR leaves slots as they are: its first line is the wider one."""
    lines = [each for each in view.series if each.model == series.model]
    return 1.9 if len(lines) > 1 and series == lines[0] else 0.9
