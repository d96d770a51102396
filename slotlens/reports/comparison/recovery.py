"""Homogeneity against the share of forgetting that DPR recovers: the paper's causal claim in one picture."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.lines import Line2D

from slotlens.reports.figures.parts import Legend, ReportFigure, panel_grid, point_key, wrap
from slotlens.reports.style import GREY, nth_colour, nth_marker
from slotlens.reports.text import DAGGER, RHO, number
from slotlens.reports.view import View, sentences
from slotlens.store.results import PAPER
from slotlens.task_pairs import TaskPair


def draw(view: View) -> Iterator[ReportFigure]:
    everything = view.results.table("recovery")
    points = everything.dropna(subset=["purity", "recovered"])
    models = list(dict.fromkeys(everything["model"]))
    if points["model"].nunique() < 3:
        return
    looks = {model: (nth_colour(place), nth_marker(place)) for place, model in enumerate(models)}
    keys = [(point_key(*looks[model]), view.model_label(model)) for model in models]
    if points["failed"].any():
        hollow = Line2D(
            [], [], linestyle="none", marker="o", markersize=4, markerfacecolor="none", markeredgecolor=GREY
        )
        keys.append((hollow, "T0 not learned"))
    scores = list(dict.fromkeys(points["score"]))
    measures = list(dict.fromkeys(zip(points["variant"], points["by"], strict=True)))
    cells = [(score, *measure) for score in scores for measure in measures]
    legend = Legend(keys, view.style.width, 0.8)
    figure, panels = panel_grid(view.style, len(cells), len(measures), 1.5, legend, sharex="col", sharey="row")
    correlations = view.results.table("recovery_correlations").set_index(["score", "variant", "by"])
    checkpoint = f"T{TaskPair.parse(view.pairs[-1]).trained}"
    for place, (axes, (score, variant, by)) in enumerate(zip(panels, cells, strict=True)):
        own = points[(points["score"] == score) & (points["variant"] == variant) & (points["by"] == by)]
        for model, purity, recovered, failed in own[["model", "purity", "recovered", "failed"]].to_numpy():
            colour, marker = looks[model]
            filling = "none" if failed else colour
            axes.plot(
                purity, recovered, marker, color=colour, markerfacecolor=filling, markersize=4, markeredgewidth=0.7
            )
        lines = _correlations(correlations.to_dict("index")[score, variant, by])
        axes.set_title("\n".join(wrap(line, view.style.width / len(measures) - 0.1) for line in lines))
        name = (
            f"task pair{DAGGER * bool(view.marks)}"
            if variant == PAPER
            else f"{by.replace('task_pair', 'task')}, at {checkpoint}"
        )
        if place >= len(cells) - len(measures):
            axes.set_xlabel(wrap(f"Purity by {name}", view.style.width / len(measures) - 0.2))
        if place % len(measures) == 0:
            axes.set_ylabel(f"{view.label(score)} recovered")
        axes.locator_params(nbins=4)
        axes.grid()
    caption = sentences(
        f"Purity at k = {view.k} under sequential training, against the share of the first task's forgetting that DPR "
        f"recovers. A point is one seed; {RHO} is Spearman's over the means of the arms that have all of their points.",
        f"Hollow: FG-ARI at E0/T0 is {view.results.learning_rule}, which is inconclusive. "
        "Such arms count only where stated." * bool(points["failed"].any()),
        "A seed has no point where it lacks the score, or forgot nothing beyond its interval."
        * (len(points) < len(everything)),
        view.equal_n,
        view.marks,
        view.setting,
    )
    yield ReportFigure(figure, everything, caption)


def _correlations(row: dict[Any, Any]) -> list[str]:
    named = {f"over {row['arms']} arms": row["rho"]}
    if row["arms_all"] > row["arms"]:
        named[f"over {row['arms_all']}, with hollow"] = row["rho_all"]
    return [f"{RHO} = {number(rho, 2)} {name}" for name, rho in named.items() if not np.isnan(rho)]
