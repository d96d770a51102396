"""Figures of the learners: their accuracy over tasks, and what CompSLOT and the other teachers change.

A learner is a class-incremental classifier. CompSLOT teaches it from slots, and the control teachers from other
vectors, such as one-hot labels. A series is one learner under one strategy (a teacher, or none), over its seeds. The
analysed results come in as a `View`, and each figure goes out as a `Display`, with its numbers and caption.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import pandas as pd
from matplotlib.axes import Axes

from slotlens.analyses.columns import PAPER
from slotlens.compslot import COMPSLOT, CONTROL_TEACHERS, LABELS, ORACLE, PLAIN_LEARNER, SHUFFLED
from slotlens.compslot.reports.wording import learner_setting, name_difference
from slotlens.reports import captions
from slotlens.reports.captions import sentences
from slotlens.reports.compared_series import group_by_model, last_task
from slotlens.reports.figures.display import Display, Panel, choose_panels
from slotlens.reports.figures.plotting.axis import set_task_axis
from slotlens.reports.figures.plotting.curves import curve_table, plot_curve
from slotlens.reports.figures.plotting.fitting import even_columns, wrap
from slotlens.reports.figures.plotting.forest_plot import ForestRow, forest_panels
from slotlens.reports.figures.plotting.grids import PanelGrid
from slotlens.reports.figures.plotting.legends import Legend, line_handle
from slotlens.reports.series import Series
from slotlens.reports.style.palette import nth_marker
from slotlens.reports.text import MINUS, join_words, sentence_case
from slotlens.reports.view import View

GAIN_LABELS = {"aa": "Final accuracy ↑", "ff": "Forgetting ↓", "hn": "Novel combinations ↑"}
GAIN_MEANINGS = {
    "aa": "Final accuracy (AA) is on all classes, after the last task.",
    "ff": "Forgetting (FF) is the mean fall of an earlier task's accuracy from its best.",
    "hn": "Novel combinations (Hn) is the harmonic mean of few-shot accuracy on those.",
}
TEACHER_MEANINGS = {
    COMPSLOT: "CompSLOT's teacher is the learned concept module.",
    LABELS: "The teacher of class labels knows only which images share a class.",
    ORACLE: "The teacher of true concepts knows which concepts images share.",
    SHUFFLED: "The shuffled teacher gives the module's output for other images.",
}


def accuracy(view: View) -> Iterator[Display]:
    """Draw accuracy against the task, with a panel for each learner."""
    learners = view.learners
    groups = group_by_model(learners)
    if not groups:
        return
    names = choose_panels(view.style, list(groups))
    by_strategy = {series.strategy: series for series in learners.series}
    markers = {strategy: nth_marker(index) for index, strategy in enumerate(by_strategy)}
    keys = [
        (line_handle(series.colour, marker=markers[strategy]), sentence_case(series.strategy_title))
        for strategy, series in by_strategy.items()
    ]
    n_columns = even_columns(len(names), 2 if view.style.is_narrow else 4)
    tables, panels = [], []
    for index, name in enumerate(names):
        tasks = range(max(last_task(learners, series) for series in groups[name]) + 1)
        tables.append(accuracy_curves(learners, groups[name], tasks))
        plot = partial(
            plot_accuracy,
            tables[-1],
            shown=groups[name],
            markers=markers,
            tasks=tasks,
            title=wrap(learners.names.model(name), view.style.width / n_columns - 0.3),
            has_xlabel=index >= len(names) - n_columns,
        )
        panels.append(Panel(plot, shared_ylabel="Accuracy (%)"))
    yield Display(
        view.style,
        pd.concat(tables),
        panels,
        grid=PanelGrid(n_columns, 1.15 if n_columns > 2 else 1.7, sharey=True),
        caption=_accuracy_caption(learners),
        legend=Legend(keys, view.style.width),
    )


def accuracy_curves(learners: View, shown: Sequence[Series], tasks: Sequence[int]) -> pd.DataFrame:
    """Return each series' accuracy on the classes seen after each task, in percent."""
    tables = []
    for series in shown:
        estimates = [learners.estimate(series, "accuracy", PAPER, f"seen/T{task}").scaled(100) for task in tasks]
        tables.append(curve_table(series, tasks, estimates))
    return pd.concat(tables).rename(columns={"x": "trained_up_to"})


