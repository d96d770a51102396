"""The figure of tracked measures against training steps, which shows when they emerge.

It draws the results' table `tracking`: measures of the slots of a fixed set of images, taken during training. A stage
is one stretch of that training, and a run branches where strategies go on from the same checkpoint. A row's `variant`
is the standard definition (`PAPER`), the gates of the last iteration alone, or a control that takes one possible cause
away. A curve is one variant and one `by`: the label of a purity, or the pairs of objects whose gates are correlated. A
score has a curve for each task, whose `task_pair` starts with `E` and the task's number.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import pandas as pd
from matplotlib.axes import Axes

from slotlens.analyses.columns import (
    ALL,
    LAST_ITERATION,
    OTHER_IMAGES,
    PAPER,
    PURITY,
    SIMILARITY,
    SLOW_MODE_RHO,
)
from slotlens.analyses.controls import variant_name
from slotlens.reports.captions import sentences
from slotlens.reports.figures.display import Display, Panel, choose_panels
from slotlens.reports.figures.plotting.fitting import even_columns
from slotlens.reports.figures.plotting.grids import PanelGrid
from slotlens.reports.figures.plotting.legends import Legend, line_handle
from slotlens.reports.figures.slow_modes import PAIRING_LABELS
from slotlens.reports.style.palette import GREY, INK, nth_marker
from slotlens.reports.text import RHO, format_range, join_words
from slotlens.reports.view import View
from slotlens.store.schema import file_safe

YLABELS = {
    "fg_ari": "FG-ARI",
    PURITY: "Purity",
    SIMILARITY: "Inter-task similarity",
    SLOW_MODE_RHO: f"Slow-mode {RHO}",
    "mse": "MSE",
    "neighbour_similarity": "Cosine to neighbours",
    "update_gate": "Mean update gate",
}
"""The metrics that can have a panel, in order."""
LINESTYLES = {PAPER: "-", OTHER_IMAGES: "-", LAST_ITERATION: ":"}
CONTROL_LINESTYLE = "--"
CURVE_LABELS = {"task_pair": "By task", ALL: "All images", **PAIRING_LABELS}


def emergence(view: View) -> Iterator[Display]:
    """Draw a figure for each tracked run, or for each of its strategies."""
    tracking = view.results.table("tracking")
    if not len(tracking):
        return
    tracking = tracking[tracking["metric"].isin(list(YLABELS))].dropna(subset="value")
    for run, rows in tracking.groupby("run", sort=False):
        branches = _find_branches(rows)
        for stages in branches:
            suffix = file_safe(str(run), among=map(str, tracking["run"].unique()))
            suffix += f"-{file_safe(stages[-1].lower())}" if len(branches) > 1 else ""
            yield _branch_display(view, rows[rows["stage"].isin(stages)], str(run), suffix)


def plot_tracked(
    data: pd.DataFrame, ax: Axes, *, marks: Mapping[str, tuple[str, str]], stage_starts: Sequence[int], ylabel: str
) -> None:
    """Draw one metric's tracked rows. `marks` has the colour and marker for each of `_curve_names`."""
    for (name, variant), curve in data.groupby([_curve_names(data), "variant"], sort=False):
        colour, marker = marks[str(name)]
        ax.plot(
            curve["step"],
            curve["value"],
            color=colour,
            linestyle=LINESTYLES.get(str(variant), CONTROL_LINESTYLE),
            marker=marker,
            markeredgewidth=0,
            markevery=-(-len(curve) // 8),
        )
    for step in stage_starts:
        ax.axvline(step, color=GREY, linewidth=0.5, zorder=0)
    ax.set(xlabel="Training step", ylabel=ylabel)
    ax.locator_params(axis="x", nbins=4, integer=True)


def _find_branches(rows: pd.DataFrame) -> list[list[str]]:
    """Group stages into chains. A stage that starts before the last has ended belongs to another strategy."""
    steps = rows.groupby("stage", sort=False)["step"]
    first, last = steps.min(), steps.max()
    branches: list[list[str]] = [[]]
    for stage in first.index:
        ancestors = [earlier for earlier in branches[-1] if last[earlier] <= first[stage]]
        if ancestors != branches[-1]:
            branches.append(ancestors)
        branches[-1].append(stage)
    return branches


def _branch_display(view: View, data: pd.DataFrame, run: str, suffix: str) -> Display:
    metrics = choose_panels(view.style, [metric for metric in YLABELS if metric in set(data["metric"])])
    drawn = data[data["metric"].isin(metrics) & ~_is_beside_headline(data)]
    marks = {
        name: (view.style.colour(index), nth_marker(index))
        for index, name in enumerate(dict.fromkeys(_curve_names(data)))
        if name in set(_curve_names(drawn))
    }
    keys = [(line_handle(colour, marker=marker), _curve_label(view, name)) for name, (colour, marker) in marks.items()]
    if LAST_ITERATION in set(drawn["variant"]):
        keys.append((line_handle(INK, LINESTYLES[LAST_ITERATION]), variant_name(LAST_ITERATION)))
    has_controls = bool(set(drawn["variant"]) - set(LINESTYLES))
    if has_controls:
        keys.append((line_handle(INK, CONTROL_LINESTYLE), "Control"))

    stage_starts = data.groupby("stage", sort=False)["step"].min().tolist()[1:]
    plot = partial(plot_tracked, marks=marks, stage_starts=stage_starts)
    return Display(
        view.style,
        data,
        panels=[Panel(partial(plot, drawn[drawn["metric"] == metric], ylabel=YLABELS[metric])) for metric in metrics],
        grid=PanelGrid(even_columns(len(metrics), 2), 1.35),
        caption=_caption(data, run, has_controls),
        legend=Legend(keys, view.style.width, handle_length=2.2),
        suffix=suffix,
    )


def _is_beside_headline(data: pd.DataFrame) -> pd.Series:
    """Mark the rows that only the CSV holds: beside purity among other images, the paper's, chance and the ceiling."""
    has_headline = data["step"].isin(data.loc[data["variant"] == OTHER_IMAGES, "step"])
    is_papers = (data["metric"] == PURITY) & (data["variant"] == PAPER) & (data["by"] != "task_pair")
    return (has_headline & is_papers) | data["variant"].str.startswith(f"{OTHER_IMAGES}_")


def _curve_names(data: pd.DataFrame) -> pd.Series:
    """Name each row's curve. FG-ARI has one for each task, and the other measures one for each label."""
    return data["by"].where(data["metric"] != "fg_ari", data["task_pair"])


def _curve_label(view: View, name: str) -> str:
    if task := re.match(r"E(\d+)(/|$)", name):
        return f"Task {task[1]} data"
    return CURVE_LABELS.get(name) or f"By {view.names.factor(name)}"


def _caption(data: pd.DataFrame, run: str, has_controls: bool) -> str:
    stages = list(dict.fromkeys(data["stage"]))
    purity = data[data["metric"] == PURITY]
    controls = f"Controls: purity and similarity without identical objects, and {RHO} of standardised gates."
    return sentences(
        f"The measures on a fixed probe set during the training of {run}.",
        f"Vertical lines part the phases {join_words(stages)}." if len(stages) > 1 else "",
        "By factor, neighbours come from other images." if OTHER_IMAGES in set(purity["variant"]) else "",
        controls if has_controls else "",
        f"k = {format_range(purity['k'])}; n = {format_range(purity['n'])} foreground slots." if len(purity) else "",
    )
