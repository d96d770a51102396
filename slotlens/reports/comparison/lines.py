"""A study's series, by arm."""

from dataclasses import replace

import pandas as pd

from slotlens.reports.reading import LEARNED
from slotlens.reports.view import Series, View
from slotlens.store.results import PAPER


def arms(view: View) -> dict[str, list[Series]]:
    """By the name that readers see."""
    grouped: dict[str, list[Series]] = {}
    for series in view.series:
        grouped.setdefault(view.model_label(series.model), []).append(series)
    return grouped


def marked_arms(view: View) -> tuple[dict[str, list[Series]], str]:
    """`arms` with a star on each that failed to learn the first task, and the sentence that explains it, if any."""
    scores = view.results.metrics.query(f"metric == 'fg_ari' and variant == '{PAPER}' and task_pair == 'E0/T0'")
    failed = set(scores.loc[scores["value"] < LEARNED, "model"])
    marked = {name + "*" * (lines[0].model in failed): lines for name, lines in arms(view).items()}
    meaning = f"* FG-ARI at E0/T0 is under {LEARNED} for a seed, so forgetting and homogeneity are inconclusive."
    return marked, meaning * bool(failed)


def last_task(view: View, series: Series) -> int:
    return int(view.rows("lineages", series)["last_task"].iloc[0])


def decimals(metric: str) -> int:
    """Good strategies differ in the fifth decimal of MSE."""
    return 5 if metric == "mse" else 3


def facts(view: View, series: Series) -> pd.Series:
    """Its row of the table `lines`."""
    return view.rows("lines", series).iloc[0]


def overlaid(view: View) -> View:
    """Only the lines whose slots are drawn together, each in its own colour."""
    kept = view.results.table("lines").query("overlaid")[["model", "strategy"]]
    tables = {name: kept.merge(table) for name, table in view.results.tables.items() if set(kept) <= set(table)}
    return View(replace(view.results, tables=tables), view.style, is_part=True)
