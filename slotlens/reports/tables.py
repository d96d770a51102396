"""The report's tables, as text ready to print."""

from collections.abc import Callable
from dataclasses import dataclass

from slotlens.reports.text import DASH, RHO, listed
from slotlens.reports.variants import (
    DRIFT_METRICS,
    DRIFT_VARIANTS,
    NEIGHBOUR_VARIANTS,
    PROBE_VARIANTS,
    PROBES_EXPLAINED,
    explain_variants,
    variant_name,
)
from slotlens.reports.view import (
    CROSS_CHECKPOINT,
    Estimate,
    Series,
    View,
    checkpoint_mark,
    label_name,
    sentences,
)
from slotlens.store.results import (
    ALL,
    DIFFERENT,
    LAST_ITERATION,
    PAPER,
    PLAIN,
    POOR_IOU,
    PURITY,
    SAME,
    SCORES,
    SIMILARITY,
    SLOW_MODE_RHO,
)
from slotlens.store.schema import EARLIER_DECODER, EARLIER_SLOTS
from slotlens.task_pairs import TaskPair


@dataclass(frozen=True)
class Table:
    header: list[str]
    rows: list[list[str]]
    label_columns: int
    """How many leading columns are words. The others are numbers."""
    caption: str


def filled_table(header: list[str], label_columns: int, rows: list[list[str]], *caption: str) -> Table:
    """Without the rows that hold no number."""
    filled = [row for row in rows if any(cell != DASH for cell in row[label_columns:])]
    return Table(header, filled, label_columns, sentences(*caption))


def e_by_t(view: View) -> Table:
    scored = {series: [TaskPair.parse(p) for p in view.scored_pairs(series) if p[0] == "E"] for series in view.series}
    tasks = sorted({pair.evaluated for pairs in scored.values() for pair in pairs})
    shown = [(view.label(score), score, PAPER) for score in SCORES if score != "msc" or score in view.scores]
    shown[1:1] = [("FG-ARI, chance", "fg_ari", "chance")] * view.results.has_photographs
    rows = [
        [name, series.label, f"T{trained}"]
        + [view.estimate(series, score, variant, f"E{task}/T{trained}").text(view.decimals(score)) for task in tasks]
        for name, score, variant in shown
        for series, pairs in scored.items()
        for trained in sorted({pair.trained for pair in pairs})
    ]
    opening = "Scores on the images of task i (Ei) of the model trained up to task j (Tj)."
    if view.results.has_photographs:
        opening += (
            " Chance is FG-ARI against another image's objects. It differs between tasks, since an image with one "
            "object scores 1 under a single slot."
        )
    return filled_table(
        ["Score", "Model", "Trained", *(f"E{task}" for task in tasks)], 3, rows, opening, over_seeds(view), view.setting
    )


def forgetting(view: View) -> Table:
    rows = [
        [
            series.label,
            pair,
            view.label(score),
            view.estimate(series, f"{score}_forgetting", PLAIN, pair).text(view.decimals(score), interval=True),
            view.estimate(series, f"{score}_recovered", PLAIN, pair).text(),
        ]
        for series in view.series
        for pair in view.measured(series, "fg_ari_forgetting") or view.measured(series, "mse_forgetting")
        for score in view.scores
    ]
    opening = (
        "Forgetting: how much worse Ei/Tj is than Ei/Ti. Recovered: a strategy's gain over sequential training, as a "
        "share of what that forgot."
    )
    header = ["Model", "Task pair", "Score", "Forgetting", "Recovered"]
    return filled_table(header, 3, rows, opening, view.uncertainty(), view.setting)


