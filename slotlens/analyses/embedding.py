"""One joint two-dimensional embedding of a lineage's slots. It is for looking at: no metric is computed in it."""

import warnings
from collections.abc import Callable

import numpy as np
import pandas as pd

from slotlens.analyses.neighbours import search_within
from slotlens.analyses.pool import load_pool
from slotlens.analyses.subject import EmbeddingMethod, Subject
from slotlens.machine import usable_cores
from slotlens.seeds import random_stream
from slotlens.store.cache import Tables
from slotlens.store.results import pack_picture

FEWEST_POINTS = 5
RECALL_K = 10
UMAP_NEIGHBOURS = 15
# From a PCA start, a high momentum reaches a lower KL divergence than openTSNE's defaults in half of their steps.
TSNE_SCHEDULE = {"early_exaggeration_iter": 75, "n_iter": 275, "final_momentum": 0.9}
POINTS_A_THREAD = 1_500


def analyse_embedding(subject: Subject) -> Tables:
    settings = subject.embedding
    pool = load_pool(subject.extractions, with_background=True) if settings.with_background else subject.pool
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
    points = sample.rows[["image", "slot", "iou", *pool.factors]].assign(
        task_pair=[str(pool.pairs[place]) for place in sample.groups],
        dimension_1=coordinates[:, 0].astype(np.float32),
        dimension_2=coordinates[:, 1].astype(np.float32),
        picture=_pictures(subject, sample.rows),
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


def neighbour_recall(unit: np.ndarray, coordinates: np.ndarray, k: int) -> float:
    """The share of each slot's k nearest by cosine that are also among its k nearest in the picture."""
    from scipy.spatial import KDTree

    drawn = KDTree(coordinates).query(coordinates, k + 1)[1]
    others = drawn != np.arange(len(unit))[:, None]
    drawn = drawn[others & (others.cumsum(axis=1) <= k)].reshape(-1, k)
    return float((search_within(unit, k).rows[:, :, None] == drawn[:, None]).any(axis=2).mean())


def _pca(unit: np.ndarray, perplexity: float = 0) -> np.ndarray:
    from sklearn.decomposition import PCA

    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # identical slots have no variance
        return PCA(2, svd_solver="full").fit_transform(unit.astype(np.float64))


def _tsne(unit: np.ndarray, perplexity: float) -> np.ndarray:
    from openTSNE import TSNE, affinity, nearest_neighbors

    found = search_within(unit, min(len(unit) - 1, int(np.ceil(3 * perplexity))))
    # openTSNE squares the distances that it is given. This one makes its kernel exp(cosine / variance).
    neighbours = nearest_neighbors.PrecomputedNeighbors(found.rows, np.sqrt(2 * found.distance.astype(float)))
    affinities = affinity.PerplexityBasedNN(knn_index=neighbours, perplexity=perplexity)
    start = _pca(unit)
    # The jitter parts identical slots, which would otherwise feel no force between them.
    start = 1e-4 * start / (start[:, 0].std() or 1) + random_stream("jitter").normal(0, 1e-6, start.shape)
    threads = max(1, min(usable_cores(), len(unit) // POINTS_A_THREAD))
    tsne = TSNE(n_jobs=threads, random_state=0, **TSNE_SCHEDULE)
    return np.asarray(tsne.fit(affinities=affinities, initialization=start))


def _umap(unit: np.ndarray, perplexity: float) -> np.ndarray:
    with warnings.catch_warnings(action="ignore", category=ImportWarning):
        from umap import UMAP  # takes seconds

    neighbours = min(UMAP_NEIGHBOURS, len(unit) - 1)
    # The layout is named because its default is due to change.
    umap = UMAP(
        n_neighbors=neighbours, metric="cosine", init="pca", random_state=0, n_jobs=1, compatibility_layout=True
    )
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*disconnected")  # the report counts such points itself
        return umap.fit_transform(unit)


def _pictures(subject: Subject, rows: pd.DataFrame) -> list[bytes] | None:
    """For each slot, its thumbnail with all but the slot's own pixels dimmed, packed by `pack_picture`."""
    extractions = list(subject.extractions.values())
    if not all(each.has("images") for each in extractions):
        return None
    arrays = [
        (each.array("images"), each.array("slot_masks") if each.has("slot_masks") else None) for each in extractions
    ]
    if len({images.shape[1:] for images, _ in arrays}) > 1:
        return None
    pictures = []
    for place, image, slot in rows[["pair", "image", "slot"]].to_numpy():
        images, masks = arrays[place]
        won = True if masks is None else masks[image, :, :, None] == slot
        pictures.append(pack_picture(np.where(won, images[image], 96 + images[image] // 8)))
    return pictures


METHODS: dict[EmbeddingMethod, Callable[[np.ndarray, float], np.ndarray]] = {"tsne": _tsne, "umap": _umap, "pca": _pca}
