"""Figures that the registry lacks: a dot plot for each measure that has none of its own, and those of plug-ins.

The registry lists the built-in figures, and a plug-in is a user's file of additions. Panels are factors, such as shape.
Rows are task pairs (one task's images under one checkpoint) and variants: the measure itself, `PLAIN`, or a control
that takes one possible cause away. The values come from the `View`, which holds the analysed results.
"""

import inspect
import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import matplotlib as mpl
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from slotlens import plugins
from slotlens._utils.user_code import catch_user_errors
from slotlens.analyses.columns import AGREEMENTS, ALL, CHANCE, PLAIN, SHUFFLED
from slotlens.analyses.controls import Role, chance_variant, get_control, variant_name
from slotlens.reports import captions
from slotlens.reports.captions import sentences
from slotlens.reports.estimates import Estimate
from slotlens.reports.figures.display import Display, FigureFactory, Panel, choose_controls
from slotlens.reports.figures.plotting.dot_plot import DotPlot
from slotlens.reports.figures.plotting.grids import PanelGrid
from slotlens.reports.generic_measure import (
    describe_measure,
    measure_rows,
    measured_factors,
    measured_variants,
    row_estimate,
)
from slotlens.reports.series import Series
from slotlens.reports.text import format_range
from slotlens.reports.view import View
from slotlens.task_pairs import TaskPair

PLUGIN_FIGURE_HEIGHT = 2.2


def further_figures(view: View) -> dict[str, FigureFactory]:
    """Return the figures by name. A plug-in's figure replaces the dot plot of its measure of that name."""
    figures: dict[str, FigureFactory] = {metric: partial(measure_figure, metric) for metric in view.results.applied}
    functions: dict[str, Callable[..., Any]] = plugins.extended("figures", {})
    for name, function in functions.items():
        figures[name] = partial(plugin_figure, name, function)
    return figures


def measure_figure(metric: str, view: View) -> Iterator[Display]:
    """Draw a panel for each factor, of the measure and its controls. Chance, or else shuffled labels, is a line."""
    view = replace(view, colour_by_strategy=False)  # all models share a panel
    variants = measured_variants(view, metric)
    null = next((variant for variant in (CHANCE, SHUFFLED) if variant in variants), None)
    if metric in view.results.by_task_pair:
        dot_plot, closing = _rows_by_task_pair(view, metric, variants, null)
    else:
        dot_plot, closing = _pooled_rows(view, metric, variants, null)
    is_fraction = tuple(view.results.measures[metric].range) == (0, 1)
    autoscaled = () if is_fraction else list(dot_plot.panels)
    dot_plot = replace(dot_plot, autoscaled=autoscaled, sharex=True, chance_label=variant_name(null or CHANCE))
    closing = sentences(captions.controls([SHUFFLED]) if null == SHUFFLED else "", captions.equal_n(view), closing)
    return dot_plot.displays(view, describe_measure(view, metric), closing)


def _pooled_rows(view: View, metric: str, variants: list[str], null: str | None) -> tuple[DotPlot, str]:
    """Return the plot of all slots, each task pair's and the controls, and the end of its caption."""
    panels, estimate = _panel_labels(view, metric), partial(_estimate, view, metric)
    pairs = {pair: view.names.task_pair(pair) for pair in view.pairs} if len(view.pairs) > 1 else {}
    rows = {PLAIN: variant_name(PLAIN)} | pairs | {variant: variant_name(variant) for variant in variants}

    def is_default(row: str) -> bool:
        if row in pairs:  # a measure by factor asks how the factors differ, and any other how the task pairs do
            return metric in panels
        return get_control(row).role is not Role.NULL and not get_control(row).is_minor

    def chance(series: Series, panel: str, row: str) -> Estimate:
        if row in pairs or null is None:  # one task pair has other shares of the labels than all slots
            return Estimate()
        by = "" if panel == metric else panel
        level = view.chance(series, metric, row, by, null=null)
        return level if level.exists else view.chance(series, metric, row, by, view.k, null)

    return DotPlot(panels, rows, estimate, list(filter(is_default, rows)), chance), captions.checkpoint_warning(view)