def homogeneity(view: View) -> Table:
    paper = view.compared(PAPER)
    rows = [
        [
            series.label + series.mark,
            pair,
            str(k),
            view.estimate(series, SIMILARITY, paper, pair, "task_pair", k).text(interval=True),
            (purity := view.estimate(series, PURITY, paper, pair, "task_pair", k)).text(interval=True),
            purity.n_text,
        ]
        for series in view.series
        for pair in (ALL, *(series.pairs if len(series.pairs) > 1 else ()))
        for k in (view.results.ks if pair == ALL else (view.k,))
    ]
    opening = "Top-k inter-task similarity (Eq. 1) and k-NN purity by task pair (Eq. 2), by cosine, over n slots."
    header = ["Model", "Task pair", "k", "Similarity", "Purity", "n"]
    return filled_table(header, 3, rows, opening, view.equal_n, view.uncertainty(), view.marks, view.setting)


def purity(view: View) -> Table:
    rows = [
        [
            series.label + series.mark,
            label_name(by).capitalize(),
            headline.text(interval=True),
            view.estimate(series, PURITY, view.compared("no_twins"), ALL, by, view.k).text(interval=True),
            view.estimate(series, PURITY, "chance", ALL, by, view.k).text(),
            f"{view.slot_count(series, compared=True):,}",
        ]
        for series in view.series
        for by in view.labels
        if (headline := view.purity(series, by)).exists
    ]
    opening = f"Purity at k = {view.k} among n slots. By factor, a slot's own object is never its neighbour."
    header = ["Model", "By", "Purity", "Without twins", "Chance", "n"]
    twins = explain_variants(["no_twins"])
    return filled_table(header, 2, rows, opening, twins, view.equal_n, view.uncertainty(), view.marks, view.setting)


def controls(view: View) -> Table:
    rows = []
    for series in view.series:
        for variant in NEIGHBOUR_VARIANTS:
            cells = [view.estimate(series, SIMILARITY, variant, ALL, "task_pair", view.k)]
            cells += [view.estimate(series, PURITY, variant, ALL, by, view.k) for by in view.labels]
            count = max(cells, key=lambda cell: cell.n).n_text
            rows.append([series.label + series.mark, variant_name(variant), *(cell.text() for cell in cells), count])
    header = ["Model", "Variant", "Similarity", *(label_name(by).capitalize() for by in view.labels), "n"]
    labels = listed([label_name(by) for by in view.labels])
    opening = f"Inter-task similarity, and purity by {labels}, at k = {view.k}, over n slots."
    present = set(view.results.measurements["variant"])
    explained = explain_variants([each for each in NEIGHBOUR_VARIANTS if each in present])
    return filled_table(header, 2, rows, opening, explained, over_seeds(view), view.marks, view.setting)


def slow_modes(view: View) -> Table:
    columns = {
        "Same": (PAPER, SAME),
        "Different": (PAPER, DIFFERENT),
        "Same, last": (LAST_ITERATION, SAME),
        "Different, last": (LAST_ITERATION, DIFFERENT),
        "Same, untrained": ("untrained", SAME),
        "Same, std.": ("standardised", SAME),
    }
    rows = [
        [series.label, pair + checkpoint_mark(pair)]
        + [view.estimate(series, SLOW_MODE_RHO, variant, pair, by).text() for variant, by in columns.values()]
        + [view.estimate(series, SLOW_MODE_RHO, PAPER, pair, SAME).n_text]
        for series in view.series
        for pair in view.measured(series, SLOW_MODE_RHO)
        if pair != ALL
    ]
    opening = (
        f"Mean Spearman {RHO} between slow-mode ranks, over all n pairs of slots whose objects have the same factors, "
        "and over the other pairs; a dash where there are too few. Gates are averaged over iterations. Last: the gates "
        "of the last iteration. Std.: after z-scoring each gate dimension."
    )
    marks = CROSS_CHECKPOINT if view.marks else ""
    return filled_table(["Model", "Task pair", *columns, "n"], 2, rows, opening, over_seeds(view), marks, view.setting)


