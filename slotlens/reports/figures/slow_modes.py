"""Figures of slow modes: update gates by object type, and rho, the correlation between two slots' gates.

The update gate is the share of each slot dimension that the GRU replaces in an iteration, and slow modes are the
dimensions that it changes least. An object type is one combination of factors, such as shape and colour. The results (a
`View`) give rho for each series, a model under a strategy, and each variant: `PAPER`, or a control of it.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.path import Path
from matplotlib.ticker import MaxNLocator
from matplotlib.transforms import ScaledTranslation

from slotlens.analyses.columns import DIFFERENT, LAST_ITERATION, PAPER, SAME, SLOW_MODE_RHO, STANDARDISED
from slotlens.analyses.controls import Role, drawn_variants, variant_name, variants_of
from slotlens.reports import captions
from slotlens.reports.captions import sentences
from slotlens.reports.estimates import Estimate
from slotlens.reports.figures.display import Display, Grid, Panel, choose_controls, choose_panels
from slotlens.reports.figures.plotting.axis import SpacedLocator, set_row_axis, set_value_axis
from slotlens.reports.figures.plotting.curves import plot_curve
from slotlens.reports.figures.plotting.dot_plot import estimate_table, plot_dots, plot_intervals, series_offsets
from slotlens.reports.figures.plotting.fitting import wrap, wrap_small
from slotlens.reports.figures.plotting.grids import PanelGrid
from slotlens.reports.figures.plotting.legends import Legend, LegendKey, series_keys, shape_marker
from slotlens.reports.figures.plotting.overlap import merge_coinciding
from slotlens.reports.series import Series
from slotlens.reports.style.palette import GREY, INK
from slotlens.reports.style.style import Style
from slotlens.reports.text import RHO, join_words, sentence_case
from slotlens.reports.view import View
from slotlens.task_pairs import TaskPair

RHO_MEANING = captions.details(
    f"{RHO} is the Spearman correlation, over dimensions, between the update gates of two slots."
)
IDENTICAL_MEANING = captions.details("Identical objects agree in every factor.")
PAIRING_LABELS = {SAME: "Identical objects", DIFFERENT: "Different objects"}
MARKER_STYLES: dict[str, dict[str, Any]] = {
    SAME: {"markeredgewidth": 0.6},
    DIFFERENT: {"markeredgewidth": 0.6, "markerfacecolor": "white"},
}
ITERATION = "iteration_"
"""The start of the variants that rank one iteration's gates."""
MAP_PANEL = "map"
MAX_MAP_TICKS = 12
HISTOGRAM_PANELS = {
    "rho": (PAPER, f"{RHO} of the gates"),
    "standardised": (STANDARDISED, f"{RHO}, standardised"),
    "last_iteration": (LAST_ITERATION, f"{RHO}, last iteration"),
}
"""The variant and the axis label of each panel."""
HISTOGRAM_STYLES: dict[str, dict[str, Any]] = {
    DIFFERENT: {"facecolor": "#e8e8e8", "edgecolor": "#888888", "linewidth": 0.5},
    SAME: {"facecolor": to_rgba("#882255", 0.4), "edgecolor": "#882255", "linewidth": 1.0},
}


class MapAboveHistograms:
    """The grid of a narrow figure, in which the first panel has a row to itself."""

    def create(self, style: Style, panels: Sequence[Panel], legend: Legend) -> tuple[Figure, list[Axes]]:
        figure = style.canvas(3 + legend.height)
        mosaic: list[Any] = [[0] * (len(panels) - 1), list(range(1, len(panels)))]
        cells = figure.subplot_mosaic(mosaic, height_ratios=[3, 2])
        legend.add_below_figure(figure)
        return figure, list(cells.values())


