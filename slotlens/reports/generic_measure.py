"""The values, caption and table of a measure that has no table or figure of its own, such as a plug-in's.

`figures/further_measures.py` draws the same values.

In the results (a `View`), a series is one model under one strategy. A measurement's `by` names a factor, such as shape,
and its `variant` is `PLAIN` or a control, which repeats it with one possible cause taken away. A task pair, Ei/Tj, is
task i's images under the checkpoint after task j.
"""

from collections.abc import Callable
from functools import partial

import pandas as pd

from slotlens.analyses.columns import ALL, CHANCE, PLAIN, VERSUS
from slotlens.analyses.controls import variant_name
from slotlens.reports import captions
from slotlens.reports.captions import sentences
from slotlens.reports.estimates import Estimate
from slotlens.reports.series import Series
from slotlens.reports.tables.cells import Table, make_table
from slotlens.reports.text import sentence_case
from slotlens.reports.view import View

MAX_OPENING_WORDS = 40


def generic_tables(view: View) -> dict[str, Callable[[View], Table]]:
    return {metric: partial(_table, metric) for metric in view.results.applied}


def measure_rows(view: View, metric: str) -> pd.DataFrame:
    """Return the measurements of a metric, without those that compare two task pairs."""
    rows = view.results.measurements
    return rows[(rows["metric"] == metric) & ~rows["task_pair"].str.contains(VERSUS)]


def measured_variants(view: View, metric: str) -> list[str]:
    return list(dict.fromkeys(measure_rows(view, metric)["variant"]))


def measured_factors(view: View, metric: str) -> list[str]:
    """Return the values of `by`, which is one empty string for a measure that is not taken by factor."""
    return list(dict.fromkeys(measure_rows(view, metric)["by"])) or [""]


def row_estimate(view: View, metric: str, series: Series, by: str, row: str) -> Estimate:
    """Return the value in a row, which is named by a variant, by a task pair, or by both as `VARIANT:TASK_PAIR`."""
    if ":" in row:
        variant, pair = row.split(":")
    elif row in view.pairs:
        variant, pair = PLAIN, row
    else:
        variant, pair = row, ALL
    estimate = view.estimate(series, metric, variant, pair, by)
    return estimate if estimate.exists else view.estimate(series, metric, variant, pair, by, view.k)


def describe_measure(view: View, metric: str) -> str:
    """Return the opening of a caption: what the measure is, and which way is better.

    Of a long description only the first sentence stays, and the rest is a detail.
    """
    measure = view.results.measures[metric]
    k = f", at k = {view.k}" if measure_rows(view, metric)["k"].notna().any() else ""
    directions = {True: "Higher is better.", False: "Lower is better.", None: ""}
    opening, _, method = (measure.caption or f"{measure.label} beside its controls{k}.").partition(". ")
    if method and len(measure.caption.split()) > MAX_OPENING_WORDS:
        return sentences(
            f"{opening}.", directions[measure.higher_is_better], captions.details(f"{measure.label}: {method}")
        )
    return sentences(measure.caption or opening, directions[measure.higher_is_better])


def _table(metric: str, view: View) -> Table:
    measure = view.results.measures[metric]
    factors = measured_factors(view, metric)
    row_labels = _row_labels(view, metric)
    rows = []
    for series in view.series:
        for row, label in row_labels.items():
            estimates = [row_estimate(view, metric, series, by, row) for by in factors]
            cells = [estimate.text(measure.decimals, interval=True) for estimate in estimates]
            n = max(estimates, key=lambda estimate: estimate.n).n_text
            rows.append([series.label, label, *cells, n])
    header = ["Model", "Slots", *(sentence_case(view.names.factor(by)) or measure.label for by in factors), "n"]
    caption = sentences(
        describe_measure(view, metric),
        captions.controls(variant for variant in measured_variants(view, metric) if variant != CHANCE),
        captions.equal_n(view),
        captions.uncertainty(view),
        captions.setting(view),
    )
    return make_table(header, 2, rows, caption)


def _row_labels(view: View, metric: str) -> dict[str, str]:
    """Label the table's rows: all slots, each task pair's, and then the controls."""
    variants = measured_variants(view, metric)
    if metric in view.results.by_task_pair and not view.has_tasks:
        return {f"{variant}:{view.pairs[0]}": variant_name(variant) for variant in variants}
    if metric in view.results.by_task_pair:
        return {
            f"{variant}:{pair}": pair if variant == PLAIN else f"{variant_name(variant)}, {pair}"
            for variant in variants
            for pair in view.pairs
        }
    pairs = {pair: pair for pair in view.pairs} if len(view.pairs) > 1 else {}
    return {PLAIN: variant_name(PLAIN)} | pairs | {variant: variant_name(variant) for variant in variants}
