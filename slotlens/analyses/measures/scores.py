"""Segmentation scores over tasks, and how far the slots' labels can be trusted.

`extract` stored a score for each image, and this averages them into rows of the metrics table. The task pair Ei/Tj is
the images of task i, seen by the model trained up to task j; its `Extraction` is the folder with those scores. A pass
is one way of segmenting the images, such as by the untrained network. Sequential training, the baseline of the other
strategies, does nothing against forgetting.
"""

import math
from collections.abc import Iterator

import numpy as np
import pandas as pd

from slotlens.analyses.columns import (
    ALL,
    ATTENTION,
    CHANCE,
    FG_ARI_SEVERAL_OBJECTS,
    LINEAGE,
    MSC_ONE_OBJECT,
    PAPER,
    PLAIN,
    SCORES,
    VIDEO_FG_ARI,
    VIDEO_MBO,
    VIDEO_SCORES,
)
from slotlens.analyses.context import Analysis, AnalysisContext
from slotlens.analyses.controls.pools import POOR_IOU
from slotlens.analyses.measurements import LeftOut, Measurement, as_table, left_out_table, mean_over_images
from slotlens.plugins import Measure
from slotlens.store.cache import Tables
from slotlens.store.extraction import Extraction
from slotlens.store.schema import BASELINES, EARLIER_DECODER, EARLIER_SLOTS, FRESH_NOISE, MAIN, SEQUENTIAL, UNTRAINED
from slotlens.store.slot_files import clip_names
from slotlens.task_pairs import TaskPair

SCORED_PASSES = (MAIN, UNTRAINED, *BASELINES, FRESH_NOISE, EARLIER_DECODER, EARLIER_SLOTS)
"""The passes of an extraction that may have a table of scores."""
MIN_LOSS = 0.05
"""The smallest loss of a score that is worth winning back. A share of less would be a ratio of two trifles."""


def analyse_scores(context: AnalysisContext) -> Tables:
    """Average the stored scores of each task pair, and add the means over seen tasks, forgetting and match quality."""
    # A model that never segmented cannot forget, so Ei/Ti is reported beside every later Ei/Tj.
    learned = {_when_learned(pair) for pair in context.pairs if pair.evaluated < pair.trained}
    shown = {
        pair: extraction for pair, extraction in context.inputs.items() if pair in learned or pair in context.pairs
    }
    shown = context.lineage.extractions if context.brief else shown
    scores = {pair: extraction.table("scores") for pair, extraction in shown.items() if extraction.has("scores")}
    rows = [row for pair, extraction in shown.items() for row in _means(pair, extraction)]
    rows += [row for pair, table in scores.items() for row in _learning_score(pair, shown[pair], table)]
    rows += [*_seen_averages(scores), *_forgetting(scores), *_pool_diagnostics(context)]
    tables = {"metrics": as_table(rows), "left_out": left_out_table(_left_out(scores))}
    if scores and not context.brief:
        tables["image_scores"] = pd.concat([_image_scores(*item) for item in scores.items()], ignore_index=True)
    return tables


ANALYSIS = Analysis("scores", analyse_scores, ("brief",), reads_all=True)
MEASURES = {
    "fg_ari": Measure(ANALYSIS, "FG-ARI", (-1, 1), higher_is_better=True),
    "mse": Measure(ANALYSIS, "MSE", (0, math.inf), higher_is_better=False, decimals=4),
    "sc": Measure(ANALYSIS, "SC", (0, 1), higher_is_better=True),
    "msc": Measure(ANALYSIS, "mSC", (0, 1), higher_is_better=True),
    "mbo_i": Measure(ANALYSIS, "mBO-i", (0, 1), higher_is_better=True),
    "mbo_c": Measure(ANALYSIS, "mBO-c", (0, 1), higher_is_better=True),
    "ari": Measure(ANALYSIS, "ARI", (-1, 1), higher_is_better=True),
    "miou": Measure(ANALYSIS, "mIoU", (0, 1), higher_is_better=True),
    "mbo_with_background": Measure(ANALYSIS, "mBO with background", (0, 1), higher_is_better=True),
    "miou_with_background": Measure(ANALYSIS, "mIoU with background", (0, 1), higher_is_better=True),
    VIDEO_FG_ARI: Measure(ANALYSIS, "Video FG-ARI", (-1, 1), higher_is_better=True),
    VIDEO_MBO: Measure(ANALYSIS, "Video mBO", (0, 1), higher_is_better=True),
}


