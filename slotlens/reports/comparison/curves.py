"""Scores against the task (the paper's Figures 3, 5 and 6), and against a swept value (Figures 31-33)."""

from collections.abc import Iterator
from numbers import Real

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import NullLocator

from slotlens.reports.comparison.lines import arms, facts, last_task
from slotlens.reports.figures.curves import draw_curve, score_axis
from slotlens.reports.figures.parts import Legend, ReportFigure, even_columns, line_key, panel_grid, wrap
from slotlens.reports.style import GREY, PALETTE, nth_marker
from slotlens.reports.text import compact, listed
from slotlens.reports.view import Series, View, sentences
from slotlens.store.results import PAPER
from slotlens.store.schema import SEQUENTIAL, file_safe

PANEL_HEIGHT = 1.3


def over_tasks(view: View) -> Iterator[ReportFigure]:
    """A panel for each arm and score."""
    plain = {arm: [each for each in lines if not facts(view, each)["swept_key"]] for arm, lines in arms(view).items()}
    plain = {arm: lines for arm, lines in plain.items() if lines}
    if sum(map(len, plain.values())) < 2 or not any(last_task(view, series) for series in view.series):
        return
    looks = {series.strategy: series for lines in plain.values() for series in lines}
    markers = {strategy: nth_marker(place) for place, strategy in enumerate(looks)}
    keys = [(line_key(each.colour, marker=markers[name]), each.strategy_title) for name, each in looks.items()]
    # One arm leaves room for all scores; with more, each score gets its own figure.
    for scores in [view.brief_scores] if len(plain) == 1 else [(score,) for score in view.brief_scores]:
        cells = [(arm, score) for score in scores for arm, lines in plain.items() if view.measured(lines[0], score)]
        if not cells:
            continue
        columns = even_columns(len(cells), 2 if view.style.is_narrow else 4)
        height = PANEL_HEIGHT * (1.35 if columns < 3 else 1)
        figure, panels = panel_grid(
            view.style, len(cells), columns, height, Legend(keys, view.style.width), sharey=len(scores) == 1
        )
        tables = []
        for place, (axes, (arm, score)) in enumerate(zip(panels, cells, strict=True)):
            tasks = range(last_task(view, plain[arm][0]) + 1)
            for series in plain[arm]:
                estimates = [view.estimate(series, score, PAPER, f"seen/T{task}") for task in tasks]
                tables.append(
                    draw_curve(axes, series, tasks, estimates, marker=markers[series.strategy]).assign(metric=score)
                )
            axes.set_xticks(tasks, [f"T{task}" for task in tasks])
            axes.set_title(wrap(arm, view.style.width / columns - 0.3))
            axes.set_ylabel(view.label(score) * (len(scores) > 1 or place % columns == 0))
        for axes, (_, score) in zip(panels, cells, strict=True):
            score_axis(axes, score)
        opening = f"{listed([view.label(score) for score in scores])} after each task, averaged over the tasks seen."
        data = pd.concat(tables).rename(columns={"x": "trained_up_to"})
        suffix = scores[0].replace("_", "-") if len(scores) == 1 else ""
        yield ReportFigure(figure, data, sentences(opening, view.uncertainty("bands"), view.setting), suffix)


def over_values(view: View) -> Iterator[ReportFigure]:
    """For each arm, a column of panels for each sweep."""
    for arm, lines in arms(view).items():
        sweeps: dict[tuple[str, str], list[Series]] = {}
        for series in lines:
            if (own := facts(view, series))["swept_key"]:
                sweeps.setdefault((own["swept_strategy"], own["swept_key"]), []).append(series)
        scores = [score for score in view.brief_scores if view.measured(lines[0], score)]
        if not sweeps or not scores:
            continue
        last = last_task(view, lines[0])
        looks = {f"E0/T{last}": (PALETTE[0], "o"), f"E{last}/T{last}": (PALETTE[1], "s")}
        baseline = next((series for series in lines if series.strategy == SEQUENTIAL), None)
        keys = [(line_key(colour, marker=marker), pair) for pair, (colour, marker) in looks.items()]
        keys += [(line_key(GREY, "--"), "sequential")] * bool(baseline)
        cells = [(score, sweep) for score in scores for sweep in sweeps]
        figure, panels = panel_grid(view.style, len(cells), len(sweeps), PANEL_HEIGHT, Legend(keys, view.style.width))
        tables = []
        for axes, (score, (strategy, key)) in zip(panels, cells, strict=True):
            places, swept = _lay_out(axes, view, sweeps[strategy, key])
            for pair, (colour, marker) in looks.items():
                estimates = [view.estimate(series, score, PAPER, pair) for series in swept]
                curve = draw_curve(axes, swept[0], places, estimates, color=colour, marker=marker)
                tables.append(curve.assign(series=f"{strategy}: {key}", metric=score, task_pair=pair))
                if baseline:
                    axes.axhline(
                        view.estimate(baseline, score, PAPER, pair).value, color=colour, linestyle="--", linewidth=0.7
                    )
            axes.set(xlabel=f"{view.strategy_name(strategy)}: {key}", ylabel=view.label(score))
            score_axis(axes, score)
        opening = f"Scores of {arm} on the first and the last task, after the last, against each swept setting."
        caption = sentences(opening, view.uncertainty("bands"), view.setting)
        yield ReportFigure(figure, pd.concat(tables), caption, file_safe(lines[0].model) * (len(arms(view)) > 1))


def _lay_out(axes: Axes, view: View, swept: list[Series]) -> tuple[list, list[Series]]:
    """Positive numbers lie on a log scale, and any other values in the order given."""
    values = [facts(view, series)["swept_value"] for series in swept]
    if not all(isinstance(value, Real) and float(value) > 0 for value in values):
        axes.set_xticks(range(len(values)), list(map(str, values)))
        return list(range(len(values))), swept
    order = sorted(range(len(values)), key=values.__getitem__)
    axes.set_xscale("log")
    axes.set_xticks(values, [compact(value) for value in values])
    axes.xaxis.set_minor_locator(NullLocator())
    return [values[place] for place in order], [swept[place] for place in order]