def matching(view: View) -> Table:
    rows = [
        [
            series.label,
            pair,
            _count(view.estimate(series, "foreground_slots", PLAIN, pair)),
            view.estimate(series, "match_iou", PLAIN, pair).text(),
            view.estimate(series, "poor_match_share", PLAIN, pair).text(),
            view.estimate(series, "fg_ari", PAPER, pair).text() if _has_decoder_masks(view, series) else DASH,
            view.estimate(series, "fg_ari", "attention", pair).text(),
        ]
        for series in view.series
        for pair in series.pairs
        if view.estimate(series, "match_iou", PLAIN, pair).exists
    ]
    header = ["Model", "Task pair", "Kept", "IoU", "Poor", "Decoder", "Attention"]
    opening = (
        "How far the labels can be trusted: the slots kept as foreground, their mean IoU with the matched object, the "
        f"share with an IoU under {POOR_IOU}, and FG-ARI from the decoder's masks and from attention."
    )
    return filled_table(header, 2, rows, opening, over_seeds(view), view.setting)


def drift(view: View) -> Table:
    rows = [
        [series.label, comparison, name]
        + [
            view.estimate(series, m, variant, comparison, k=view.k if m == "mutual_knn" else None).text()
            for m in DRIFT_METRICS
        ]
        for series in view.series
        for comparison in view.measured(series, "paired_cosine")
        for variant, name in DRIFT_VARIANTS.items()
    ]
    opening = f"The same objects' slots at two checkpoints; mutual k-NN at k = {view.k}."
    header = ["Model", "Checkpoints", "Variant", *map(view.label, DRIFT_METRICS)]
    return filled_table(
        header, 3, rows, opening, explain_variants(list(DRIFT_VARIANTS)), over_seeds(view), view.setting
    )


def probes(view: View) -> Table:
    rows = [
        [series.label, comparison, factor + unit]
        + [view.estimate(series, metric, variant, comparison, factor).text() for variant in PROBE_VARIANTS]
        for series in view.series
        for metric, unit in (("probe_accuracy", ""), ("probe_r2", " (R²)"))
        for comparison in view.measured(series, metric)
        if " vs " in comparison
        for factor in view.measured(series, metric, "by")
    ]
    header = ["Model", "Checkpoints", "Factor", *PROBE_VARIANTS.values()]
    return filled_table(header, 3, rows, "Accuracy of linear probes.", PROBES_EXPLAINED, over_seeds(view), view.setting)


def stitching(view: View) -> Table:
    scores = view.scores
    rows = []
    for series in view.series:
        stitched = view.rows("metrics", series).query("variant == @EARLIER_DECODER")["task_pair"].unique()
        for pair in map(TaskPair.parse, stitched):
            old, new = pair.evaluated, pair.trained
            for slots, decoder, variant in (
                (old, old, PAPER),
                (new, old, EARLIER_DECODER),
                (old, new, EARLIER_SLOTS),
                (new, new, PAPER),
            ):
                source = f"E{old}/T{max(slots, decoder)}"
                values = [view.estimate(series, score, variant, source).text(view.decimals(score)) for score in scores]
                rows.append([series.label, f"E{old}", f"T{slots}", f"T{decoder}", *values])
    header = ["Model", "Data", "Slots", "Decoder", *(view.label(score) for score in scores)]
    return filled_table(
        header,
        4,
        rows,
        "Decoder stitching: one checkpoint's slots under another's decoder.",
        over_seeds(view),
        view.setting,
    )


def _has_decoder_masks(view: View, series: Series) -> bool:
    return bool((view.rows("lineages", series)["scored_masks"] == "decoder").all())


def over_seeds(view: View) -> str:
    several = any(len(series.seeds) > 1 for series in view.series)
    return "Means over seeds; ± is their standard deviation." if several else "One seed."


def _count(kept: Estimate) -> str:
    return f"{kept.value:,.0f} of {kept.n:,}" if kept.exists else DASH


TABLES: dict[str, Callable[[View], Table]] = {
    "scores": e_by_t,
    "forgetting": forgetting,
    "homogeneity": homogeneity,
    "purity": purity,
    "controls": controls,
    "slow-modes": slow_modes,
    "matching": matching,
    "drift": drift,
    "probes": probes,
    "stitching": stitching,
}
