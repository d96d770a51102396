"""A table and a figure for each measure that has none of its own, and the figures of plug-ins."""

import inspect
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import matplotlib as mpl
import pandas as pd
from matplotlib.axes import Axes

from slotlens import plugins
from slotlens.reports.figures.dots import dot_panel, dot_plot
from slotlens.reports.figures.parts import ReportFigure
from slotlens.reports.results import Results
from slotlens.reports.tables import Table, filled_table
from slotlens.reports.variants import explain_variants, variant_name
from slotlens.reports.view import Estimate, Series, View, sentences
from slotlens.store.results import AGREEMENTS, ALL, CHANCE, PLAIN, at_equal_n
from slotlens.user_code import users_code

PLUGIN_FIGURE_HEIGHT = 2.2


def added_tables(view: View) -> dict[str, Callable[[View], Table]]:
    return {name: partial(_table, name) for name in view.results.applied}


def added_figures(view: View) -> dict[str, Callable[[View], Iterator[ReportFigure]]]:
    """A plug-in's figure replaces the usual one of its measure of that name."""
    own = {name: partial(_plugin_figure, name, draw) for name, draw in _plugin_figures().items()}
    return {**{name: partial(_figure, name) for name in view.results.applied}, **own}


def added_panels(view: View) -> dict[str, Callable[..., Any]]:
    own = {name: partial(_plugin_panel, name, draw) for name, draw in _plugin_figures().items()}
    return {**{name: partial(_panel, name) for name in view.results.applied}, **own}


def _plugin_figures() -> dict[str, Callable[..., Any]]:
    return plugins.extended("figures", {})


def _table(name: str, view: View) -> Table:
    measure, rows = view.results.measures[name], []
    factors = _factors(view, name)
    for series in view.series:
        for row, label in _rows(view, name).items():
            cells = [_estimate(view, name, series, by, row) for by in factors]
            count = max(cells, key=lambda cell: cell.n).n_text
            rows.append([series.label, label, *(cell.text(measure.decimals, interval=True) for cell in cells), count])
    header = ["Model", "Slots", *(by.capitalize() or measure.label for by in factors), "n"]
    return filled_table(header, 2, rows, *_caption(view, name), view.uncertainty(), view.setting)


def _figure(name: str, view: View) -> Iterator[ReportFigure]:
    panels = {by: _title(view, name, by) for by in _factors(view, name)}
    if dots := dot_plot(view, panels, _rows(view, name), partial(_estimate, view, name), marked=False, own_range=True):
        yield ReportFigure(*dots, sentences(*_caption(view, name), view.uncertainty("bars"), view.setting))


def _panel(name: str, axes: Axes, view: View, by: str | None = None) -> None:
    by = view.choose(by, _factors(view, name), "factor")
    dot_panel(axes, view, by, _title(view, name, by), _rows(view, name), partial(_estimate, view, name), own_range=True)


def _plugin_figure(name: str, draw: Callable[..., Any], view: View) -> Iterator[ReportFigure]:
    """The function's docstring is the caption, and a DataFrame that it returns is the figure's CSV file."""
    figure = view.style.canvas(PLUGIN_FIGURE_HEIGHT)
    with mpl.rc_context({"text.parse_math": True}):
        data = _plugin_panel(name, draw, figure.add_subplot(), view)
        with users_code(f"Laying out the figure {name!r} ({plugins.definition(draw)})", "Check its labels."):
            figure.draw_without_rendering()
    caption = sentences(" ".join((inspect.getdoc(draw) or "").split()), view.setting if view.series else "")
    yield ReportFigure(figure, data if isinstance(data, pd.DataFrame) else pd.DataFrame(), caption)


def _plugin_panel(name: str, draw: Callable[..., Any], axes: Axes, view: View) -> Any:
    with users_code(f"The figure {name!r} ({plugins.definition(draw)})", "It is called as function(results, ax)."):
        return draw(Results.of(view.results), axes)


def _own_rows(view: View, name: str) -> pd.DataFrame:
    rows = view.results.measurements
    return rows[(rows["metric"] == name) & ~rows["task_pair"].str.contains(" vs ")]


def _factors(view: View, name: str) -> list[str]:
    return list(dict.fromkeys(_own_rows(view, name)["by"])) or [""]


def _title(view: View, name: str, by: str) -> str:
    return f"{view.label(name)} {'with' if name in AGREEMENTS else 'by'} {by}" if by else view.label(name)


def _rows(view: View, name: str) -> dict[str, str]:
    """All slots, each task pair's, and then the controls. A key is a variant, a task pair, or both."""
    if name in view.results.by_task_pair:
        names = {PLAIN: "", at_equal_n(PLAIN): "At equal n"}
        return {
            f"{variant}:{pair}": ", ".join(filter(None, [names.get(variant, variant_name(variant)), pair]))
            for variant in dict.fromkeys(_own_rows(view, name)["variant"])
            for pair in view.pairs
        }
    rows = {PLAIN: "All slots", **({pair: pair for pair in view.pairs} if len(view.pairs) > 1 else {})}
    controls = [variant for variant in dict.fromkeys(_own_rows(view, name)["variant"]) if variant != PLAIN]
    return rows | {each: "At equal n" if each == at_equal_n(PLAIN) else variant_name(each) for each in controls}


def _estimate(view: View, name: str, series: Series, by: str, row: str) -> Estimate:
    variant, pair = (PLAIN, row) if row in view.pairs else (row, ALL)
    if ":" in row:
        variant, pair = row.split(":")
    found = view.estimate(series, name, variant, pair, by)
    return found if found.exists else view.estimate(series, name, variant, pair, by, view.k)


def _caption(view: View, name: str) -> list[str]:
    direction = {True: "Higher is better.", False: "Lower is better.", None: ""}
    k = f", at k = {view.k}" if _own_rows(view, name)["k"].notna().any() else ""
    opening = f"{view.label(name)} of all slots, of each task pair's and of the controls{k}."
    controls = explain_variants([each for each in _own_rows(view, name)["variant"] if each != CHANCE])
    return [
        view.results.measures[name].caption or opening,
        direction[view.results.measures[name].higher_is_better],
        controls,
        view.equal_n,
    ]