def recovered_shares(metrics: pd.DataFrame, image_scores: pd.DataFrame | None = None) -> pd.DataFrame:
    """Compute each strategy's recovered share: (its score - sequential's) / (score when first learned - sequential's).

    Both lineages must start from the same checkpoint, which the column `root` identifies. Where sequential training
    lost nothing beyond its interval, or under `MIN_LOSS`, the share is NaN. It is
    also NaN, with n = 0, where the three scores rest on different numbers of images. `image_scores` give the interval.
    """
    forgetting = metrics[metrics["metric"].str.endswith("_forgetting")]
    keys = ["model", "seed", "root", "metric", "task_pair"]
    baseline = forgetting[forgetting["strategy"] == SEQUENTIAL]
    both = forgetting[forgetting["strategy"] != SEQUENTIAL].merge(baseline, on=keys, suffixes=("", "_baseline"))
    # Each strategy may have learned a later task differently, so compare the scores themselves.
    both = both.assign(metric=both["metric"].str.removesuffix("_forgetting")).reset_index(drop=True)
    scores, score_keys = metrics[metrics["variant"] == PAPER], [*LINEAGE, "metric", "task_pair"]
    strategy_scores, sequential_scores = (
        rows[score_keys].merge(scores, how="left", on=score_keys) for rows in (both, both.assign(strategy=SEQUENTIAL))
    )
    has_same_n = (strategy_scores["n"] == sequential_scores["n"]) & (sequential_scores["n"] == both["n_baseline"])
    gains = (strategy_scores["value"] - sequential_scores["value"]) * [_sign(name) for name in both["metric"]]
    scale = sequential_scores["value"].where(both["metric"] == "mse", 1)  # MSE has no scale but its own
    has_lost = (both["low_baseline"] > 0) & (both["value_baseline"] >= MIN_LOSS * scale)
    both["value"] = gains / both["value_baseline"].where(has_same_n & has_lost)
    margins = np.array([_recovered_margin(row, image_scores) for row in both.to_dict("records")], dtype=float)
    return both.assign(
        metric=both["metric"] + "_recovered",
        low=both["value"] - margins,
        high=both["value"] + margins,
        n=both["n"].where(has_same_n, 0),
    )[metrics.columns]


def _recovered_margin(share: dict, image_scores: pd.DataFrame | None) -> float:
    """Return the half-width of a recovered share's interval, from the three scores of each image.

    The share r is mean(gain) / mean(loss). By the delta method, its error is that of mean(gain - r loss) / mean(loss).
    """
    if image_scores is None or np.isnan(share["value"]):
        return np.nan
    rows = image_scores[(image_scores["model"] == share["model"]) & (image_scores["seed"] == share["seed"])]
    later, learned = share["task_pair"], str(_when_learned(TaskPair.parse(share["task_pair"])))
    kept, forgotten, original = (
        rows[(rows["strategy"] == strategy) & (rows["task_pair"] == pair)].set_index("image")
        for strategy, pair in ((share["strategy"], later), (SEQUENTIAL, later), (SEQUENTIAL, learned))
    )
    gain, loss = (table[share["metric"]] - forgotten[share["metric"]] for table in (kept, original))
    errors = ((gain - share["value"] * loss) / loss.mean()).reindex(forgotten.index)
    clips = forgotten["clip"].to_numpy(str) if "clip" in forgotten and forgotten["clip"].notna().all() else None
    mean = mean_over_images("", "", "", errors.to_numpy(float), clips)
    return mean.high - mean.value


def _means(pair: TaskPair, extraction: Extraction) -> Iterator[Measurement]:
    for control in SCORED_PASSES:
        if extraction.has("scores", control):
            table = extraction.table("scores", control)
            for name in _scores_in(table):
                yield _bounded(_mean(name, control or PAPER, str(pair), table[name], table))
            for variant in (ATTENTION, CHANCE) if control == MAIN else ():
                for name in SCORES:
                    if f"{variant}_{name}" in table:
                        yield _bounded(_mean(name, variant, str(pair), table[f"{variant}_{name}"], table))


def _image_scores(pair: TaskPair, scores: pd.DataFrame) -> pd.DataFrame:
    """Return each image's scores, by which two methods are paired. A clip's own scores are on its first frame."""
    names = ["image", "source", *SCORES, *(f"{ATTENTION}_{name}" for name in SCORES)]
    table = scores[[name for name in names if name in scores]].assign(task_pair=str(pair))
    if "video" not in scores:
        return table
    clips = clip_names(scores)
    of_clips = {name: table[name].mask(clips.duplicated()) for name in table.columns if "video_" in name}
    return table.assign(clip=clips.astype(str), **of_clips)


