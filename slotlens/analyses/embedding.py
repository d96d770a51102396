"""One joint embedding of a lineage's slots, with what the figures and the explorer show of each."""

import numpy as np
import pandas as pd

from slotlens.analyses.context import AnalysisContext
from slotlens.measures.embedding import METHODS, neighbour_recall
from slotlens.seeds import random_stream
from slotlens.store.cache import Tables
from slotlens.store.results import pack_picture

FEWEST_POINTS = 5
RECALL_K = 10


def analyse_embedding(context: AnalysisContext) -> Tables:
    settings = context.embedding
    pool = context.read(background=True) if settings.with_background else context.pool
    # The sample's order is also the drawing order, so that no task pair lies on top.
    sample = pool.take(random_stream("embedding").permutation(len(pool))[: settings.points])
    if len(sample) < FEWEST_POINTS:
        return {}
    perplexity = min(settings.perplexity, (len(sample) - 1) / 3)
    coordinates = METHODS[settings.method](sample.unit, perplexity)

    # UMAP gives NaN for a point that its graph leaves unconnected.
    fitted, is_placed = len(sample), np.isfinite(coordinates).all(axis=1)
    sample, coordinates = sample.take(is_placed), coordinates[is_placed]
    if len(sample) < FEWEST_POINTS:
        return {}
    points = sample.rows[["image", "slot", "iou", *pool.factors, "task_pair"]].assign(
        dimension_1=coordinates[:, 0].astype(np.float32),
        dimension_2=coordinates[:, 1].astype(np.float32),
        picture=None if sample.pictures is None else list(map(pack_picture, sample.pictures)),
    )
    k = min(RECALL_K, len(sample) - 2)
    fit = {
        "method": settings.method,
        "perplexity": perplexity if settings.method == "tsne" else np.nan,
        "fitted": fitted,
        "unplaced": fitted - len(sample),
        "available": len(pool),
        "with_background": settings.with_background,
        "recall_k": k,
        "recall": neighbour_recall(sample.unit, coordinates, k),
    }
    return {"embedding": points[~sample.rows["background"]], "embedding_fit": pd.DataFrame([fit])}
