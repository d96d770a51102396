"""What the figures of example images share: which checkpoints they show, and their grid."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from slotlens.reports.figures.parts import LINE_HEIGHT, wrap
from slotlens.reports.style import SMALLEST_TEXT, Style
from slotlens.reports.view import Series, View
from slotlens.task_pairs import TaskPair

GAP = 0.06
"""Between tiles, as a share of a tile."""
LABEL_WIDTH = 0.7


def one_run_each(view: View) -> Iterator[list[Series]]:
    """For each model, the series that have its first seed."""
    for model in dict.fromkeys(series.model for series in view.series):
        lines = [series for series in view.series if series.model == model]
        yield [series for series in lines if series.seeds[0] == lines[0].seeds[0]]


def first_and_last(view: View, lines: list[Series], task: int | None = None) -> dict[str, pd.DataFrame]:
    """The examples of each strategy's first and last checkpoint on a task, by default the first.

    The key is the row's label. A checkpoint that strategies share appears once.
    """
    stages: dict[str, tuple[str, pd.DataFrame]] = {}
    for series in lines:
        examples = view.rows("examples", series)
        pairs = sorted(map(TaskPair.parse, set(examples.get("task_pair", ()))))
        chosen = min((pair.evaluated for pair in pairs), default=0) if task is None else task
        same_images = [str(pair) for pair in pairs if pair.evaluated == chosen]
        for pair in same_images[:1] + same_images[-1:]:
            rows = examples[examples["task_pair"] == pair]
            checkpoint = rows["checkpoint"].iloc[0]
            stages[checkpoint] = (
                pair if checkpoint in stages or len(lines) == 1 else f"{pair}, {series.strategy_label}",
                rows,
            )
    return dict(stages.values())


def tile_figure(style: Style, lines: Sequence[tuple[str, dict[str, np.ndarray]]], group: int, largest: float) -> Figure:
    """Labelled rows of RGB tiles by column header, `largest` inches at most, with a wider gap after each `group`."""
    headers = list(lines[0][1])
    columns = len(headers)
    width = style.width
    side = min((width - LABEL_WIDTH - 0.05) / (columns * (1 + GAP)), largest)
    tops = [row * (1 + GAP) + 2 * GAP * (row // group) for row in range(len(lines))]
    height = (tops[-1] + 1) * side + LINE_HEIGHT + 0.08
    figure = style.canvas(height)
    figure.set_layout_engine("none")
    # One unit of data is one tile, over the whole page.
    axes = figure.add_axes((0, 0, 1, 1), frameon=False, xticks=[], yticks=[])
    for top, (label, row) in zip(tops, lines, strict=True):
        axes.text(
            -2 * GAP,
            top + 0.5,
            wrap(label, LABEL_WIDTH - 0.1, SMALLEST_TEXT),
            ha="right",
            va="center",
            size=SMALLEST_TEXT,
        )
        for column, tile in enumerate(row.get(header, np.ones((1, 1, 3))) for header in headers):
            left = column * (1 + GAP)
            axes.imshow(tile, extent=(left, left + 1, top + 1, top), interpolation="nearest", aspect="auto")
    for column, header in enumerate(headers):
        axes.text(column * (1 + GAP) + 0.5, -GAP, header, ha="center", va="bottom", size=SMALLEST_TEXT)
    left = -(width + LABEL_WIDTH - columns * (1 + GAP) * side) / 2 / side
    bottom = tops[-1] + 1 + 0.03 / side
    axes.set(xlim=(left, left + width / side), ylim=(bottom, bottom - height / side))

    return figure
