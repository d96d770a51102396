"""The figure of scores against a swept value (Figures 31 to 33 of the paper on factor-wise homogeneity).

In a sweep, a study runs one strategy at several values of one setting. Each value is a series (a model under a
strategy) of the results, a `View`. The task pair E0/T1 is task 0's images after training on task 1.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from numbers import Real
from typing import Any, NamedTuple

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import NullLocator

from slotlens.analyses.columns import PAPER, SCORES
from slotlens.reports import captions
from slotlens.reports.captions import sentences
from slotlens.reports.compared_series import group_by_model, last_task, series_row
from slotlens.reports.figures.display import Display, Panel, choose_panels
from slotlens.reports.figures.plotting.axis import score_label, set_score_axis
from slotlens.reports.figures.plotting.curves import (
    curve_table,
    plot_line_with_band,
)
from slotlens.reports.figures.plotting.fitting import label_width, wrap
from slotlens.reports.figures.plotting.grids import PanelGrid
from slotlens.reports.figures.plotting.legends import Legend, line_handle
from slotlens.reports.names import pair_name
from slotlens.reports.series import Series
from slotlens.reports.style.palette import GREY, nth_marker
from slotlens.reports.text import format_compact, sentence_case
from slotlens.reports.view import View
from slotlens.store.schema import SEQUENTIAL

PANEL_HEIGHT = 1.3


class Sweep(NamedTuple):
    """The series of one strategy that differ in one setting, in the order of the horizontal axis."""

    strategy: str
    key: str
    series: list[Series]
    x: list[Any]
    tick_labels: list[str]
    is_log: bool


def sweeps(view: View) -> Iterator[Display]:
    """Draw scores against swept values: a figure for each model, with a column of panels for each sweep."""
    for model, group in group_by_model(view).items():
        model_sweeps = _find_sweeps(view, group)
        if not model_sweeps:
            continue
        available = [score for score in SCORES if view.measured(group[0], score)]
        names = choose_panels(view.style, available, [score for score in view.brief_scores if score in available])
        if not names:
            continue
        last = last_task(view, group[0])
        marks = {
            f"E{task}/T{last}": (view.style.colour(index), nth_marker(index)) for index, task in enumerate((0, last))
        }
        keys = [
            (line_handle(colour, marker=marker), pair_name(pair, marks)) for pair, (colour, marker) in marks.items()
        ]
        baseline = next((series for series in group if series.strategy == SEQUENTIAL), None)
        if baseline:
            keys.append((line_handle(GREY, "--", linewidth=0.7), sentence_case(baseline.strategy_title)))

        n_columns = len(model_sweeps) if len(model_sweeps) > 1 or view.style.is_narrow else len(names)
        tables, panels = [], []
        for score in names:
            levels = {pair: view.estimate(baseline, score, PAPER, pair).value for pair in marks} if baseline else {}
            for sweep in model_sweeps:
                tables.append(sweep_curves(view, sweep, score, list(marks)))
                setting = sweep.key.rpartition(".")[2].replace("_", " ")
                plot = partial(
                    plot_sweep,
                    tables[-1],
                    sweep=sweep,
                    score=score,
                    marks=marks,
                    baseline_levels=levels,
                    xlabel=f"{view.names.strategy(sweep.strategy)} {setting}",
                    width=view.style.width / n_columns,
                )
                panels.append(Panel(plot, shared_ylabel=score_label(view, score)))
        yield Display(
            view.style,
            pd.concat(tables),
            panels,
            grid=PanelGrid(n_columns, PANEL_HEIGHT),
            caption=_sweeps_caption(view, model, has_baseline=baseline is not None),
            legend=Legend(keys, view.style.width, handle_length=2.2),
            suffix=group[0].model_slug if view.results.table("lineages")["model"].nunique() > 1 else "",
        )


def sweep_curves(view: View, sweep: Sweep, score: str, pairs: Sequence[str]) -> pd.DataFrame:
    """Return a score at each value of a sweep, for each of the task `pairs`."""
    tables = []
    for pair in pairs:
        estimates = [view.estimate(series, score, PAPER, pair) for series in sweep.series]
        table = curve_table(sweep.series[0], sweep.x, estimates)
        tables.append(table.assign(series=f"{sweep.strategy}: {sweep.key}", metric=score, task_pair=pair))
    return pd.concat(tables)


def plot_sweep(
    data: pd.DataFrame,
    ax: Axes,
    *,
    sweep: Sweep,
    score: str,
    marks: Mapping[str, tuple[str, str]],
    baseline_levels: Mapping[str, float],
    xlabel: str,
    width: float,
) -> None:
    """Draw `sweep_curves` on a panel `width` inches wide. `marks` has each task pair's colour and marker."""
    if sweep.is_log:
        ax.set_xscale("log")
        ax.xaxis.set_minor_locator(NullLocator())
    is_crowded = len(sweep.x) * (max(map(label_width, sweep.tick_labels)) + 0.03) > width - 0.5
    ax.set_xticks(sweep.x, sweep.tick_labels, rotation=90 if is_crowded else 0)
    for pair, (colour, marker) in marks.items():
        plot_line_with_band(data[data["task_pair"] == pair], ax, color=colour, marker=marker, markersize=4)
        if pair in baseline_levels:
            ax.axhline(baseline_levels[pair], color=colour, linestyle="--", linewidth=0.7)
    ax.set_xlabel(wrap(xlabel, width - 0.3))
    set_score_axis(ax, score)


def _find_sweeps(view: View, group: list[Series]) -> list[Sweep]:
    """Return one model's sweeps. Positive numbers lie on a log scale, and any other values in the order given."""
    values_by_sweep: dict[tuple[str, str], dict[Series, Any]] = {}
    for series in group:
        row = series_row(view, series)
        if row["swept_key"]:
            values_by_sweep.setdefault((row["swept_strategy"], row["swept_key"]), {})[series] = row["swept_value"]
    model_sweeps = []
    for (strategy, key), values in values_by_sweep.items():
        is_log = all(isinstance(value, Real) and float(value) > 0 for value in values.values())
        swept = sorted(values, key=values.__getitem__) if is_log else list(values)
        x = [values[series] for series in swept] if is_log else list(range(len(swept)))
        tick_labels = [format_compact(values[series]) if is_log else str(values[series]) for series in swept]
        model_sweeps.append(Sweep(strategy, key, swept, x, tick_labels, is_log))
    return model_sweeps


def _sweeps_caption(view: View, model: str, *, has_baseline: bool) -> str:
    return sentences(
        f"Scores of {model} on the first and the last task, after the last, against each swept setting.",
        "Dashed lines are the same scores under sequential training." if has_baseline else "",
        captions.ARROWS,
        captions.uncertainty(view, "bands"),
        captions.setting(view, slots=False),
    )
