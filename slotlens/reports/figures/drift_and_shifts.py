"""Dot plots of what changes between two checkpoints (drift, probes, stitching), and under shifted images.

A probe is a small model that reads a factor, such as shape, from a slot. Stitching decodes one checkpoint's slots with
another's decoder, and a shift is a controlled change to the images. Values come from the results, a `View`, by series
(a model under a strategy) and by task pair: Ei/Tj is task i's images under the checkpoint after task j.
"""

from collections.abc import Iterator
from functools import partial

from slotlens.analyses.columns import CHANCE, DRIFT_METRICS, PAPER, VERSUS
from slotlens.analyses.controls import PROBE_TRANSFER, chance_variant, variant_name, variants_of
from slotlens.reports import captions
from slotlens.reports.captions import sentences
from slotlens.reports.estimates import Estimate
from slotlens.reports.figures.display import Display
from slotlens.reports.figures.plotting.axis import score_label
from slotlens.reports.figures.plotting.dot_plot import DotPlot
from slotlens.reports.series import Series
from slotlens.reports.tables.drift import drift_variants
from slotlens.reports.tables.robustness import (
    PAIRING,
    PROBES_EXPLAINED,
    measure_name,
    objects_name,
    probe_keys,
    shift_name,
    under_shift,
)
from slotlens.reports.view import View
from slotlens.store.interventions import (
    BEST_IOU,
    CHANGED,
    SHIFTED_VALUE,
    SHIFTS,
    UNCHANGED,
    UNSHIFTED_VALUE,
    shift_variant,
)
from slotlens.store.schema import EARLIER_DECODER, EARLIER_SLOTS
from slotlens.task_pairs import TaskPair

# A figure has no room to explain these rows, so it spells out what the tables call by a short label.
PROBE_LABELS = {"source": "Old probe, old slots", "carried": "Old probe, new slots", "refit": "New probe, new slots"}
STITCHING_LABELS = {
    "learned": "Old slots, old decoder",
    EARLIER_DECODER: "New slots, old decoder",
    EARLIER_SLOTS: "Old slots, new decoder",
    PAPER: "New slots, new decoder",
}


def drift(view: View) -> Iterator[Display]:
    """Show how far the slots of the same objects moved between two checkpoints."""
    comparison = _first_comparison(view, "paired_cosine")
    if not comparison:
        return

    def estimate(series: Series, metric: str, variant: str) -> Estimate:
        return view.estimate(series, metric, variant, comparison, k=view.k if metric == "mutual_knn" else None)

    is_lone_panel = 1 in (view.style.max_panels, len(view.style.choices.panels))
    dot_plot = DotPlot(
        panels={metric: view.names.measure(metric) for metric in DRIFT_METRICS},
        rows=drift_variants(),
        estimate=estimate,
        # Only the cosine changes under a rotation, so that row would leave gaps in the other panels.
        default_rows=None if is_lone_panel else [row for row in drift_variants() if row != "procrustes"],
    )
    old, new = map(TaskPair.parse, comparison.split(VERSUS))
    opening = sentences(
        f"How alike the slots of the same objects are after task {old.trained} and after task {new.trained}, on the "
        f"images of task {old.evaluated}; 1 is unchanged.",
        captions.details(
            f"Mutual k-NN is the share of the {view.k} nearest neighbours that stay.",
            "Same noise: both checkpoints start from the same initial slots.",
        ),
    )
    yield from dot_plot.displays(view, opening)


