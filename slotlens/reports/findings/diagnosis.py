"""The sentences that say why a series' segmentation scores are low, from the outcomes of its objects and slots.

A series is one model under one strategy, and a task pair is one task's images, seen by one checkpoint.
"""

from slotlens._utils.outcomes import FAILURES, FOUND_IOU
from slotlens.analyses.columns import COLLAPSED, PAPER
from slotlens.analyses.results import LEARNED
from slotlens.reports.captions import sentences
from slotlens.reports.series import Series
from slotlens.reports.text import format_count, format_number, join_words
from slotlens.reports.view import View

MIN_SHARE = 0.05
"""A failure that is rarer than this is left to the table."""
MIN_SIZE_GAP = 0.2
MEANINGS = {
    "merged": "merged with another",
    "split": "split between slots",
    "loose": "loose (in a slot with much background)",
    "missed": "missed (in the background's slot)",
}


def diagnose(view: View, series: Series, pair: str) -> str:
    """Say what became of the objects and slots at a task pair. Results without a diagnosis give an empty string."""

    def value(metric: str) -> float:
        return view.estimate(series, metric, PAPER, pair).value

    n_objects = view.estimate(series, "objects_found", PAPER, pair).n
    if not n_objects:
        return ""
    shares = {name: value(f"objects_{name}") for name in FAILURES}
    common = sorted((name for name in shares if shares[name] >= MIN_SHARE), key=lambda name: -shares[name])
    outcomes = [
        f"{_percent(value('objects_found'))} are found (IoU above {FOUND_IOU})",
        *(f"{_percent(shares[name])} {MEANINGS[name]}" for name in common),
    ]
    parts = []
    # Ragged masks count as found too, so a share near 1 explains nothing, and need not rank models as the scores do.
    if 1 - value("objects_found") >= MIN_SHARE:
        parts.append(f"Of the {format_count(n_objects, 'object')}{view.at(pair)}, {join_words(outcomes)}.")
    if value("fg_ari") >= LEARNED and shares["loose"] > 0.5:
        score = "mbo_i" if "mbo_i" in view.scores else "msc"
        parts.append(
            f"So {view.names.measure(score)} is only {format_number(value(score))}: the slots tell the objects "
            "apart but share out the background, which FG-ARI ignores."
        )
    elif value("objects_found") < 0.5 and view.results.factors:
        parts.append("Slots get their labels through these masks, so many labels may be wrong.")
    if value("mbo_large") - value("mbo_small") >= MIN_SIZE_GAP:
        small, large = (format_number(value(f"mbo_{size}"), 2) for size in ("small", "large"))
        parts.append(f"Small objects have an mBO of {small}, and large ones of {large}.")
    return sentences(*parts, _describe_slots(view, series, pair))


def _describe_slots(view: View, series: Series, pair: str) -> str:
    """Say that the slots have collapsed, if they have in most images of any seed, or else how many are wasted."""
    rows = view.rows("metrics", series)
    rows = rows[(rows["metric"] == COLLAPSED) & (rows["variant"] == PAPER) & (rows["task_pair"] == pair)]
    if len(collapsed := rows[rows["value"] > 0.5]):
        seeds = join_words([f"seed {seed}" for seed in collapsed["seed"]])
        return (
            f"The slots{f' of {seeds}' if len(series.seeds) > 1 else ''} have collapsed: in "
            f"{_percent(collapsed['value'].mean())} of the images they are all nearly one vector."
        )
    shares = {name: view.estimate(series, f"slots_{name}", PAPER, pair).value for name in ("empty", "duplicate")}
    words = {"empty": "empty", "duplicate": "duplicates"}
    wasted = [f"{_percent(share)} are {words[name]}" for name, share in shares.items() if share >= MIN_SHARE]
    return f"Of the slots, {join_words(wasted)}." if wasted else ""


def _percent(share: float) -> str:
    """Write a share in whole percent, where only none is 0% and only all is 100%."""
    if 0 < share < 0.005:
        return "under 1%"
    return "over 99%" if 0.995 <= share < 1 else f"{share:.0%}"