def plot_accuracy(
    data: pd.DataFrame,
    ax: Axes,
    *,
    shown: Sequence[Series],
    markers: Mapping[str, str],
    tasks: Sequence[int],
    title: str,
    has_xlabel: bool,
) -> None:
    """Draw `accuracy_curves`. `markers` has a marker for each strategy."""
    for series in shown:
        plot_curve(data, ax, series, x="trained_up_to", marker=markers[series.strategy])
    set_task_axis(ax, tasks)
    if not has_xlabel:
        ax.set_xlabel("")
    ax.set(title=title, ylim=(0, 103))
    ax.grid(axis="y")


def _accuracy_caption(learners: View) -> str:
    opening = "Accuracy on all classes seen, after each task."
    return sentences(opening, captions.uncertainty(learners, "bands"), learner_setting(learners))


def gains(view: View) -> Iterator[Display]:
    """Draw each series' scores minus its baseline's, without the control teachers."""
    learners = view.learners
    compared = [series for series in learners.series if series.strategy not in CONTROL_TEACHERS]
    tables = {series: learners.rows("differences", series) for series in compared}
    tables = {series: rows for series, rows in tables.items() if len(rows)}
    if len(tables) < 2:
        return
    data = pd.concat(tables.values())
    scores = choose_panels(view.style, [score for score in GAIN_LABELS if (data["metric"] == score).any()])
    comparisons = list(dict.fromkeys(name_difference(learners, series) for series in tables))
    rows = []
    for series, table in tables.items():
        label = learners.names.model(series.model) if len(comparisons) == 1 else series.label
        rows.append(ForestRow(label, series.colour, _in_points(table)))
    panels, grid = forest_panels(view.style, rows, {score: f"{GAIN_LABELS[score]}, points" for score in scores})
    caption = _gains_caption(learners, comparisons, scores)
    yield Display(view.style, data[data["metric"].isin(scores)], panels, grid, caption)


def _gains_caption(learners: View, comparisons: list[str], scores: list[str]) -> str:
    """Word the caption. Each of `comparisons` reads like "CompSLOT - plain"."""
    baselines = join_words(list(dict.fromkeys(name.partition(f" {MINUS} ")[2] for name in comparisons)))
    subject = comparisons[0] if len(comparisons) == 1 else f"Each row minus {baselines}"
    return sentences(
        f"{subject}; arrows point to better values.",
        captions.details(*(GAIN_MEANINGS[score] for score in scores)),
        captions.PAIRED_INTERVALS,
        learner_setting(learners),
    )


def teachers(view: View) -> Iterator[Display]:
    """Draw each learner's gain in final accuracy, with a panel for each teacher."""
    learners = view.learners
    taught = [series for series in learners.series if series.strategy in TEACHER_MEANINGS]
    if not any(series.strategy in CONTROL_TEACHERS for series in taught):
        return
    data = pd.concat(learners.rows("differences", series) for series in taught)
    data = data[(data["metric"] == "aa") & (data["versus_strategy"] == PLAIN_LEARNER)]
    if data.empty:
        return
    labels = {series.strategy: sentence_case(series.strategy_title) for series in taught}
    names = choose_panels(view.style, [teacher for teacher in TEACHER_MEANINGS if teacher in labels])
    by_model = _in_points(data).assign(metric=data["strategy"]).groupby("model", sort=False)
    rows = [ForestRow(learners.names.model(str(model)), view.style.colour(0), table) for model, table in by_model]
    xlabels = {teacher: f"{labels[teacher]}: gain, points" for teacher in names}
    panels, grid = forest_panels(view.style, rows, xlabels, sharex=True)
    caption = _teachers_caption(learners, names)
    yield Display(view.style, data[data["strategy"].isin(names)], panels, grid, caption)


def _teachers_caption(learners: View, shown: list[str]) -> str:
    return sentences(
        "The gain in final accuracy (AA) over the same learner without a teacher, in percentage points.",
        captions.details(*(TEACHER_MEANINGS[teacher] for teacher in shown)),
        captions.PAIRED_INTERVALS,
        learner_setting(learners),
    )


def _in_points(differences: pd.DataFrame) -> pd.DataFrame:
    """Convert differences of fractions to percentage points."""
    return differences.assign(**{column: 100 * differences[column] for column in ("value", "low", "high")})