def gates(view: View) -> Iterator[Display]:
    """Draw a map of the update gates and histograms of rho, for the first seed of each series."""
    for series in view.series:
        object_types = _first_seed_rows(view, "gates_by_type", series).dropna(axis=1, how="all")
        if not len(object_types):
            continue
        factors = object_types[[name for name in view.results.factors if name in object_types]]
        gate_means = object_types.filter(regex=r"^z\d+$")
        gate_means = gate_means[gate_means.mean().sort_values(kind="stable").index]
        histograms = rho_histograms(view, series)
        data = pd.concat([pd.concat([factors.assign(panel=MAP_PANEL), gate_means.round(3)], axis=1), histograms])

        filled = set(histograms.loc[histograms["pairs"] > 0, "panel"])
        available = [MAP_PANEL, *(name for name, (variant, _) in HISTOGRAM_PANELS.items() if variant in filled)]
        names = choose_panels(view.style, available, [name for name in available if name != "last_iteration"])
        panels = []
        for name in names:
            if name == MAP_PANEL:
                panels.append(_map_panel(view, gate_means, factors.iloc[:, 0]))
            else:
                variant, xlabel = HISTOGRAM_PANELS[name]
                rows = histograms[histograms["panel"] == variant]
                panels.append(Panel(partial(plot_rho_histograms, rows, xlabel=xlabel, xlim=rho_range(rows))))

        grid: Grid = PanelGrid(len(names), 1.7, width_ratios=[2.3 if name == MAP_PANEL else 1 for name in names])
        if view.style.is_narrow and len(names) > 2 and names[0] == MAP_PANEL:
            grid = MapAboveHistograms()
        legend = Legend(histogram_keys(histograms) if names != [MAP_PANEL] else [], view.style.width)
        caption = _gates_caption(view, series, object_types, names)
        yield Display(view.style, data, panels, grid, caption, legend, suffix=series.slug)


def rho_histograms(view: View, series: Series) -> pd.DataFrame:
    """Return the first seed's histograms of rho. `panel` is the variant, and `by` the kind of pair."""
    bins = _first_seed_rows(view, "rho_histogram", series)
    bins = bins.reindex(columns=["by", "left", "right", "pairs", "variant"]).rename(columns={"variant": "panel"})
    totals = bins.groupby(["panel", "by"])["pairs"].transform("sum").clip(lower=1)
    return bins.assign(density=bins["pairs"] / (bins["right"] - bins["left"]) / totals)


def histogram_keys(histograms: pd.DataFrame) -> list[LegendKey]:
    filled = set(histograms.loc[histograms["pairs"] > 0, "by"])
    return [(Patch(**HISTOGRAM_STYLES[by]), label) for by, label in PAIRING_LABELS.items() if by in filled]


def rho_range(*histograms: pd.DataFrame) -> tuple[float, float]:
    """Return a range for one variant's `rho_histograms` that leaves out a thousandth of the pairs at each end."""
    ends = []
    for _, bins in (group for data in histograms for group in data.groupby("by")):
        if bins["pairs"].sum():
            first, last = np.searchsorted(bins["pairs"].cumsum() / bins["pairs"].sum(), [0.001, 0.999])
            ends += [bins["left"].iloc[first], bins["right"].iloc[last]]
    return min(ends) - 0.03, max(ends) + 0.03


def plot_rho_histograms(data: pd.DataFrame, ax: Axes, *, xlabel: str, xlim: tuple[float, float]) -> None:
    """Draw one variant's `rho_histograms`."""
    for by, options in HISTOGRAM_STYLES.items():
        bins = data[data["by"] == by]
        if not bins["pairs"].sum():
            continue
        edges = np.array([*bins["left"], bins["right"].iloc[-1]])
        # Two bins become one, since the stored ones are noisy.
        density = bins["density"].to_numpy().reshape(-1, 2).mean(axis=1)
        ax.stairs(density, edges[::2], fill=True, label=PAIRING_LABELS[by], **options)
    ax.set(xlabel=xlabel, ylabel="Density", yticks=[], xlim=xlim)
    ax.xaxis.set_major_locator(SpacedLocator(4))


def plot_gate_map(
    data: pd.DataFrame, ax: Axes, *, ticks: Mapping[float, str | Path], last_rows: Sequence[int], ylabel: str
) -> None:
    """Draw gates of shape (n_object_types, n_dimensions).

    `ticks` has a name or an outline for some rows, and a white line follows each of `last_rows`.
    """
    low, high = np.quantile(data, [0.02, 0.98])  # gates often crowd into a small part of [0, 1]
    image = ax.imshow(data, aspect="auto", interpolation="nearest", cmap="magma", vmin=low, vmax=high)
    colour_bar = ax.figure.colorbar(image, ax=ax, label="Update gate z", pad=0.02, aspect=22, extend="both")
    colour_bar.outline.set_linewidth(0.5)
    colour_bar.ax.locator_params(nbins=4)

    names = {row: tick for row, tick in ticks.items() if isinstance(tick, str)}
    ax.set_yticks(list(names), list(names.values()))
    if not names:
        beside = ax.get_yaxis_transform() + ScaledTranslation(-0.09, 0, ax.figure.dpi_scale_trans)
        mark = partial(ax.plot, color=INK, markersize=9, markeredgewidth=0, transform=beside, clip_on=False)
        for row, outline in ticks.items():
            mark(0, row, marker=outline, scalex=False)
        ax.yaxis.labelpad = 14
    if last_rows:
        ax.hlines(np.add(last_rows, 0.5), -0.5, data.shape[1] - 0.5, color="white", linewidth=0.6)
    ax.set(xlabel="Slot dimension, slowest first", ylabel=ylabel)
    ax.locator_params(axis="x", nbins=5, integer=True)