def probes(view: View) -> Iterator[Display]:
    """Show whether the factors can still be read from a later checkpoint's slots, by the old probe and by a new one."""
    comparison = _first_comparison(view, "probe_accuracy")
    if not comparison:
        return

    def estimate(series: Series, factor: str, variant: str) -> Estimate:
        return view.estimate(series, "probe_accuracy", variant, comparison, factor)

    rows = {variant: variant_name(variant) for variant in variants_of(PROBE_TRANSFER)} | PROBE_LABELS
    dot_plot = DotPlot(
        panels={factor: f"Accuracy on {view.names.factor(factor)}" for factor in view.results.factors},
        rows=rows,
        estimate=estimate,
        default_rows=[variant for variant in rows if variant != CHANCE],
        chance=lambda series, factor, variant: estimate(series, factor, str(chance_variant(variant))),
        explain_rows=False,
    )
    old, new = map(TaskPair.parse, comparison.split(VERSUS))
    opening = sentences(
        f"Linear probes that read each factor from the slots, on the images of task {old.evaluated}. "
        f"{_old_and_new(old.trained, new.trained)}",
        captions.details(
            "If a new probe succeeds where the old one fails, the information has moved, and is not lost.",
            "Probes across checkpoints are fitted on every other image and tested on the rest.",
        ),
    )
    yield from dot_plot.displays(view, opening)


def stitching(view: View) -> Iterator[Display]:
    """Draw the scores of one checkpoint's slots under another's decoder."""
    measurements = view.results.measurements
    stitched = measurements.loc[measurements["variant"] == EARLIER_DECODER, "task_pair"]
    if not len(stitched):
        return
    pair = min(map(TaskPair.parse, stitched), key=lambda pair: (pair.evaluated, -pair.trained))

    def estimate(series: Series, score: str, row: str) -> Estimate:
        if row == "learned":
            return view.estimate(series, score, PAPER, f"E{pair.evaluated}/T{pair.evaluated}")
        return view.estimate(series, score, row, str(pair))

    dot_plot = DotPlot(
        panels={score: score_label(view, score) for score in view.scores},
        rows=STITCHING_LABELS,
        estimate=estimate,
        autoscaled=["mse"],
        counts_slots=False,
        explain_rows=False,
    )
    opening = (
        f"One checkpoint's slots under another's decoder, on the images of task {pair.evaluated}. "
        f"{_old_and_new(pair.evaluated, pair.trained)}"
    )
    yield from dot_plot.displays(view, opening)


def robustness(view: View) -> Iterator[Display]:
    """Draw each object's mask and probes under the shifts, beside their unshifted values.

    Each task pair has a figure, since a mean would mix tasks that a model has learned with those it has not.
    """

    def estimate(metric: str, pair: str, series: Series, by: str, variant: str) -> Estimate:
        return under_shift(view, series, metric, variant, pair, by)

    panels = {by: measure_name(view, by) for by in (BEST_IOU, *probe_keys(view))}
    rows = {
        shift_variant(shift, objects): f"{shift_name(shift)}, {objects_name(shift, objects)}"
        for shift in SHIFTS
        for objects in (CHANGED, UNCHANGED)
    }
    for pair in view.pairs:
        dot_plot = DotPlot(
            panels=panels,
            rows=rows,
            estimate=partial(estimate, SHIFTED_VALUE, pair),
            chance=partial(estimate, UNSHIFTED_VALUE, pair),
            chance_label="Unshifted",
            explain_rows=False,
        )
        opening = (
            f"Objects under each shift{captions.in_brackets(view, pair)}, apart for those that it changed and the "
            "others. The dotted line is the same objects' unshifted value."
        )
        closing = sentences(
            captions.details("Best IoU is that of an object with any slot's mask."), PROBES_EXPLAINED, PAIRING
        )
        suffix = pair.replace("/", "-").lower() if view.has_tasks else ""
        yield from dot_plot.displays(view, opening, closing, suffix=suffix)


def _old_and_new(old: int, new: int) -> str:
    return f"Old is after task {old}, and new is after task {new}."


def _first_comparison(view: View, metric: str) -> str:
    """Return the first comparison of two checkpoints, which is the one that figures show. The tables have them all."""
    pairs = (pair for series in view.series for pair in view.measured(series, metric))
    return next((pair for pair in pairs if VERSUS in pair), "")
