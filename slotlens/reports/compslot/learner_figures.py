"""The learners' accuracy over tasks, and what CompSLOT changes."""

from collections.abc import Iterator

import pandas as pd

from slotlens.reports.comparison.differences import INTERVALS
from slotlens.reports.comparison.lines import arms, last_task
from slotlens.reports.compslot.wording import SCORES, comparison, learner_setting, scaled
from slotlens.reports.figures.curves import draw_curve
from slotlens.reports.figures.parts import LINE_HEIGHT, Legend, Plate, even_columns, line_key, panel_grid, wrap
from slotlens.reports.style import GREY, SMALLEST_TEXT, nth_marker
from slotlens.reports.view import View, sentences
from slotlens.store.results import PAPER

SHOWN_GAINS = ("aa", "ff", "hn")


def accuracy(view: View) -> Iterator[Plate]:
    """A panel a learner."""
    learners = view.learners
    if not (by_model := arms(learners)):
        return
    looks = {series.strategy: series for series in learners.series}
    markers = {strategy: nth_marker(place) for place, strategy in enumerate(looks)}
    keys = [(line_key(each.colour, marker=markers[name]), each.strategy_title) for name, each in looks.items()]
    columns = even_columns(len(by_model), 2 if view.style.is_narrow else 4)
    height, legend = 1.15 if columns > 2 else 1.7, Legend(keys, view.style.width)
    figure, panels = panel_grid(view.style, len(by_model), columns, height, legend, sharey=True)
    tables = []
    for place, (axes, (model, lines)) in enumerate(zip(panels, by_model.items(), strict=True)):
        tasks = range(max(last_task(learners, series) for series in lines) + 1)
        for series in lines:
            values = [scaled(learners.estimate(series, "accuracy", PAPER, f"seen/T{task}"), "aa") for task in tasks]
            tables.append(draw_curve(axes, series, tasks, values, marker=markers[series.strategy]))
        ticks = tasks[:: -(-len(tasks) // 5)]
        axes.set_xticks(ticks, [f"T{task}" for task in ticks])
        axes.set_title(wrap(model, view.style.width / columns - 0.3))
        axes.set(ylim=(0, 103), ylabel="Accuracy (%)" * (place % columns == 0))
        axes.grid(axis="y")
    opening = "Accuracy on all classes seen, after each task."
    caption = sentences(opening, learners.uncertainty("bands"), learner_setting(learners))
    yield Plate(figure, pd.concat(tables).rename(columns={"x": "trained_up_to"}), caption)


def gains(view: View) -> Iterator[Plate]:
    learners = view.learners
    lines = {series: own for series in learners.series if len(own := learners.rows("differences", series))}
    if len(lines) < 2:
        return
    data = pd.concat(lines.values())
    scores = [score for score in SHOWN_GAINS if (data["metric"] == score).any()]
    names = [comparison(learners, series) for series in lines]
    are_alike = len(set(names)) == 1
    labels = [
        wrap(learners.model_label(series.model) if are_alike else series.label, view.style.width / 3, SMALLEST_TEXT)
        for series in lines
    ]
    row_height = LINE_HEIGHT * max(label.count("\n") + 1 for label in labels) + 0.04
    figure, panels = panel_grid(view.style, len(scores), len(scores), 0.5 + row_height * len(lines), sharey=True)
    for axes, score in zip(panels, scores, strict=True):
        axes.axvline(0, color=GREY, linewidth=0.6)
        for place, (series, own) in enumerate(lines.items()):
            value, low, high = 100 * own.loc[own["metric"] == score, ["value", "low", "high"]].to_numpy().T
            axes.hlines([place] * len(value), low, high, color=series.colour, linewidth=0.9)
            axes.plot(value, [place] * len(value), "o", color=series.colour, markersize=3.5)
        axes.set_xlabel(f"{SCORES[score]}, points")
        axes.locator_params(axis="x", nbins=4)
        axes.tick_params(axis="y", length=0)
        axes.grid(axis="x")
    panels[0].set_yticks(range(len(lines)), labels)
    panels[0].set_ylim(len(lines) - 0.5, -0.5)
    opening = f"{names[0] if are_alike else 'Each line minus its baseline'}. For FF, lower is better."
    yield Plate(figure, data[data["metric"].isin(scores)], sentences(opening, INTERVALS, learner_setting(learners)))
