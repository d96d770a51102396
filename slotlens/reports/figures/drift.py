"""What happened between checkpoints: to the slots, to the information in them, and to the decoder."""

from collections.abc import Iterator

from slotlens.reports.figures.dots import dot_plot
from slotlens.reports.figures.parts import ReportFigure
from slotlens.reports.variants import DRIFT_METRICS, DRIFT_VARIANTS, PROBE_VARIANTS, PROBES_EXPLAINED, explain_variants
from slotlens.reports.view import Estimate, Series, View, sentences
from slotlens.store.results import PAPER
from slotlens.store.schema import EARLIER_DECODER, EARLIER_SLOTS
from slotlens.task_pairs import TaskPair


def movement(view: View) -> Iterator[ReportFigure]:
    comparison = _first(view, "paired_cosine")

    def estimate(series: Series, metric: str, variant: str) -> Estimate:
        return view.estimate(series, metric, variant, comparison, k=view.k if metric == "mutual_knn" else None)

    if dots := dot_plot(
        view, {each: view.label(each) for each in DRIFT_METRICS}, DRIFT_VARIANTS, estimate, marked=False
    ):
        opening = f"The same objects' slots at {comparison}; mutual k-NN at k = {view.k}."
        controls = explain_variants(list(dots.data["row"]))
        yield ReportFigure(*dots, sentences(opening, controls, view.uncertainty("bars"), view.setting))


def probes(view: View) -> Iterator[ReportFigure]:
    comparison = _first(view, "probe_accuracy")

    def estimate(series: Series, factor: str, variant: str) -> Estimate:
        return view.estimate(series, "probe_accuracy", variant, comparison, factor)

    panels = {factor: f"Accuracy on {factor}" for factor in view.results.factors}
    if dots := dot_plot(view, panels, PROBE_VARIANTS, estimate, marked=False):
        seeds = view.uncertainty("bars")
        yield ReportFigure(*dots, sentences(f"Linear probes at {comparison}.", PROBES_EXPLAINED, seeds, view.setting))


def stitching(view: View) -> Iterator[ReportFigure]:
    stitched = view.results.measurements.query("variant == @EARLIER_DECODER")["task_pair"]
    if not len(stitched):
        return
    pair = min(map(TaskPair.parse, stitched), key=lambda pair: (pair.evaluated, -pair.trained))
    old, new = f"T{pair.evaluated}", f"T{pair.trained}"
    rows = {
        "learned": f"{old} slots, {old} decoder",
        EARLIER_DECODER: f"{new} slots, {old} decoder",
        EARLIER_SLOTS: f"{old} slots, {new} decoder",
        PAPER: f"{new} slots, {new} decoder",
    }

    def estimate(series: Series, score: str, row: str) -> Estimate:
        if row == "learned":
            return view.estimate(series, score, PAPER, f"E{pair.evaluated}/{old}")
        return view.estimate(series, score, row, str(pair))

    if dots := dot_plot(view, {score: view.label(score) for score in view.scores}, rows, estimate, marked=False):
        opening = (
            f"Decoder stitching on the images of task {pair.evaluated}: one checkpoint's slots under another's decoder."
        )
        yield ReportFigure(*dots, sentences(opening, view.uncertainty("bars"), view.setting))


def _first(view: View, metric: str) -> str:
    """The first comparison of two checkpoints. The tables have them all."""
    return next((each for series in view.series for each in view.measured(series, metric) if " vs " in each), "")