def _map_panel(view: View, gate_means: pd.DataFrame, factor: pd.Series) -> Panel:
    """Return the map's panel, with its rows marked by their value of the factor that they are first sorted by."""
    by = str(factor.name)
    rows_by_value = pd.Series(np.arange(len(factor))).groupby(factor.to_numpy(), sort=False)
    ticks: dict[float, str | Path] = {}
    for value, middle in rows_by_value.mean().items():
        if middle - max(ticks, default=-np.inf) >= len(factor) / MAX_MAP_TICKS:  # a line of text from the last tick
            outline = None if view.names.custom_values(by) else shape_marker(view, by, value)
            ticks[middle] = view.names.value(by, value) if outline is None else outline
    last_rows = rows_by_value.max().tolist()[:-1] if rows_by_value.ngroups <= 2 * MAX_MAP_TICKS else []
    ylabel = wrap(f"Objects, by {view.names.factor(by)}", 1.4)
    return Panel(partial(plot_gate_map, gate_means, ticks=ticks, last_rows=last_rows, ylabel=ylabel))


def _gates_caption(view: View, series: Series, object_types: pd.DataFrame, panels: list[str]) -> str:
    pair = TaskPair.parse(object_types["task_pair"].iloc[0])
    factors = [view.names.factor(name) for name in view.results.factors if name in object_types]
    origin = f" of task {pair.evaluated}, encoded after task {pair.trained}" if view.has_tasks else ""
    within = " from one task and checkpoint" if view.has_tasks else ""
    gate_map = sentences(
        f"Map: mean gate of {len(object_types)} object types{origin}; a low z is slow.",
        captions.details(
            "The update gate z is the share of a dimension that an iteration replaces.",
            f"A row of its map is a mean over iterations and slots, and rows are sorted by {join_words(factors)}.",
        ),
    )
    histograms = sentences(
        f"Histograms: rank correlation {RHO} of two slots' gates.",
        RHO_MEANING,
        captions.details(f"Its histograms take random pairs of slots{within}."),
        IDENTICAL_MEANING,
    )
    return sentences(
        f"Update gates of {series.label}, seed {series.seeds[0]}.",
        gate_map if MAP_PANEL in panels else "",
        histograms if panels != [MAP_PANEL] else "",
        captions.controls([STANDARDISED]) if "standardised" in panels else "",
        captions.setting(view),
    )


def _first_seed_rows(view: View, table: str, series: Series) -> pd.DataFrame:
    rows = view.rows(table, series)
    return rows[rows["seed"] == series.seeds[0]]


def rho_controls(view: View) -> Iterator[Display]:
    """Show if slots of identical objects share slow modes more than others do: by control, iteration and factor."""
    controls = variants_of(SLOW_MODE_RHO, (Role.MAIN, Role.REFERENCE, Role.NULL, Role.ATTRIBUTION))
    measured = [variant for series in view.series for variant in view.measured(series, SLOW_MODE_RHO, "variant")]
    iterations = [variant for variant in dict.fromkeys(measured) if variant.startswith(ITERATION)]
    data = rho_table(view, controls + iterations)
    if data.empty:
        return
    has_values = set(data["row"])
    rows = choose_controls(view.style, [row for row in controls if row in has_values], drawn_variants(SLOW_MODE_RHO))
    factor_labels = {f"one_factor:{by}": sentence_case(view.names.factor(by)) for by in view.results.factors}
    factor_labels = {row: label for row, label in factor_labels.items() if row in has_values}
    shown, merge_note = merge_coinciding(view, data, ["panel", "row"])

    plots = {}
    if rows:
        plots["controls"] = partial(plot_rho_by_control, data, shown=shown, rows=rows)
    if len(iterations) > 1:
        plots["iterations"] = partial(plot_rho_by_iteration, data[data["row"].isin(iterations)], shown=shown)
    if len(factor_labels) > 1:
        factor_rows = data[data["row"].isin(list(factor_labels))]
        plots["factors"] = partial(plot_rho_by_factor, factor_rows, shown=shown, row_labels=factor_labels)
    names = choose_panels(view.style, list(plots), list(plots)[:2])
    if not names:
        return

    keys = series_keys(shown, with_lines=False) if len(shown) > 1 else []
    if names != ["factors"]:
        colour = shown[0].colour if len(shown) == 1 else GREY
        for by, label in PAIRING_LABELS.items():
            keys.append(
                (Line2D([], [], marker="o", linestyle="none", color=colour, markersize=4, **MARKER_STYLES[by]), label)
            )
    yield Display(
        view.style,
        data,
        panels=[Panel(plots[name]) for name in names],
        grid=PanelGrid(1 if view.style.is_narrow else len(names), max(1.5, 0.45 + len(rows) * 0.06 * len(shown))),
        caption=_rho_caption(view, rows if "controls" in names else [], merge_note),
        legend=Legend(keys, view.style.width, handle_length=0.8),
    )


