"""Group and select the series of a comparison, and word the warnings that its figures and tables carry.

The stored table `lines` has a row for each compared series, with any setting that a study swept.

A series is one model under one continual training strategy, over its seeds, and a `View` holds all their results. A
study trains a grid of them. DRwT is a strategy that trains only the decoder on later tasks. Purity, the share of a
slot's nearest neighbours with its label, then cannot tell the checkpoints apart.
"""

from dataclasses import replace

import pandas as pd

from slotlens.analyses.results import learned_on_most
from slotlens.reports.captions import details, sentences
from slotlens.reports.series import Series
from slotlens.reports.text import join_words
from slotlens.reports.view import View


def group_by_model(view: View) -> dict[str, list[Series]]:
    """Group the series by model, under the name that readers see."""
    groups: dict[str, list[Series]] = {}
    for series in view.series:
        groups.setdefault(view.names.model(series.model), []).append(series)
    return groups


def star_failed_models(view: View) -> tuple[dict[str, list[Series]], str]:
    """Return `group_by_model` with a star on each model that did not learn task 0, and the star's explanation."""
    failed = view.results.failed_seeds
    groups = {
        f"{model}*" if group[0].model in failed else model: group for model, group in group_by_model(view).items()
    }
    return groups, sentences("*", failed_seeds_warning(view)) if failed else ""


def failed_seeds_warning(view: View) -> str:
    """Return a caption's sentences on the models that did not learn the first task, by the rule that claims use."""
    counts, inconclusive = [], []
    for model, group in group_by_model(view).items():
        n_failed = len(view.results.failed_seeds.get(group[0].model, []))
        if n_failed:
            n_seeds = len({seed for series in group for seed in series.seeds})
            counts.append(f"{model} ({n_failed} of {n_seeds})")
            if not learned_on_most(n_failed, n_seeds):
                inconclusive.append(model)
    if not counts:
        return ""
    ending = f"; inconclusive for {join_words(inconclusive)}" if inconclusive else ""
    return sentences(
        f"Includes seeds that did not learn task 0{ending}.",
        details(
            f"Seeds that learned task 0 to an FG-ARI {view.results.learning_rule} are included for "
            f"{join_words(counts)}.",
            "Where too many did, a model's forgetting and homogeneity are inconclusive." if inconclusive else "",
        ),
    )


def unchanged_slots_warning(view: View) -> str:
    """Return a caption's sentence on DRwT, if a series under it pools several checkpoints."""
    if not any(series.pools_checkpoints and series.strategy.startswith("drwt") for series in view.series):
        return ""
    return sentences(
        "DRwT never changes the slots.",
        details(
            "Under DRwT the task pairs of different checkpoints coincide: read purity by task within one checkpoint."
        ),
    )


def last_task(view: View, series: Series) -> int:
    return int(view.rows("lineages", series)["last_task"].iloc[0])


def fine_decimals(view: View, metric: str) -> int:
    """Return the number of decimals to print. MSE gets one more, since good strategies differ in its fifth."""
    return view.decimals(metric) + 1 if metric == "mse" else 3


def series_row(view: View, series: Series) -> pd.Series:
    """Return the series' row of the table `lines`."""
    return view.rows("lines", series).iloc[0]


def select_overlaid(view: View) -> View:
    """Return a view of only the series whose slots are drawn together, each in a colour of its own."""
    overlaid = view.results.table("lines").query("overlaid")[["model", "strategy"]]
    tables = {name: overlaid.merge(table) for name, table in view.results.tables.items() if set(overlaid) <= set(table)}
    subset = View(replace(view.results, tables=tables), view.style, is_part=True)
    if view.chosen is None:
        return subset
    recoloured = {(series.model, series.strategy): series for series in subset.series}
    keys = [(series.model, series.strategy) for series in view.chosen]
    return replace(subset, chosen=tuple(recoloured[key] for key in keys if key in recoloured))
