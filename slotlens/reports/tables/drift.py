"""Tables that compare two checkpoints of one run: how slots move, whether probes carry over, and decoder stitching.

A probe is a linear model that reads a factor, such as shape, from a slot. Stitching decodes one checkpoint's slots with
the other's decoder, to tell which of the two has changed. The values are looked up in a `View` of the results, for each
series (a model under a strategy), where Ei/Tj is task i's images at the checkpoint after task j.
"""

from slotlens.analyses.columns import DRIFT_METRICS, PAPER, PLAIN, VERSUS
from slotlens.analyses.controls import PROBE_TRANSFER, Role, variant_name, variants_of
from slotlens.reports import captions
from slotlens.reports.conventions import score_convention
from slotlens.reports.tables.cells import Column, Header, Table, make_table, value_cell
from slotlens.reports.view import View
from slotlens.store.schema import EARLIER_DECODER, EARLIER_SLOTS
from slotlens.task_pairs import TaskPair

PROBES_EXPLAINED = captions.details(
    "Probes between checkpoints are fitted on every other image and tested on the rest. Before: fitted and tested at "
    "the earlier checkpoint. Carried over: that probe, tested at the later one. Refitted: a new probe at the later one."
)


def drift_variants() -> dict[str, str]:
    """Return the name of each variant of the drift measures. The plain one is named for its contrast to fresh noise."""
    return {variant: variant_name(variant) for variant in variants_of("paired_cosine", Role)} | {PLAIN: "Same noise"}


def drift_table(view: View) -> Table:
    variants = drift_variants()
    rows = []
    for series in view.series:
        for checkpoints in view.measured(series, "paired_cosine"):
            for variant, name in variants.items():
                cells = [
                    value_cell(view, series, metric, variant, checkpoints, k=view.k if metric == "mutual_knn" else None)
                    for metric in DRIFT_METRICS
                ]
                rows.append([series.label, checkpoints, name, *cells])
    header: Header = ["Model", "Checkpoints", Column("Variant", "Condition"), *map(view.names.measure, DRIFT_METRICS)]
    opening = f"How alike the same objects' slots are at two checkpoints; mutual k-NN is at k = {view.k}."
    caption = (
        opening,
        captions.notation(view),
        captions.controls(variants),
        captions.explain_seeds(view),
        captions.setting(view),
    )
    return make_table(header, 3, rows, *caption)


def probes_table(view: View) -> Table:
    variants = variants_of(PROBE_TRANSFER)
    rows = []
    for series in view.series:
        for metric, unit in (("probe_accuracy", ""), ("probe_r2", " (R²)")):
            for checkpoints in (pair for pair in view.measured(series, metric) if VERSUS in pair):
                for factor in view.measured(series, metric, "by"):
                    cells = [value_cell(view, series, metric, variant, checkpoints, factor) for variant in variants]
                    rows.append([series.label, checkpoints, view.names.factor(factor) + unit, *cells])
    header = ["Model", "Checkpoints", "Factor", *map(variant_name, variants)]
    opening = "Accuracy of linear probes that predict an object's factor from its slot, across checkpoints."
    caption = (opening, PROBES_EXPLAINED, captions.notation(view), captions.explain_seeds(view), captions.setting(view))
    return make_table(header, 3, rows, *caption)


def stitching_table(view: View) -> Table:
    scores = view.scores
    rows = []
    for series in view.series:
        metrics = view.rows("metrics", series)
        for pair in map(TaskPair.parse, metrics.loc[metrics["variant"] == EARLIER_DECODER, "task_pair"].unique()):
            old, new = pair.evaluated, pair.trained
            for slots, decoder, variant in (
                (old, old, PAPER),
                (new, old, EARLIER_DECODER),
                (old, new, EARLIER_SLOTS),
                (new, new, PAPER),
            ):
                stored_pair = f"E{old}/T{max(slots, decoder)}"
                cells = [value_cell(view, series, score, variant, stored_pair) for score in scores]
                rows.append([series.label, f"E{old}", f"T{slots}", f"T{decoder}", *cells])
    header: Header = [
        "Model",
        Column("Data", "Images"),
        Column("Slots", "Slots of"),
        Column("Decoder", "Decoder of"),
        *map(view.names.measure, scores),
    ]
    opening = (
        "Scores when one checkpoint's slots are decoded by another's decoder. Ei: task i's images; Tj: the model after "
        "training on task j."
    )
    closing = captions.explain_seeds(view), captions.setting(view, slots=False)
    return make_table(header, 4, rows, opening, score_convention(view, scores), *closing)
