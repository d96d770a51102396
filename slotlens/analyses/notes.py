"""The warnings and notes of a report's analyses: what the extractions lack, and which results that removes.

An extraction is the stored output of one checkpoint on one task's images (a task pair), and a lineage is one run's
checkpoints. Many notes follow from `manifest.matching`, which records how slots got their objects' labels: by masks,
by position, from the whole image, or `GIVEN` in an import.
"""

from collections.abc import Iterator

import pandas as pd

from slotlens._utils.front_end import option
from slotlens._utils.messages import Message, as_messages, name_seeds
from slotlens.analyses.columns import ALL
from slotlens.analyses.context import AnalysisContext, EmbeddingSettings
from slotlens.analyses.controls.pools import MAX_PICTURES, has_too_many_pixels
from slotlens.analyses.pairing import same_objects
from slotlens.analyses.results import sampling_errors
from slotlens.measures.homogeneity import neighbour_tie_share
from slotlens.store.cache import Tables
from slotlens.store.extraction import Extraction
from slotlens.store.schema import (
    BY_POSITION,
    CENTRE_DISTANCE,
    CENTRE_HITS,
    FRESH_NOISE,
    GIVEN,
    MAIN,
    RECORDER,
    UNTRAINED,
    WHOLE_IMAGE,
)

MAX_TIE_SHARE = 0.25
MIN_CLIPS = 10


def lineage_messages(context: AnalysisContext) -> list[Message]:
    """Return the messages on one lineage. They do not name it, so that lineages can share one."""
    extractions = list(context.extractions.values())
    matching = extractions[0].manifest.matching
    notes = list(_matching_notes(extractions))
    if matching not in ("none", WHOLE_IMAGE):
        notes += _object_notes(context, extractions)
    notes += _pool_notes(context, extractions)
    if matching != GIVEN:
        notes += _score_notes(extractions)
        if not context.brief:
            notes += _control_notes(context, extractions)
    return as_messages(_pool_warnings(context), notes)


def result_messages(tables: Tables, embedding: EmbeddingSettings) -> Iterator[Message]:
    """Yield the messages that follow from the finished tables of all lineages."""
    if "embedding_fit" in tables:
        if (perplexity := tables["embedding_fit"]["perplexity"].min()) < embedding.perplexity:
            yield Message(f"There are few slots, so the perplexity is {perplexity:.3g}, not {embedding.perplexity:g}.")
        if unplaced := tables["embedding_fit"]["unplaced"].sum():
            yield Message(f"UMAP found no place for {unplaced:,} slots far from all others, so no picture has them.")
    metrics = tables["metrics"]
    for model, rows in metrics[metrics["metric"].str.endswith("_recovered") & (metrics["n"] == 0)].groupby("model"):
        text = (
            "Some checkpoints were scored on more images than others, so the share that a strategy recovers is left "
            f"out. Extract them all with one {option('images')}, and {option('force', True)}."
        )
        yield Message(text, is_warning=True).about(f"{model} ({name_seeds(rows['seed'])})")
    errors = sampling_errors(metrics)
    if not errors.empty:
        pooled = errors.loc[errors["task_pair"] == ALL, "value"]
        yield Message(
            "There are many slots, so the neighbour measures are means over a seeded sample of them. At 95%, that "
            f"moves a pooled value by up to {pooled.max():.3f}, and any other by up to {errors['value'].max():.3f}. "
            f"For all slots, give {option('exact', True)}."
        )


def describe_match(scores: pd.DataFrame) -> str:
    """Say how well slots that were matched by position lie on their objects."""
    return (
        f"{scores[CENTRE_HITS].mean():.0%} of an image's objects have their centre in their own slot's mask, and a "
        f"slot's centre lies {scores[CENTRE_DISTANCE].mean():.1%} of the image's side from its object's"
    )


