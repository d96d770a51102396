"""The figure of scores over the tasks seen so far, in which the strategies of each model are set side by side.

Scores rate masks and reconstructions, as FG-ARI and MSE do. They are read from the results, a `View`, by series: one
model under one strategy, its way of learning each new task. Series that are points of a sweep are left out.
"""

from collections.abc import Iterator
from functools import partial

import pandas as pd

from slotlens.analyses.columns import SCORES
from slotlens.reports import captions
from slotlens.reports.captions import sentences
from slotlens.reports.compared_series import group_by_model, last_task, series_row
from slotlens.reports.figures.display import Display, Panel, choose_panels
from slotlens.reports.figures.plotting.axis import score_label
from slotlens.reports.figures.plotting.fitting import even_columns, wrap
from slotlens.reports.figures.plotting.grids import PanelGrid
from slotlens.reports.figures.plotting.legends import Legend, line_handle, point_handle
from slotlens.reports.figures.scores import SEEN, intervals_drawn_as, plot_scores, score_curves
from slotlens.reports.text import join_words, sentence_case
from slotlens.reports.view import View

PANEL_HEIGHT = 1.3


def curves(view: View) -> Iterator[Display]:
    """Draw scores over the tasks seen, with a panel for each model and score, and a colour for each strategy."""
    view = view.with_strategy_colours()
    groups = {
        model: [series for series in group if not series_row(view, series)["swept_key"]]
        for model, group in group_by_model(view).items()
    }
    groups = {model: group for model, group in groups.items() if group}
    if sum(map(len, groups.values())) < 2 or not any(last_task(view, series) for series in view.series):
        return
    by_strategy = {series.strategy: series for group in groups.values() for series in group}
    task_counts = {last_task(view, group[0]) + 1 for group in groups.values()}
    make_handle = point_handle if task_counts == {2} else line_handle
    keys = [
        (make_handle(series.colour, marker=series.marker), sentence_case(series.strategy_title))
        for series in by_strategy.values()
    ]
    available = [score for score in SCORES if any(view.measured(series, score) for series in view.series)]
    chosen = choose_panels(view.style, available, view.brief_scores)
    # One model leaves room for all scores; with more, each score gets its own figure.
    for names in [chosen] if len(groups) == 1 else [[score] for score in chosen]:
        cells = [(model, score) for score in names for model in groups if view.measured(groups[model][0], score)]
        if not cells:
            continue
        n_columns = even_columns(len(cells), 2 if view.style.is_narrow else 4)
        panel_width = view.style.width / n_columns
        tables, panels = [], []
        for model, score in cells:
            tasks = range(last_task(view, groups[model][0]) + 1)
            tables.append(score_curves(view, groups[model], score, SEEN, tasks))
            title = model if len(groups) > 1 else ""
            plot = partial(plot_scores, tables[-1], shown=groups[model], score=score, tasks=tasks, title=title)
            panels.append(Panel(plot, score_label(view, score), grid_title=wrap(title, panel_width - 0.15)))
        yield Display(
            view.style,
            pd.concat(tables),
            panels,
            grid=PanelGrid(n_columns, PANEL_HEIGHT * (1.25 if panel_width > 2 else 1)),
            caption=_curves_caption(view, names, task_counts),
            legend=Legend(keys, view.style.width),
            suffix=names[0].replace("_", "-") if len(names) == 1 else "",
        )


def _curves_caption(view: View, shown_scores: list[str], task_counts: set[int]) -> str:
    labels = join_words([view.names.measure(score) for score in shown_scores])
    return sentences(
        f"{labels} after each task, averaged over the tasks seen.",
        captions.ARROWS,
        captions.model(view),
        captions.uncertainty(view, intervals_drawn_as(task_counts)),
        captions.setting(view, slots=False),
    )