def rho_table(view: View, variants: list[str]) -> pd.DataFrame:
    """Return mean rho in the first task pair, for `variants` and for objects that differ in one factor alone.

    `panel` is the kind of pair, and `row` is a variant, or `VARIANT:FACTOR`.
    """

    def estimate(series: Series, by: str, row: str) -> Estimate:
        variant, _, factor = row.partition(":")
        if factor and by == SAME:
            return Estimate()
        return view.estimate(series, SLOW_MODE_RHO, variant, view.pairs[0], factor or by)

    factors = [f"{kind}:{by}" for kind in ("one_factor", "one_factor_standardised") for by in view.results.factors]
    return estimate_table(view, PAIRING_LABELS, variants + factors, estimate)


def plot_rho_by_control(data: pd.DataFrame, ax: Axes, *, shown: Sequence[Series], rows: list[str]) -> None:
    """Draw rho for identical and for different objects, joined by a pale band, since their gap is the finding."""
    for series, offset in zip(shown, series_offsets(len(shown)), strict=True):
        values = data[data["series"] == series.csv_label]
        y = np.arange(len(rows)) + offset
        ends = {by: values[values["panel"] == by].set_index("row").reindex(rows) for by in PAIRING_LABELS}
        ax.hlines(y, ends[DIFFERENT]["value"], ends[SAME]["value"], color=series.colour, alpha=0.3, linewidth=3)
        for by, size in ((DIFFERENT, 4.2), (SAME, 3.2)):
            plot_intervals(ends[by], ax, y, series.colour, 5.5 if len(shown) < 3 else 3)
            ax.plot(ends[by]["value"], y, series.marker, color=series.colour, markersize=size, **MARKER_STYLES[by])
    set_row_axis(ax, [wrap_small(variant_name(row), 1.1) for row in rows])
    set_value_axis(ax, min(ax.dataLim.x0, -1e-6), max(ax.dataLim.x1, 0.1))
    ax.set_xlabel(f"Slow-mode correlation, {RHO}")


def plot_rho_by_iteration(data: pd.DataFrame, ax: Axes, *, shown: Sequence[Series]) -> None:
    data = data.assign(x=data["row"].str.removeprefix(ITERATION).astype(int))
    for series in shown:
        for by, linestyle in ((DIFFERENT, "--"), (SAME, "-")):
            plot_curve(data[data["panel"] == by], ax, series, linestyle=linestyle, linewidth=0.8, **MARKER_STYLES[by])
    ax.set(xlabel="Iteration", ylabel=f"{RHO} of that iteration's gates")
    ax.xaxis.set_major_locator(MaxNLocator(9, integer=True))
    ax.locator_params(axis="y", nbins=4)
    ax.grid(axis="y")


def plot_rho_by_factor(data: pd.DataFrame, ax: Axes, *, shown: Sequence[Series], row_labels: Mapping[str, str]) -> None:
    plot_dots(data, ax, shown, list(row_labels), bars=True)
    for line in ax.lines:
        line.set(**MARKER_STYLES[DIFFERENT])
    set_row_axis(ax, [wrap_small(label, 0.8) for label in row_labels.values()])
    set_value_axis(ax, min(ax.dataLim.x0, 0), 1)
    ax.set_xlabel(f"{RHO}, if only this differs")


def _rho_caption(view: View, controls: list[str], merge_note: str) -> str:
    pair = captions.in_brackets(view, view.pairs[0])
    return sentences(
        f"Mean rank correlation {RHO} of two slots' update gates{pair}, for identical and for different objects.",
        RHO_MEANING,
        IDENTICAL_MEANING,
        captions.details("Gates are averaged over iterations unless one is named."),
        captions.controls(controls),
        captions.model(view),
        merge_note,
        captions.uncertainty(view, "error bars and bands"),
        captions.setting(view),
    )
