"""Purity against the number of slots that it is measured among."""

from collections.abc import Iterator

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import NullLocator

from slotlens.errors import SlotlensError
from slotlens.reports.figures.curves import draw_curve, name_series
from slotlens.reports.figures.parts import Legend, ReportFigure, even_columns, line_key, panel_grid
from slotlens.reports.style import nth_marker
from slotlens.reports.view import Estimate, Series, View, headline_variant, label_name, sentences
from slotlens.store.results import ALL, PURITY


def draw(view: View) -> Iterator[ReportFigure]:
    if not view.labels or not len(view.results.table("purity_against_n")):
        return
    keys = [
        (line_key(each.colour, marker=nth_marker(place)), each.label + each.mark)
        for place, each in enumerate(view.series)
    ]
    columns = even_columns(len(view.labels), 2 if view.style.is_narrow else 4)
    figure, panels = panel_grid(view.style, len(view.labels), columns, 1.35, Legend(keys, view.style.width))
    tables = [_draw_panel(axes, view, by) for axes, by in zip(panels, view.labels, strict=True)]
    caption = sentences(
        f"Purity at k = {view.k} among n slots, from a random sample of the images. Where a curve still rises, its "
        "value compares only with others at the same n.",
        "By factor, a slot's own object at another checkpoint is no neighbour." if view.marks else "",
        view.uncertainty("bands"),
        view.marks,
        view.setting,
    )
    yield ReportFigure(figure, pd.concat(tables).drop(columns="x"), caption)


def panel(axes: Axes, view: View, by: str | None = None) -> None:
    if not len(view.results.table("purity_against_n")):
        raise SlotlensError("There are too few slots to draw purity against their number. Extract more --images.")
    _draw_panel(axes, view, view.choose(by, view.labels, "label"))
    name_series(axes)


def _draw_panel(axes: Axes, view: View, by: str) -> pd.DataFrame:
    tables = []
    for place, series in enumerate(view.series):
        estimates = _curve(view, series, by)
        tables.append(draw_curve(axes, series, [each.n for each in estimates], estimates, marker=nth_marker(place)))
    axes.set(xscale="log", xlabel="Slots, n", ylabel=f"Purity by {label_name(by)}", ylim=(-0.02, 1.02))
    sizes = sorted(set(pd.concat(tables)["n"]))
    ticks = [sizes[0], sizes[len(sizes) // 2], sizes[-1]] if sizes else []
    axes.set_xticks(ticks, [f"{size:,}" for size in ticks])
    axes.xaxis.set_minor_locator(NullLocator())
    return pd.concat(tables).assign(by=by, variant=headline_variant(by))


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