def _matching_notes(extractions: list[Extraction]) -> Iterator[str]:
    """Yield what the labels are worth, unless they come from the decoder's masks and true ones."""
    manifest = extractions[0].manifest
    if manifest.matching == GIVEN:
        yield (
            "The slots were imported, so there are no scores, no pictures, and no untrained, noise or pixel controls."
        )
    elif manifest.matching == "none":
        subject = "the model gives" if manifest.scored_masks == "none" else "the data has"
        yield (
            f"Since {subject} no masks, there are no segmentation scores and no measures that need labels, and slots "
            "of the background are pooled with the rest."
        )
    elif manifest.matching == WHOLE_IMAGE:
        yield (
            "Every slot has the class of its whole image, even a slot of the background. So purity counts only "
            "neighbours from other images, and says how far one slot tells its image's class, not what object it "
            "holds. There are no segmentation scores, no slow modes and no drift."
        )
    elif manifest.matching in BY_POSITION.values():
        quality = describe_match(pd.concat(extraction.table("scores", MAIN) for extraction in extractions))
        if all(extraction.has("scores", UNTRAINED) for extraction in extractions):
            untrained = pd.concat(extraction.table("scores", UNTRAINED) for extraction in extractions)
            hits, distance = untrained[[CENTRE_HITS, CENTRE_DISTANCE]].mean()
            quality += f" (untrained: {hits:.0%} and {distance:.1%})"
        yield f"Slots were matched by position, which gives no segmentation scores. {quality}."
    elif manifest.scored_masks == "attention":
        yield "The decoder gives no masks, so scores and labels come from the attention."


def _object_notes(context: AnalysisContext, extractions: list[Extraction]) -> Iterator[str]:
    """Yield why slots that were matched to objects still have no slow modes, or no drift."""
    if not any(factor.values for factor in context.factors.values()):
        yield "No factor serves as a label. So there are no measures by factor and no slow modes."
    elif not all(extraction.has("update_gate") for extraction in extractions):
        yield "There are no GRU gates, and so no slow modes."
    elif not context.pool.gate_iterations:
        yield "The task pairs differ in their number of GRU steps, so there are no slow modes."
    slots_of = context.slots_of
    if any(not len(same_objects(slots_of(earlier), slots_of(later))[0]) for earlier, later in context.successions()):
        yield "The labels do not say which slots show the same object, so drift is not measured."


def _pool_warnings(context: AnalysisContext) -> Iterator[str]:
    for (first, second), cause in context.contradictions.items():
        yield (
            f"{first} and {second} do not number the same images and objects alike: {cause}. So drift, probes, "
            "Procrustes and purity among other images are left out. Import both with an `image` column that names "
            f"each image, or report one checkpoint with {option('task_pairs')}."
        )
    if context.pool.has_clips and (n_clips := context.pool.units.max() + 1) < MIN_CLIPS:
        yield (
            f"The intervals rest on too few clips ({n_clips}), and may be too narrow or missing. Use {MIN_CLIPS} or "
            "more."
        )


def _pool_notes(context: AnalysisContext, extractions: list[Extraction]) -> Iterator[str]:
    if neighbour_tie_share(context.pool.unit) > MAX_TIE_SHARE:
        yield (
            "Many different slots are equally near, as quantised or collapsed ones are. A seeded draw "
            "then chooses the neighbours, so purity varies more than its interval shows."
        )
    stored_factors = {name for extraction in extractions for name in extraction.manifest.factors}
    if dropped := sorted(stored_factors - set(context.factors)):
        yield f"Some task pairs lack these factors, so they are left out: {', '.join(dropped)}."


def _score_notes(extractions: list[Extraction]) -> Iterator[str]:
    scores = [extraction.table("scores") for extraction in extractions]
    if any("fg_ari" in table and "miou" not in table for table in scores):
        yield (
            "Some mask scores, such as mIoU, and the diagnosis of low scores are left out: an older slotlens "
            f"made the extractions. Extract again with {option('force', True)}."
        )
    if not all("mse" in table for table in scores):
        yield "There is no reconstruction of the images, and so no MSE."


def _control_notes(context: AnalysisContext, extractions: list[Extraction]) -> Iterator[str]:
    manifests = [extraction.manifest for extraction in extractions]
    if any(RECORDER in manifest.extracted_with for manifest in manifests):
        yield (
            "The untrained and fresh-noise controls are missing, since a recording cannot be run again. "
            "`slotlens extract --python` gives them."
        )
    elif not all(FRESH_NOISE in manifest.controls for manifest in manifests):
        yield (
            f"Some controls are missing: a study, like {option('controls', False)}, skips them. To have them, run "
            "`slotlens extract` on the checkpoints."
        )
    elif not all(UNTRAINED in manifest.controls for manifest in manifests):
        yield f"There is no untrained control. That needs a {option('model')} that builds it untrained."
    if all(extraction.has("true_masks") for extraction in extractions) and has_too_many_pixels(context):
        yield (
            f"The pixel control is left out: it would hold over {MAX_PICTURES:,} pictures in memory. "
            f"To have it, give {option('exact', True)}, or extract fewer {option('images')}."
        )
