"""The figure of paired differences: each strategy's scores minus those of a baseline strategy.

A series of the results (a `View`) is one model under one strategy, its way of learning each new task. The analysis has
already subtracted them seed by seed, in the table `differences`. The task pair seen/Tj is the mean over tasks 0 to j.
"""

from collections.abc import Iterator

import pandas as pd

from slotlens.reports import captions
from slotlens.reports.captions import sentences
from slotlens.reports.compared_series import group_by_model
from slotlens.reports.figures.display import Display, choose_panels
from slotlens.reports.figures.plotting.axis import score_label
from slotlens.reports.figures.plotting.forest_plot import ForestRow, forest_panels
from slotlens.reports.series import Series
from slotlens.reports.text import MINUS
from slotlens.reports.view import View

MAX_FOREST_ROWS = 36


def differences(view: View) -> Iterator[Display]:
    """Draw each strategy's scores minus a baseline strategy's, with a figure for each baseline."""
    has_several_models = len(group_by_model(view)) > 1
    for baseline, tables in differences_by_baseline(view).items():
        data = pd.concat(tables.values())
        available = [score for score in view.brief_scores if (data["metric"] == score).any()]
        if not available or len(tables) > MAX_FOREST_ROWS:
            continue
        names = choose_panels(view.style, available)
        strategies = {series.strategy_title for series in tables}
        # If all rows have one strategy, the axis names it and the rows name only their models.
        strategy = strategies.pop() if len(strategies) == 1 and has_several_models else ""
        rows = []
        for series, table in tables.items():
            if strategy:
                label = view.names.model(series.model)
            else:
                label = series.label if has_several_models else series.strategy_title
            rows.append(ForestRow(label, series.colour, table))

        baseline_label = view.strategy_label(baseline)
        change = f"{strategy} {MINUS} {baseline_label}" if strategy else f"change from {baseline_label}"
        panels, grid = forest_panels(view.style, rows, {name: f"{score_label(view, name)}, {change}" for name in names})
        caption = _differences_caption(view, strategy or "Each strategy", baseline_label)
        data = data[data["metric"].isin(names)]
        yield Display(view.style, data, panels, grid, caption, suffix=f"from-{baseline}")


def differences_by_baseline(view: View) -> dict[str, dict[Series, pd.DataFrame]]:
    """Return, for each baseline strategy, each series' differences from it in the mean over the tasks seen."""
    tables: dict[str, dict[Series, pd.DataFrame]] = {}
    for group in group_by_model(view).values():
        for series in group:
            within_model = view.rows("differences", series).query("versus_model == model")
            for baseline, rows in within_model.groupby("versus_strategy", sort=False):
                tables.setdefault(str(baseline), {})[series] = rows[rows["task_pair"].str.startswith("seen")]
    return tables


def _differences_caption(view: View, subject: str, baseline: str) -> str:
    return sentences(
        f"{subject} minus {baseline}, in the mean over all tasks after the last; arrows point to better values.",
        captions.model(view),
        captions.PAIRED_INTERVALS,
        captions.setting(view, slots=False),
    )
