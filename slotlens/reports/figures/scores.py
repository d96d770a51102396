"""The figure of scores against the task (the paper's Figures 3, 5 and 6).

Scores rate masks and reconstructions, as FG-ARI and MSE do, and the paper is the one on factor-wise homogeneity. They
are read from the results, a `View`, by series (a model under a continual strategy) and task pair: E0/T1 is task 0's
images after training on task 1.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import partial

import pandas as pd
from matplotlib.axes import Axes

from slotlens.analyses.columns import PAPER, SCORES
from slotlens.reports import captions
from slotlens.reports.captions import sentences
from slotlens.reports.figures.display import Display, Panel, choose_panels
from slotlens.reports.figures.plotting.axis import score_label, set_score_axis, set_task_axis
from slotlens.reports.figures.plotting.curves import (
    concat_curves,
    curve_table,
    plot_curve,
    plot_grouped_bars,
)
from slotlens.reports.figures.plotting.dot_plot import DotPlot
from slotlens.reports.figures.plotting.fitting import even_columns
from slotlens.reports.figures.plotting.grids import PanelGrid
from slotlens.reports.figures.plotting.legends import Legend, series_keys
from slotlens.reports.names import pair_name
from slotlens.reports.series import Series
from slotlens.reports.view import View
from slotlens.task_pairs import TaskPair

SEEN = "seen"
"""The images of all tasks so far, in a task pair such as `seen/T2`."""


def scores(view: View, min_tasks: int = 2) -> Iterator[Display]:
    """Draw scores against the task. A panel is a score on the first task, as `mse`, or over all seen, `mse_seen`."""
    rows = view.results.measurements
    rows = rows[rows["metric"].isin(SCORES) & rows["model"].isin([series.model for series in view.series])]
    scored = set(rows["task_pair"])
    pairs = [TaskPair.parse(pair) for pair in scored if pair.startswith("E")]
    tasks = sorted({pair.trained for pair in pairs})
    if len(tasks) < min_tasks:
        return
    first_task = min(pair.evaluated for pair in pairs)
    images_by_ending = {"": f"E{first_task}"}
    if sum(pair.startswith(SEEN) for pair in scored) > 1:
        images_by_ending[f"_{SEEN}"] = SEEN
    measured = [score for score in SCORES if score in set(rows["metric"])]
    contents = {score + ending: (score, images) for ending, images in images_by_ending.items() for score in measured}
    tables = {
        name: score_curves(view, view.series, score, images, tasks).assign(data=images)
        for name, (score, images) in contents.items()
    }

    available = [name for name, table in tables.items() if len(table)]
    leading = [score + ending for ending in images_by_ending for score in view.scores if score + ending in available]
    # With two tasks, the mean over them only repeats the first task's curve at half its height.
    names = choose_panels(view.style, available, [name for name in leading if name in SCORES or len(tasks) > 2])
    if not names:
        return
    shown_scores = {contents[name][0] for name in names}
    has_seen = any(contents[name][1] == SEEN for name in names)
    if view.has_tasks and len(tasks) <= 2 and not has_seen:
        yield from _score_bars(view, names, sorted(pairs, key=lambda pair: (pair.trained, pair.evaluated)))
        return
    panels = []
    for name in names:
        score, images = contents[name]
        title = "Tasks seen" if images == SEEN else f"Task {first_task} data"
        plot = partial(
            plot_scores,
            tables[name],
            shown=view.series,
            score=score,
            tasks=tasks,
            title=title if len(names) == 1 or has_seen else "",
            ylabel=score_label(view, score),
        )
        panels.append(Panel(plot))
    yield Display(
        view.style,
        pd.concat(tables[name] for name in dict.fromkeys(leading + names)),
        panels,
        grid=PanelGrid(even_columns(len(names), min(len(shown_scores), 3 if view.style.is_narrow else 4)), 1.4),
        caption=_scores_caption(view, first_task, shown_scores, has_seen, len(tasks)),
        legend=Legend(series_keys(view.series, with_lines=len(tasks) != 2), view.style.width),
    )


def _score_bars(view: View, names: Sequence[str], pairs: Sequence[TaskPair]) -> Iterator[Display]:
    """Draw the scores of one or two checkpoints, which are too few for a curve. A row is a task pair."""
    keys, custom_names = list(map(str, pairs)), view.names.custom_values("task_pair")
    dot_plot = DotPlot(
        panels={score: score_label(view, score) for score in dict.fromkeys([*view.scores, *names])},
        rows={key: custom_names.get(key) or pair_name(key, keys) for key in keys},
        estimate=lambda series, score, pair: view.estimate(series, score, PAPER, pair),
        default_rows=[str(pair) for pair in pairs if pair.evaluated <= pair.trained],
        autoscaled=["mse"],
        explain_rows=False,
        counts_slots=False,
    )
    opening = sentences(
        "Scores on each task's images, once it is learned and afterwards.", captions.ARROWS, _background(names)
    )
    for display in dot_plot.displays(view, opening):
        # The CSV file has the columns of the curves, however many tasks there are.
        row_pairs = list(map(TaskPair.parse, display.data["row"]))
        data = display.data.assign(
            trained_up_to=[pair.trained for pair in row_pairs],
            metric=display.data["panel"],
            data=[f"E{pair.evaluated}" for pair in row_pairs],
        )
        yield replace(display, data=data[["series", "trained_up_to", "value", "low", "high", "n", "metric", "data"]])


def _background(shown_scores: Collection[str]) -> str:
    mixes_fg_ari = "fg_ari" in shown_scores and len(shown_scores) > 1
    text = "FG-ARI ignores background pixels, so it does not fall where a mask spills into the background."
    return captions.details(text) if mixes_fg_ari else ""


def score_curves(view: View, shown: Sequence[Series], score: str, images: str, tasks: Sequence[int]) -> pd.DataFrame:
    """Return each series' score after each task, on the `images` of one task, such as `E0`, or on all `SEEN`."""
    tables = [
        curve_table(series, tasks, [view.estimate(series, score, PAPER, f"{images}/T{task}") for task in tasks])
        for series in shown
    ]
    return concat_curves(tables).rename(columns={"x": "trained_up_to"}).assign(metric=score)


def plot_scores(
    data: pd.DataFrame,
    ax: Axes,
    *,
    shown: Sequence[Series],
    score: str,
    tasks: Sequence[int],
    title: str = "",
    ylabel: str = "",
) -> None:
    """Draw `score_curves`. Two tasks are too few for a curve, and get bars."""
    if len(tasks) == 2:
        plot_grouped_bars(data, ax, shown, x="trained_up_to")
    else:
        for series in shown:
            plot_curve(data, ax, series, x="trained_up_to", markersize=4)
    ax.set(title=title, ylabel=ylabel)
    set_task_axis(ax, tasks)
    set_score_axis(ax, score)


def _scores_caption(view: View, first_task: int, shown_scores: set[str], has_seen: bool, n_tasks: int) -> str:
    return sentences(
        f"Scores on the images of task {first_task} as later tasks are learned; arrows point to better values.",
        "Tasks seen: the mean over all tasks so far." if has_seen else "",
        _background(shown_scores),
        captions.model(view),
        captions.uncertainty(view, intervals_drawn_as({n_tasks})),
        captions.setting(view, slots=False),
    )


def intervals_drawn_as(task_counts: set[int]) -> str:
    """Name what `plot_scores` draws for intervals, in panels with these numbers of tasks."""
    if 2 not in task_counts:
        return "bands"
    return "error bars" if len(task_counts) == 1 else "bands and error bars"
