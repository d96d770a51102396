"""Segmentation scores over tasks, and how far the slots' labels can be trusted."""

import math
from collections.abc import Iterator

import numpy as np
import pandas as pd

from slotlens.analyses.context import Analysis, AnalysisContext
from slotlens.analyses.measurements import Measurement, as_table, mean_over_images
from slotlens.plugins import Measure
from slotlens.store.cache import Tables
from slotlens.store.extraction import Extraction
from slotlens.store.results import ALL, LINEAGE, PAPER, PLAIN, POOR_IOU, SCORES
from slotlens.store.schema import EARLIER_DECODER, EARLIER_SLOTS, FRESH_NOISE, MAIN, SEQUENTIAL, UNTRAINED
from slotlens.task_pairs import TaskPair


def analyse_scores(context: AnalysisContext) -> Tables:
    # A model that never segmented cannot forget, so Ei/Ti stands beside every later Ei/Tj.
    learned = {TaskPair(evaluated=p.evaluated, trained=p.evaluated) for p in context.pairs if p.evaluated < p.trained}
    shown = {pair: each for pair, each in context.inputs.items() if pair in learned or pair in context.pairs}
    shown = context.lineage.extractions if context.brief else shown
    scores = {pair: extraction.table("scores") for pair, extraction in shown.items() if extraction.has("scores")}
    rows = [row for pair, extraction in shown.items() for row in _means(pair, extraction)]
    return {"metrics": as_table([*rows, *_seen_averages(scores), *_forgetting(scores), *_pool_facts(context)])}


ANALYSIS = Analysis("scores", analyse_scores, ("brief",), reads_all=True)
MEASURES = {
    "fg_ari": Measure(ANALYSIS, "FG-ARI", (-1, 1), higher_is_better=True),
    "mse": Measure(ANALYSIS, "MSE", (0, math.inf), higher_is_better=False, decimals=4),
    "sc": Measure(ANALYSIS, "SC", (0, 1), higher_is_better=True),
    "msc": Measure(ANALYSIS, "mSC", (0, 1), higher_is_better=True),
    "mbo_i": Measure(ANALYSIS, "mBO-i", (0, 1), higher_is_better=True),
    "mbo_c": Measure(ANALYSIS, "mBO-c", (0, 1), higher_is_better=True),
}


def recovered_shares(metrics: pd.DataFrame) -> pd.DataFrame:
    """For each strategy: (its score - sequential's) / (the score when first learned - sequential's).

    Both lineages must start from the same checkpoint, which the column `root` identifies. Where sequential training
    forgot nothing beyond its interval, the share is NaN. So it is, with n = 0, where the three rest on unlike numbers
    of images.
    """
    forgetting = metrics[metrics["metric"].str.endswith("_forgetting")]
    keys = ["model", "seed", "root", "metric", "task_pair"]
    baseline = forgetting[forgetting["strategy"] == SEQUENTIAL]
    both = forgetting[forgetting["strategy"] != SEQUENTIAL].merge(baseline, on=keys, suffixes=("", "_baseline"))
    # Each strategy may have learned a later task differently, so compare the scores themselves.
    both = both.assign(metric=both["metric"].str.removesuffix("_forgetting")).reset_index(drop=True)
    scores, score_keys = metrics[metrics["variant"] == PAPER], [*LINEAGE, "metric", "task_pair"]
    own, plain = (
        rows[score_keys].merge(scores, how="left", on=score_keys) for rows in (both, both.assign(strategy=SEQUENTIAL))
    )
    alike = (own["n"] == plain["n"]) & (plain["n"] == both["n_baseline"])
    gains = (own["value"] - plain["value"]) * [_sign(name) for name in both["metric"]]
    return both.assign(
        metric=both["metric"] + "_recovered",
        value=gains / both["value_baseline"].where(alike & (both["low_baseline"] > 0)),
        low=np.nan,
        high=np.nan,
        n=both["n"].where(alike, 0),
    )[metrics.columns]


def _means(pair: TaskPair, extraction: Extraction) -> Iterator[Measurement]:
    for control in (MAIN, UNTRAINED, FRESH_NOISE, EARLIER_DECODER, EARLIER_SLOTS):
        if extraction.has("scores", control):
            table = extraction.table("scores", control)
            for name in _scores_in(table):
                yield _bounded(mean_over_images(name, control or PAPER, str(pair), table[name].to_numpy()))
            for variant in ("attention", "chance"):
                if control == MAIN and f"{variant}_fg_ari" in table:
                    yield _bounded(
                        mean_over_images("fg_ari", variant, str(pair), table[f"{variant}_fg_ari"].to_numpy())
                    )


def _seen_averages(scores: dict[TaskPair, pd.DataFrame]) -> Iterator[Measurement]:
    """The mean over tasks 0 to j of the model trained up to j, where all of them are shown."""
    for trained in sorted({pair.trained for pair in scores}):
        seen = [TaskPair(evaluated=task, trained=trained) for task in range(trained + 1)]
        if all(pair in scores for pair in seen):
            for name in _scores_in(*(scores[pair] for pair in seen)):
                means = [mean_over_images(name, PAPER, "", scores[pair][name].to_numpy()) for pair in seen]
                value, images = sum(mean.value for mean in means) / len(means), sum(mean.n for mean in means)
                margin = np.linalg.norm([mean.high - mean.value for mean in means]) / len(means)
                yield _bounded(Measurement(name, PAPER, f"seen/T{trained}", value, images, high=value + float(margin)))


def _forgetting(scores: dict[TaskPair, pd.DataFrame]) -> Iterator[Measurement]:
    """How much worse Ei/Tj is than Ei/Ti, image by image. Positive is worse, for MSE too."""
    for pair, later in scores.items():
        learned = scores.get(TaskPair(evaluated=pair.evaluated, trained=pair.evaluated))
        if pair.evaluated < pair.trained and learned is not None:
            for name in _scores_in(learned, later):
                loss = _sign(name) * (learned[name] - later[name]).to_numpy()
                yield mean_over_images(f"{name}_forgetting", PLAIN, str(pair), loss)


def _pool_facts(context: AnalysisContext) -> Iterator[Measurement]:
    everything = {str(pair): extraction.table("rows") for pair, extraction in context.extractions.items()}
    for name, rows in {ALL: pd.concat(everything.values()), **everything}.items():
        iou = rows.loc[~rows["background"], "iou"]
        yield Measurement("foreground_slots", PLAIN, name, len(iou), len(rows))
        if len(iou := iou.dropna()):
            yield Measurement("match_iou", PLAIN, name, iou.mean(), len(iou))
            yield Measurement("poor_match_share", PLAIN, name, (iou < POOR_IOU).mean(), len(iou))
    checkpoints = len({pair.trained for pair in context.pairs})
    yield Measurement("checkpoints_pooled", PLAIN, ALL, checkpoints, len(context.pool))


def _scores_in(*tables: pd.DataFrame) -> list[str]:
    return [name for name in SCORES if all(name in table for table in tables)]


def _sign(score: str) -> int:
    return 1 if MEASURES[score].higher_is_better else -1


def _bounded(row: Measurement) -> Measurement:
    """With its interval cut to the score's range."""
    return row.within(row.high - row.value, *MEASURES[row.metric].range)
