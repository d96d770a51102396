"""Figures of homogeneity: the density of inter-task similarity, and purity against k and against the sample size.

Slots are homogeneous if those of like objects lie together. Purity is the share of a slot's k nearest slots with its
label, which is a factor such as shape, or its task pair (one task's images under one checkpoint). Twins are objects
that agree in every factor, and `NO_TWINS` bars them as neighbours. From the results, a `View`, each series (a model
under a training strategy) gets a curve.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.ticker import NullLocator

from slotlens.analyses.columns import ALL, CHANCE, NO_TWINS, PAPER, PURITY, PURITY_CEILING
from slotlens.analyses.controls import at_equal_n, chance_variant, variant_name
from slotlens.reports import captions
from slotlens.reports.captions import sentences
from slotlens.reports.estimates import Estimate
from slotlens.reports.figures.display import Display, Panel, choose_controls, choose_panels
from slotlens.reports.figures.plotting.axis import SpacedLocator, set_fraction_axis
from slotlens.reports.figures.plotting.curves import concat_curves, curve_table, plot_chance_lines, plot_curve
from slotlens.reports.figures.plotting.fitting import even_columns, wrap
from slotlens.reports.figures.plotting.grids import PanelGrid
from slotlens.reports.figures.plotting.legends import Legend, chance_key, line_handle, series_keys
from slotlens.reports.figures.plotting.overlap import TOLERANCE, merge_coinciding
from slotlens.reports.series import Series
from slotlens.reports.style.palette import GREY
from slotlens.reports.text import sentence_case
from slotlens.reports.view import View

DENSITY_PANEL = "similarity"
N_DENSITY_BINS = 40
DASHED = (0, (3, 1.5))
MAX_SERIES_WITH_CONTROL = 2
"""With more series than this, a second curve for each would hide the first."""
DASH_DOTTED = (0, (5, 1.2, 0.8, 1.2))

# The curves of a purity panel are named HEADLINE, NO_TWINS, CHANCE, NO_TWINS_CHANCE and PURITY_CEILING.
# `_curve_variant` says which variant each one draws.
HEADLINE = "headline"
NO_TWINS_CHANCE = "chance without twins"
SECOND_CHANCE = "Where chance differs without identical objects, the curves of purity show it as grey dots."


def homogeneity(view: View, controls: Sequence[str] = (NO_TWINS, CHANCE)) -> Iterator[Display]:
    """Draw the density of the inter-task similarity, and purity against k for each label."""
    if not view.labels:
        return
    curves = pd.concat(purity_curves(view, by, curve) for by in view.labels for curve in (HEADLINE, *controls))
    measured = [by for by in view.labels if _has_curve(view, curves, by, HEADLINE)]
    if not measured:
        return
    densities, bin_width = similarity_densities(view)
    names = choose_panels(view.style, [DENSITY_PANEL, *measured] if len(densities) else measured)
    labels = [name for name in names if name != DENSITY_PANEL]
    shown, merge_note = merge_coinciding(view, curves, ["panel", "variant", "x"])

    available = [curve for curve in controls if any(_has_curve(view, curves, by, curve) for by in view.labels)]
    default = available if len(shown) <= MAX_SERIES_WITH_CONTROL else [CHANCE]
    drawn = choose_controls(view.style, available, default) if labels else []
    if NO_TWINS in drawn and CHANCE in drawn:
        drawn.append(NO_TWINS_CHANCE)
        curves = pd.concat([curves, *(purity_curves(view, by, NO_TWINS_CHANCE) for by in labels)])
    if CHANCE in drawn and (ceilings := _ceilings_under_one(view, labels)):
        drawn.append(PURITY_CEILING)
        curves = pd.concat([curves, *ceilings])
    data = pd.concat([densities, curves])[["panel", "series", "variant", "x", "value", "low", "high", "n"]]

    # Many curves need larger panels.
    n_columns = even_columns(len(names), max(3, int(view.style.width / (1.05 if len(shown) < 4 else 1.7))))
    panel_width = view.style.width / n_columns
    panels = []
    for name in names:
        if name == DENSITY_PANEL:
            rows = data[data["panel"] == "density"]
            panels.append(Panel(partial(plot_density, rows, shown=shown, bin_width=bin_width, width=panel_width)))
        else:
            variants = {curve: _curve_variant(view, name, curve) for curve in (HEADLINE, *drawn)}
            plot = partial(plot_purity, data[data["panel"] == f"purity by {name}"], shown=shown, variants=variants)
            panels.append(_purity_panel(view, plot, name, len(labels), panel_width))

    keys = series_keys(shown)
    if NO_TWINS in drawn:
        keys.append((line_handle(shown[0].colour if len(shown) == 1 else GREY, DASHED), variant_name(NO_TWINS)))
    if CHANCE in drawn:
        keys.append(chance_key())
    if PURITY_CEILING in drawn:
        keys.append((line_handle(GREY, DASH_DOTTED), "Ceiling"))
    caption = _homogeneity_caption(view, data, names, drawn, merge_note)
    legend = Legend(keys, view.style.width, handle_length=2.2)
    yield Display(view.style, data, panels, PanelGrid(n_columns, 1.45), caption, legend)


def similarity_densities(view: View) -> tuple[pd.DataFrame, float]:
    """Return each series' histogram of the inter-task similarity, with the bins' middles as `x`, and their width."""
    histograms = {series: view.rows("similarity_histogram", series) for series in view.series}
    histograms = {series: rows for series, rows in histograms.items() if len(rows)}
    if not histograms:
        return pd.DataFrame(), np.nan
    stored = pd.concat(histograms.values())
    step = (stored["right"] - stored["left"]).iloc[0]
    # The bins suit the bulk of the slots, however far a few of them lie.
    start = min(_first_percentile(rows["left"], rows["slots"]) for rows in histograms.values())
    width = step * np.ceil((stored["right"].max() - start) / step / N_DENSITY_BINS)
    edges = np.arange(stored["right"].max(), stored["left"].min() - width + step / 2, -width)[::-1]
    tables = []
    for series, rows in histograms.items():
        density = np.histogram(rows["left"] + step / 2, edges, weights=rows["slots"], density=True)[0]
        table = pd.DataFrame({"x": edges[:-1] + width / 2, "value": density, "n": rows["slots"].sum()})
        tables.append(table.assign(panel="density", series=series.csv_label, variant=PAPER))
    return pd.concat(tables), width


def purity_curves(view: View, by: str, curve: str) -> pd.DataFrame:
    """Return one curve of purity by a label, with k as `x`, for every series."""
    rows = view.results.measurements
    ks = sorted(rows.loc[rows["metric"] == PURITY, "k"].unique())
    variant = _curve_variant(view, by, curve)
    table = concat_curves(
        [curve_table(series, ks, [purity_estimate(view, series, by, variant, k) for k in ks]) for series in view.series]
    )
    if curve in (CHANCE, NO_TWINS_CHANCE, PURITY_CEILING):
        table = table.assign(low=np.nan, high=np.nan)
    return table.assign(panel=f"purity by {by}", variant=variant)


def purity_estimate(view: View, series: Series, by: str, variant: str, k: int | None = None) -> Estimate:
    """Return a purity, except that without twins for a factor that decides all others, as a category does.

    All slots of one label are then twins, so that purity and its chance level are 0 for any model.
    """
    twinless_chance = str(chance_variant(NO_TWINS))
    if variant in (NO_TWINS, at_equal_n(NO_TWINS), twinless_chance):
        chance = view.estimate(series, PURITY, twinless_chance, ALL, by, view.k)
        if list(view.results.factors) == [by] or chance.value == 0:
            return Estimate()
    estimate = view.estimate(series, PURITY, variant, ALL, by, k or view.k)
    return estimate if estimate.exists else Estimate()


def plot_density(data: pd.DataFrame, ax: Axes, *, shown: list[Series], bin_width: float, width: float) -> None:
    """Draw `similarity_densities` on a panel that is `width` inches wide."""
    data = data.astype({"x": float, "value": float})
    starts = []
    for series in shown:
        bins = data[data["series"] == series.csv_label]
        if bins.empty:
            continue
        edges = [*(bins["x"] - bin_width / 2), bins["x"].iloc[-1] + bin_width / 2]
        fill = to_rgba(series.colour, 0.2 if len(shown) < 4 else 0)
        ax.stairs(bins["value"], edges, fill=True, facecolor=fill, edgecolor=series.colour, linewidth=0.8)
        if len(shown) > 1:  # for print in grey
            peak = bins.iloc[bins["value"].argmax()]
            ax.plot(peak["x"], peak["value"], series.marker, color=series.colour, markeredgewidth=0)
        starts.append(_first_percentile(bins["x"], bins["value"]))
    ax.set_xlim(min(starts) - 2 * bin_width, data["x"].max() + bin_width)
    ax.set(xlabel=wrap("Inter-task similarity", width - 0.1), ylabel="Density of slots", yticks=[])
    ax.xaxis.set_major_locator(SpacedLocator(4))
    ax.ticklabel_format(axis="x", useOffset=False)


def plot_purity(data: pd.DataFrame, ax: Axes, *, shown: list[Series], variants: Mapping[str, str]) -> None:
    """Draw one label's `purity_curves`. `variants` gives the variant of each curve to draw."""
    curves = {curve: data[data["variant"] == variant] for curve, variant in variants.items()}
    for series in shown:
        plot_curve(curves[HEADLINE], ax, series)
        if NO_TWINS in curves:
            label = variant_name(NO_TWINS)
            plot_curve(curves[NO_TWINS], ax, series, linestyle=DASHED, marker="_", linewidth=0.9, label=label)
    if CHANCE in curves:
        levels = curves[CHANCE].groupby("series")["value"].mean()
        plot_chance_lines(levels, ax, shown)
    if NO_TWINS_CHANCE in curves:
        other_levels = curves[NO_TWINS_CHANCE].groupby("series")["value"].mean()
        differs = (other_levels - levels.reindex(other_levels.index)).abs() > TOLERANCE
        plot_chance_lines(other_levels[differs], ax, shown, GREY)
    if len(ceilings := curves.get(PURITY_CEILING, data[:0])):
        _plot_ceilings(ceilings, ax, shown)

    ks = sorted(set(map(int, data["x"])))
    ticks = [k for k in ks if str(k).strip("0") == "1"]  # powers of ten
    if len(ticks) <= 2:
        ticks = sorted({ks[0], ks[len(ks) // 2], ks[-1]})
    ax.set(xscale="log", xlabel="Neighbours, k")
    ax.set_xticks(ticks, list(map(str, ticks)))
    ax.xaxis.set_minor_locator(NullLocator())
    set_fraction_axis(ax)


def _ceilings_under_one(view: View, labels: Sequence[str]) -> list[pd.DataFrame]:
    ceilings = [purity_curves(view, by, PURITY_CEILING) for by in labels if by != "task_pair"]
    return [rows for rows in ceilings if (rows["value"] < 1 - TOLERANCE).any()]


def _plot_ceilings(data: pd.DataFrame, ax: Axes, shown: list[Series]) -> None:
    """Draw each series' ceiling, or one grey line if they coincide."""
    by_k = data.groupby("x")["value"]
    are_alike = (by_k.max() - by_k.min()).max() <= 2 * TOLERANCE  # closer ones would blur into one line
    for series in shown[:1] if are_alike else shown:
        colour = GREY if are_alike else series.colour
        plot_curve(data, ax, series, color=colour, linestyle=DASH_DOTTED, marker="", linewidth=0.7, label="Ceiling")


def _homogeneity_caption(view: View, data: pd.DataFrame, panels: list[str], curves: list[str], merge_note: str) -> str:
    similarity = f"a slot's mean cosine to its {view.k} nearest slots of other task pairs"
    purity = "the share of a slot's k nearest slots that have its label"
    if panels == [DENSITY_PANEL]:
        opening = f"Inter-task similarity, {similarity}."
    elif DENSITY_PANEL in panels:
        opening = f"Inter-task similarity at k = {view.k}, and purity: {purity}."
    else:
        opening = f"Purity, {purity}."
    return sentences(
        opening,
        captions.SIMILARITY_EXPLAINED if DENSITY_PANEL in panels else "",
        captions.task_pairs(view),
        captions.neighbours(view),
        sentences(captions.controls([NO_TWINS]), captions.factors(view)) if NO_TWINS in curves else "",
        captions.details(SECOND_CHANCE) if NO_TWINS_CHANCE in curves else "",
        captions.CEILING_EXPLAINED if PURITY_CEILING in curves else "",
        captions.model(view),
        merge_note,
        captions.equal_n(view),
        captions.uncertainty(view, "bands") if data["low"].notna().any() else "One seed.",
        captions.checkpoint_warning(view),
        captions.setting(view),
    )


def _curve_variant(view: View, by: str, curve: str) -> str:
    """Return the variant that a curve draws. Chance is that of the curve that it belongs to, as in the tables."""
    if curve == PURITY_CEILING:
        return view.compared(curve)
    variant = view.headline(by) if curve in (HEADLINE, CHANCE) else NO_TWINS
    return str(chance_variant(variant)) if curve in (CHANCE, NO_TWINS_CHANCE) else view.compared(variant)


def _has_curve(view: View, curves: pd.DataFrame, by: str, curve: str) -> bool:
    return _curve_variant(view, by, curve) in set(curves.loc[curves["panel"] == f"purity by {by}", "variant"])


def _first_percentile(x: pd.Series, weights: pd.Series) -> float:
    order = np.argsort(x.to_numpy(), kind="stable")
    total = weights.to_numpy()[order].cumsum()
    return x.to_numpy()[order][np.searchsorted(total, 0.01 * total[-1])]


def _purity_panel(view: View, plot: partial[None], by: str, n_labels: int, width: float) -> Panel:
    """Say what the purity is by: on the axis of a lone panel, and above each of several that share the axis."""
    if n_labels == 1:
        return Panel(plot, shared_ylabel=f"Purity by {view.names.factor(by)}")
    return Panel(plot, shared_ylabel="Purity", grid_title=wrap(sentence_case(view.names.factor(by)), width - 0.25))


def sample_size(view: View) -> Iterator[Display]:
    """Draw purity against the number of slots that it is measured among."""
    if not view.labels or not len(view.results.table("purity_against_n")):
        return
    curves = pd.concat(sample_size_curve(view, series, by) for by in view.labels for series in view.series)
    if curves.empty:
        return
    shown, merge_note = merge_coinciding(view, curves, ["by", "step"])
    measured = list(dict.fromkeys(curves["by"]))
    data = concat_curves([curves, *(_chance_row(view, series, by) for by in measured for series in view.series)])
    data = data.drop(columns=["x", "step"])

    labels = choose_panels(view.style, measured)
    n_columns = even_columns(len(labels), 2 if view.style.is_narrow else 4)
    ticks = sorted({curves["n"].min(), curves["n"].max()})
    panels = []
    for by in labels:
        plot = partial(plot_sample_size, data[data["by"] == by], shown=shown, variant=view.headline(by), ticks=ticks)
        panels.append(_purity_panel(view, plot, by, len(labels), view.style.width / n_columns))
    legend = Legend([*series_keys(shown), chance_key()], view.style.width, handle_length=2.2)
    caption = _sample_size_caption(view, merge_note)
    yield Display(view.style, data, panels, PanelGrid(n_columns, 1.35), caption, legend)


def sample_size_curve(view: View, series: Series, by: str) -> pd.DataFrame:
    """Return purity in the smaller samples, and then in all slots. Seeds are averaged over the same halving."""
    rows = view.rows("purity_against_n", series)
    rows = rows[rows["by"] == by]
    halvings = rows.groupby(rows.groupby("seed").cumcount(ascending=False))
    estimates = [
        Estimate.over_seeds(list(seeds[["value", "low", "high", "n"]].itertuples(index=False)), len(series.seeds))
        for _, seeds in reversed(list(halvings))
    ]
    estimates.append(view.estimate(series, PURITY, view.headline(by), ALL, by, view.k)._replace(n=view.n_slots(series)))
    table = curve_table(series, [estimate.n for estimate in estimates], estimates)
    return table.assign(by=by, variant=view.headline(by), step=range(len(table)))


def _chance_row(view: View, series: Series, by: str) -> pd.DataFrame:
    variant = _curve_variant(view, by, CHANCE)
    level = Estimate(purity_estimate(view, series, by, variant).value, n=view.n_slots(series))
    return curve_table(series, [level.n], [level]).assign(by=by, variant=variant)


def plot_sample_size(data: pd.DataFrame, ax: Axes, *, shown: list[Series], variant: str, ticks: list[int]) -> None:
    """Draw one label's rows: those of `variant` as curves against n, and the others as their chance level."""
    is_curve = data["variant"] == variant
    for series in shown:
        plot_curve(data[is_curve], ax, series, x="n")
    plot_chance_lines(data[~is_curve].groupby("series")["value"].mean(), ax, shown)
    ax.set(xscale="log", xlabel="Slots (log scale)")
    ax.set_xticks(ticks, [f"{n_slots:,.0f}" for n_slots in ticks])
    ax.xaxis.set_minor_locator(NullLocator())
    ax.margins(x=0.12)
    set_fraction_axis(ax)


def _sample_size_caption(view: View, merge_note: str) -> str:
    return sentences(
        f"Purity at k = {view.k} among n slots, from a random sample of the images.",
        captions.PURITY_EXPLAINED,
        captions.details("Where purity still rises with n, it compares only with other values at the same n."),
        captions.neighbours(view),
        captions.model(view),
        merge_note,
        captions.uncertainty(view, "bands"),
        captions.checkpoint_warning(view),
        captions.setting(view),
    )
