"""Purity against the number of slots that it is measured among."""

from collections.abc import Iterator

import pandas as pd
from matplotlib.ticker import NullLocator

from slotlens.reports.figures.curves import draw_curve
from slotlens.reports.figures.parts import Legend, Plate, even_columns, line_key, panel_grid
from slotlens.reports.style import nth_marker
from slotlens.reports.view import Estimate, Series, View, headline_variant, label_name, sentences
from slotlens.store.results import ALL, PURITY


def draw(view: View) -> Iterator[Plate]:
    if not view.labels or not len(view.results.table("purity_against_n")):
        return
    markers = {series: nth_marker(place) for place, series in enumerate(view.series)}
    keys = [(line_key(series.colour, marker=marker), series.label + series.mark) for series, marker in markers.items()]
    columns = even_columns(len(view.labels), 2 if view.style.is_narrow else 4)
    figure, panels = panel_grid(view.style, len(view.labels), columns, 1.35, Legend(keys, view.style.width))
    tables = []
    for axes, by in zip(panels, view.labels, strict=True):
        for series, marker in markers.items():
            estimates = _curve(view, series, by)
            curve = draw_curve(axes, series, [each.n for each in estimates], estimates, marker=marker)
            tables.append(curve.assign(by=by, variant=headline_variant(by)))
        axes.set(xscale="log", xlabel="Slots, n", ylabel=f"Purity by {label_name(by)}", ylim=(-0.02, 1.02))
        sizes = sorted(set(pd.concat(tables)["n"]))
        ticks = [sizes[0], sizes[len(sizes) // 2], sizes[-1]] if sizes else []
        axes.set_xticks(ticks, [f"{size:,}" for size in ticks])
        axes.xaxis.set_minor_locator(NullLocator())
    caption = sentences(
        f"Purity at k = {view.k} among n slots, from a random sample of the images. Where a curve still rises, its "
        "value compares only with others at the same n.",
        "By factor, a slot's own object at another checkpoint is no neighbour." if view.marks else "",
        view.uncertainty("bands"),
        view.marks,
        view.setting,
    )
    yield Plate(figure, pd.concat(tables).drop(columns="x"), caption)


def _curve(view: View, series: Series, by: str) -> list[Estimate]:
    """The smaller samples, and then all slots. Seeds are averaged over the same halving."""
    rows = view.rows("purity_against_n", series).query("by == @by")
    halvings = rows.groupby(rows.groupby("seed").cumcount(ascending=False))
    smaller = [
        Estimate.over_seeds(list(own[["value", "low", "high", "n"]].itertuples(index=False)), len(series.seeds))
        for _, own in reversed(list(halvings))
    ]
    whole = view.estimate(series, PURITY, headline_variant(by), ALL, by, view.k)
    return [*smaller, whole._replace(n=view.slot_count(series))]