def _rows_by_task_pair(view: View, metric: str, variants: list[str], null: str | None) -> tuple[DotPlot, str]:
    """Return the plot of a measure that is taken within each task pair, and the end of its caption.

    Each row is one task pair's, as is its chance level, since a mean over pairs would not match that of a control.
    """
    estimate = partial(_estimate, view, metric)
    rows, default_rows = {}, []
    for pair, variant in itertools.product(view.pairs, variants):
        is_main = get_control(variant).role is Role.MAIN
        label = variant_name(variant)
        if len(view.pairs) > 1:
            # A control has one value per task, whatever the checkpoint.
            images = view.names.task_pair(pair) if is_main else f"Task {TaskPair.parse(pair).evaluated} data"
            label = images if variant == PLAIN else f"{images} ({label})"
        rows[f"{variant}:{pair}"] = label
        if get_control(variant).role is not Role.NULL and (is_main or pair == view.pairs[0]):
            default_rows.append(f"{variant}:{pair}")

    def chance(series: Series, panel: str, row: str) -> Estimate:
        variant, pair = row.split(":")
        level = chance_variant(variant, null=null) if null else None
        return estimate(series, panel, f"{level}:{pair}") if level else Estimate()

    shown = [row.partition(":")[0] for row in choose_controls(view.style, list(rows), default_rows)]
    measurements = measure_rows(view, metric)
    sizes = measurements.loc[(measurements["task_pair"] != ALL) & measurements["value"].notna(), "n"]
    scope = "is of one task pair, with" if view.has_tasks else "has"
    size = f"Each value {scope} n = {format_range(sizes)}." if len(sizes) else ""
    dot_plot = DotPlot(
        _panel_labels(view, metric), rows, estimate, default_rows, chance, explain_rows=False, counts_slots=False
    )
    return dot_plot, sentences(captions.controls(shown), size)


def _panel_labels(view: View, metric: str) -> dict[str, str]:
    """Label a panel for each factor. The one panel of a measure that has none is named after the measure."""
    label, labels = view.names.measure(metric), {}
    for by in measured_factors(view, metric):
        if metric in AGREEMENTS:
            labels[by or metric] = f"{label} with {by}"
        else:
            labels[by or metric] = f"{label} by {view.names.factor(by)}" if by else label
    return labels


def _estimate(view: View, metric: str, series: Series, panel: str, row: str) -> Estimate:
    return row_estimate(view, metric, series, "" if panel == metric else panel, row)


class PluginDisplay(Display):
    """The display of a plug-in's `function(results, ax)`, whose docstring is the caption.

    The function selects and draws in one step, so `data` is empty until it has drawn and returned a DataFrame.
    """

    def __init__(self, view: View, name: str, function: Callable[..., Any]) -> None:
        docstring = " ".join((inspect.getdoc(function) or "").split())
        caption = sentences(docstring, captions.setting(view) if view.series else "")
        super().__init__(view.style, pd.DataFrame(), [Panel(self._call)], PanelGrid(1, PLUGIN_FIGURE_HEIGHT), caption)
        self._results = view.results
        self._function = function
        self._description = f"figure {name!r} ({plugins.definition(function)})"

    def _call(self, ax: Axes) -> None:
        errors = catch_user_errors(f"The {self._description}", "It is called as function(results, ax).")
        with mpl.rc_context({"text.parse_math": True}), errors:
            returned = self._function(self._results, ax)
        if isinstance(returned, pd.DataFrame):
            # A named index, as after groupby, says what the rows are, and a CSV file is written without an index.
            keys = [name for name in returned.index.names if name is not None and name not in returned]
            self.data = returned.reset_index(keys) if keys else returned

    def _draw(self) -> Figure:
        figure = super()._draw()
        # A label that cannot be typeset would otherwise fail only when the figure is saved, and not name its plug-in.
        errors = catch_user_errors(f"Laying out the {self._description}", "Check its labels.")
        with mpl.rc_context({"text.parse_math": True}), errors:
            figure.draw_without_rendering()
        return figure


def plugin_figure(name: str, function: Callable[..., Any], view: View) -> Iterator[Display]:
    yield PluginDisplay(view, name, function)
