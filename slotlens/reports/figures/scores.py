"""Scores against task: on the first task's images, and averaged over the tasks seen."""

from collections.abc import Iterator

import pandas as pd
from matplotlib.axes import Axes

from slotlens.reports.figures.curves import draw_curve, name_series, score_axis
from slotlens.reports.figures.parts import Legend, ReportFigure, line_key, panel_grid
from slotlens.reports.view import View, sentences
from slotlens.store.results import PAPER, SCORES
from slotlens.task_pairs import TaskPair


def draw(view: View) -> Iterator[ReportFigure]:
    scored = {pair for series in view.series for pair in view.scored_pairs(series)}
    pairs = [TaskPair.parse(pair) for pair in scored if pair.startswith("E")]
    tasks = sorted({pair.trained for pair in pairs})
    if len(tasks) < 2:
        return
    first = f"E{min(pair.evaluated for pair in pairs)}"
    sources = {first: f" on {first}"}
    if sum(pair.startswith("seen") for pair in scored) > 1:
        sources["seen"] = ", seen tasks"
    shown = [score for score in view.scores if any(view.measured(series, score) for series in view.series)]
    cells = [(source, score) for source in sources for score in shown]
    if view.style.is_narrow:
        cells.sort(key=lambda cell: view.scores.index(cell[1]))
    legend = Legend([(line_key(series.colour, marker="o"), series.label) for series in view.series], view.style.width)
    figure, panels = panel_grid(
        view.style, len(cells), len(sources) if view.style.is_narrow else max(len(shown), len(sources)), 1.35, legend
    )

    tables = [
        _draw_panel(axes, view, score, source, sources[source], tasks)
        for axes, (source, score) in zip(panels, cells, strict=True)
    ]
    caption = sentences(
        "Scores after each task. FG-ARI ignores the background;",
        "mBO counts it against a slot that spills into it." if "mbo_c" in shown else "mSC and MSE do not.",
        view.uncertainty("bands"),
        view.setting,
    )
    yield ReportFigure(figure, pd.concat(tables).rename(columns={"x": "trained_up_to"}), caption)


def panel(axes: Axes, view: View, score: str | None = None) -> None:
    """A score on the first task's images."""
    score = view.choose(score, [each for each in SCORES if view.measured(view.series[0], each)], "score")
    pairs = [TaskPair.parse(pair) for pair in view.measured(view.series[0], score) if pair.startswith("E")]
    first = f"E{min(pair.evaluated for pair in pairs)}"
    _draw_panel(axes, view, score, first, f" on {first}", sorted({pair.trained for pair in pairs}))
    name_series(axes)


def _draw_panel(axes: Axes, view: View, score: str, source: str, ending: str, tasks: list[int]) -> pd.DataFrame:
    tables = []
    for series in view.series:
        estimates = [view.estimate(series, score, PAPER, f"{source}/T{task}") for task in tasks]
        tables.append(draw_curve(axes, series, tasks, estimates, marker="o"))
    axes.set(xlabel="Trained up to", ylabel=view.label(score) + ending)
    axes.set_xticks(tasks, [f"T{task}" for task in tasks])
    score_axis(axes, score)
    return pd.concat(tables).assign(metric=score, data=source)
