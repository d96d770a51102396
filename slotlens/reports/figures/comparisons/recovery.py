"""The figure of homogeneity against recovered forgetting, with a point for each model and seed of the results.

Homogeneity is measured by purity, the share of a slot's nearest neighbours with its label. DPR retrains the decoder
alone on replayed images, and the paper on factor-wise homogeneity claims that it recovers more where slots are purer.
"""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from slotlens.analyses.columns import PAPER
from slotlens.reports import captions
from slotlens.reports.captions import sentences
from slotlens.reports.figures.display import Display, Panel, choose_panels
from slotlens.reports.figures.plotting.axis import ROUND_STEPS, SpacedLocator
from slotlens.reports.figures.plotting.fitting import even_columns, wrap, wrap_small
from slotlens.reports.figures.plotting.grids import PanelGrid
from slotlens.reports.figures.plotting.legends import Legend, point_handle
from slotlens.reports.style.palette import GREY, nth_marker
from slotlens.reports.style.style_file import Appearance
from slotlens.reports.text import RHO, format_number
from slotlens.reports.view import View

MIN_RECOVERY_MODELS = 3
MIN_DRAWN_SHARE = -0.25
"""A model that forgot next to nothing can have any share below 0, which would flatten all the others."""


def recovery(view: View) -> Iterator[Display]:
    """Draw purity against the share of forgetting that DPR recovers: the paper's causal claim in one picture.

    A panel is a score and a purity, named like `fg_ari:task_pair` or `mse:one_checkpoint:shape`. The correlations
    are over all models, so a choice of series leaves this figure as it is.
    """
    data = view.results.table("recovery")
    points = data.dropna(subset=["purity", "recovered"])
    if points["model"].nunique() < MIN_RECOVERY_MODELS:
        return
    contents = {
        f"{score}:{by}" if variant == PAPER else f"{score}:{variant}:{by}": (score, variant, by)
        for score, variant, by in points[["score", "variant", "by"]].to_numpy()
    }
    default = [name for name, (score, _, _) in contents.items() if score == points["score"].iloc[0]]
    names = choose_panels(view.style, list(contents), default)
    drawn = points[points["score"].isin([contents[name][0] for name in names])]

    marks = {}
    for index, model in enumerate(dict.fromkeys(data["model"])):
        colour = view.style.names.models.get(model, Appearance()).color or view.style.colour(index)
        marks[model] = colour, nth_marker(index)
    keys = [(point_handle(*marks[model]), view.names.model(model)) for model in marks if model in set(drawn["model"])]
    if drawn["failed"].any():
        hollow = Line2D([], [], linestyle="none", marker="o", markersize=4, markerfacecolor="none", color=GREY)
        keys.append((hollow, "Hollow: task 0 not learned"))

    n_columns = even_columns(len(names), 3)
    width = (view.style.width - 0.4) / n_columns - 0.1
    correlations = view.results.table("recovery_correlations").set_index(["score", "variant", "by"]).to_dict("index")
    panels = []
    for score, variant, by in (contents[name] for name in names):
        rows = points[(points["score"] == score) & (points["variant"] == variant) & (points["by"] == by)]
        label = view.names.factor(by)
        if variant != PAPER:
            label = f"{label.removesuffix(' pair')}, last checkpoint"
        title = "\n".join(wrap_small(line, width) for line in _describe_correlations(correlations[score, variant, by]))
        plot = partial(plot_recovery, rows, marks=marks, title=title, xlabel=wrap(f"Purity by {label}", width))
        panels.append(Panel(plot, shared_ylabel=f"{view.names.measure(score)} recovered"))
    caption = _recovery_caption(view, drawn, lacks_points=len(points) < len(data))
    legend = Legend(keys, view.style.width, handle_length=0.8)
    yield Display(view.style, data, panels, PanelGrid(n_columns, 1.75), caption, legend)


def plot_recovery(
    data: pd.DataFrame, ax: Axes, *, marks: Mapping[str, tuple[str, str]], title: str, xlabel: str
) -> None:
    """Draw a point for each seed, in its model's colour and marker, and hollow if it failed to learn task 0."""
    for model, purity, recovered, failed in data[["model", "purity", "recovered", "failed"]].to_numpy():
        colour, marker = marks[model]
        y, fill = max(recovered, MIN_DRAWN_SHARE), "none" if failed else colour
        ax.plot(purity, y, marker, color=colour, markerfacecolor=fill, markersize=4, markeredgewidth=0.7)
    ax.set_title(title, size="small", linespacing=1)
    ax.set_xlabel(xlabel)
    ax.xaxis.set_major_locator(SpacedLocator(4))
    ax.locator_params(axis="y", nbins=4, steps=ROUND_STEPS)
    ax.margins(0.08)
    ax.grid()


def _describe_correlations(row: dict[Any, Any]) -> list[str]:
    """Word a row of the table `recovery_correlations` as the lines of a title."""
    scopes = {f"over {row['arms']} models": row["rho"]}
    if row["arms_all"] > row["arms"]:
        scopes = {f"over {row['arms']} that learned": row["rho"], f"over all {row['arms_all']}": row["rho_all"]}
    return [f"{RHO} = {format_number(rho, 2)} {scope}" for scope, rho in scopes.items() if not np.isnan(rho)]


def _recovery_caption(view: View, drawn: pd.DataFrame, *, lacks_points: bool) -> str:
    lowest = drawn["recovered"].min()
    hollow = (
        f"A hollow point is a seed that learned task 0 to an FG-ARI {view.results.learning_rule}, which is "
        "inconclusive. Such models count in a correlation only where stated."
    )
    floor = (
        f"Shares under {format_number(MIN_DRAWN_SHARE, 2)} are drawn there; the lowest is {format_number(lowest, 2)}."
    )
    return sentences(
        f"Purity at k = {view.k} under sequential training, against the share of the first task's forgetting that DPR "
        f"recovers. A point is one seed.",
        captions.details(
            f"Between purity and recovery, {RHO} is Spearman's over the means of the models with all their points.",
            hollow if drawn["failed"].any() else "",
            "A seed has no point if it lacks the score, or forgot nothing beyond its interval." if lacks_points else "",
        ),
        floor if lowest < MIN_DRAWN_SHARE else "",
        captions.equal_n(view),
        captions.checkpoint_warning(view),
        captions.setting(view),
    )