def _learning_score(pair: TaskPair, extraction: Extraction, scores: pd.DataFrame) -> Iterator[Measurement]:
    """Yield the score that tells whether a task was learned, if images of one object keep FG-ARI from telling.

    Their FG-ARI is 1 if one mask covers the whole image, and 0 if a mask misses one pixel of the object.
    """
    is_photographed = extraction.manifest.has_photographs  # those are judged against chance
    if pair.evaluated != pair.trained or is_photographed or not {"fg_ari", "msc"} <= set(scores):
        return
    rows = extraction.table("rows")
    n_objects = (~rows["background"] & rows["iou"].notna()).groupby(rows["image"]).sum().reindex(scores.index)
    has_one, has_several = n_objects == 1, n_objects > 1
    if not has_one.any():
        return
    metric, score, images = FG_ARI_SEVERAL_OBJECTS, "fg_ari", has_several
    if has_one.sum() > has_several.sum():
        metric, score, images = MSC_ONE_OBJECT, "msc", has_one
    for variant, column in ((PAPER, score), (CHANCE, f"{CHANCE}_{metric}")):
        if column in scores:
            row = _mean(metric, variant, str(pair), scores[column][images], scores)
            yield row.within(row.high - row.value, *MEASURES[score].range)


def _mean(metric: str, variant: str, pair: str, values: pd.Series, table: pd.DataFrame) -> Measurement:
    """Average `values`, which belong to the rows of `table`. A whole clip's score is read from its first row."""
    values = values.reindex(table.index)
    if "video" not in table:
        return mean_over_images(metric, variant, pair, values.to_numpy())
    clips = clip_names(table)
    if metric.startswith(tuple(VIDEO_SCORES)):
        values = values.mask(clips.duplicated())
    return mean_over_images(metric, variant, pair, values.to_numpy(), clips.to_numpy(str))


def _left_out(scores: dict[TaskPair, pd.DataFrame]) -> Iterator[LeftOut]:
    for name in SCORES:
        if scores and all(name in table for table in scores.values()):
            continue
        if not scores:
            reason = "Imported slots come without masks or pictures."
        elif name == "mse":
            reason = "The model does not reconstruct the images."
        elif not all("fg_ari" in table for table in scores.values()):
            reason = "It needs both the model's masks and true ones."
        elif name in VIDEO_SCORES and not all("video" in table for table in scores.values()):
            reason = "It needs masks that were extracted from clips."
        elif name == "mbo_c":
            reason = "It needs objects with a factor `category`."
        else:
            reason = "An older slotlens made these extractions. Extract them again with `slotlens extract --force`."
        yield LeftOut(name, reason)


def _seen_averages(scores: dict[TaskPair, pd.DataFrame]) -> Iterator[Measurement]:
    """Yield the mean score over tasks 0 to j of the model trained up to j, where all of them are shown."""
    for trained in sorted({pair.trained for pair in scores}):
        seen = [TaskPair(evaluated=task, trained=trained) for task in range(trained + 1)]
        if all(pair in scores for pair in seen):
            for name in _scores_in(*(scores[pair] for pair in seen)):
                means = [_mean(name, PAPER, "", scores[pair][name], scores[pair]) for pair in seen]
                value, images = sum(mean.value for mean in means) / len(means), sum(mean.n for mean in means)
                margin = np.linalg.norm([mean.high - mean.value for mean in means]) / len(means)
                yield _bounded(Measurement(name, PAPER, f"seen/T{trained}", value, images, high=value + float(margin)))


def _forgetting(scores: dict[TaskPair, pd.DataFrame]) -> Iterator[Measurement]:
    """Yield how much worse Ei/Tj is than Ei/Ti, image by image. Positive is worse, for MSE too."""
    for pair, later in scores.items():
        learned = scores.get(_when_learned(pair))
        if pair.evaluated < pair.trained and learned is not None:
            for name in _scores_in(learned, later):
                loss = _sign(name) * (learned[name] - later[name])
                yield _mean(f"{name}_forgetting", PLAIN, str(pair), loss, later)


def _pool_diagnostics(context: AnalysisContext) -> Iterator[Measurement]:
    rows_by_pair = {str(pair): extraction.table("rows") for pair, extraction in context.extractions.items()}
    for name, rows in {ALL: pd.concat(rows_by_pair.values()), **rows_by_pair}.items():
        iou = rows.loc[~rows["background"], "iou"]
        yield Measurement("foreground_slots", PLAIN, name, len(iou), len(rows))
        if len(iou := iou.dropna()):
            yield Measurement("match_iou", PLAIN, name, iou.mean(), len(iou))
            yield Measurement("poor_match_share", PLAIN, name, (iou < POOR_IOU).mean(), len(iou))
    checkpoints = len({pair.trained for pair in context.pairs})
    yield Measurement("checkpoints_pooled", PLAIN, ALL, checkpoints, len(context.pool))


def _when_learned(pair: TaskPair) -> TaskPair:
    """Return Ei/Ti for Ei/Tj."""
    return TaskPair(evaluated=pair.evaluated, trained=pair.evaluated)


def _scores_in(*tables: pd.DataFrame) -> list[str]:
    return [name for name in SCORES if all(name in table for table in tables)]


def _sign(score: str) -> int:
    return 1 if MEASURES[score].higher_is_better else -1


def _bounded(row: Measurement) -> Measurement:
    """Return the row with its interval cut to the score's range."""
    return row.within(row.high - row.value, *MEASURES[row.metric].range)
