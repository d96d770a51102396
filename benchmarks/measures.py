"""Benchmark the measures and the embedding against scikit-learn and SciPy."""

from unittest.mock import patch

import numpy as np
import torch
from scipy.stats import spearmanr
from sklearn.manifold import TSNE
from sklearn.metrics import adjusted_rand_score
from sklearn.neighbors import NearestNeighbors

from benchmarks.inputs import CHECKPOINTS, real_slots
from benchmarks.timing import Benchmark
from slotlens.analyses.figure_data.embedding import METHODS, RECALL_K, neighbour_recall
from slotlens.analyses.measures.neighbours import NeighbourMeasures
from slotlens.measures.search import neighbours
from slotlens.measures.segmentation import contingency, mask_scores
from slotlens.measures.slow_modes import pair_sums, rank_vectors
from slotlens.models.inference import exact_inference, scene_batches
from slotlens.models.runtime import Runtime
from slotlens.runs.checkpoint_file import find_checkpoint, load_checkpoint

PERPLEXITY = 30


def segmentation(images: int = 5_000) -> Benchmark:
    """Both sides return FG-ARI, SC and mSC, (images, 3), on masks of 64 px from a model that forgot these shapes."""
    checkpoint = load_checkpoint(find_checkpoint(CHECKPOINTS[1]))
    model, scenes = checkpoint.model(), checkpoint.recipe.data.scenes(0, "evaluation", images)
    with exact_inference():
        batches = scene_batches(scenes, model.noise_shape, Runtime(torch.device("cpu"), "float32", 50), 0)
        winners = np.concatenate([model(pixels, noise)[1].masks.max(dim=1).indices for _, pixels, noise in batches])
    true, predicted = (np.asarray(masks).repeat(2, 1).repeat(2, 2) for masks in (scenes.masks, winners))

    def one_image(objects: np.ndarray, slots: np.ndarray) -> list[float]:
        masks = [objects == number for number in range(1, objects.max() + 1)]
        best = [max((mask & (slots == s)).sum() / (mask | (slots == s)).sum() for s in range(4)) for mask in masks]
        ari = adjusted_rand_score(objects[objects > 0], slots[objects > 0])
        return [ari, np.average(best, weights=[mask.sum() for mask in masks]), np.mean(best)]

    def ours() -> np.ndarray:
        tables = contingency(true, predicted, int(true.max()), 4)
        return np.column_stack(list(mask_scores(tables, ["fg_ari", "sc", "msc"]).values()))

    return Benchmark(lambda: np.array([*map(one_image, true, predicted)]), ours, rounds=3, warm_up=False)


def homogeneity(slots: int = 60_000, k: int = 100, backend: neighbours.Backend = "faiss-cpu") -> Benchmark:
    """Both sides return means over all slots, (1 + labels, k): Eq. 1, then purity by task pair and by each factor."""
    pool = real_slots(slots)[0]
    vectors, groups = pool.slots, pool.groups

    def baseline() -> np.ndarray:
        similarity = np.empty((slots, k))
        for group in np.unique(groups):
            others = NearestNeighbors(n_neighbors=k, metric="cosine").fit(vectors[groups != group])
            similarity[groups == group] = 1 - others.kneighbors(vectors[groups == group])[0]
        rows = NearestNeighbors(n_neighbors=k, metric="cosine").fit(vectors).kneighbors(return_distance=False)
        ranked = [similarity, *(labels[rows] == labels[:, None] for labels in (groups, *pool.factor_codes.values()))]
        return np.stack([values.mean(axis=0).cumsum() / np.arange(1, k + 1) for values in ranked])

    def ours() -> np.ndarray:
        with patch.object(neighbours, "best_backend", lambda: backend):
            means = NeighbourMeasures(pool.with_slots(pool.slots), range(1, k + 1)).means
        return np.stack([mean.values[0] for mean in means.values()])

    return Benchmark(baseline, ours, rounds=1, warm_up=False)


def slow_modes(slots: int = 2_000) -> Benchmark:
    """Both sides return the mean rho over pairs of slots with the same factors, and over the other pairs."""
    pool, gates = real_slots(slots)
    types = pool.object_types

    def baseline() -> np.ndarray:
        rho, same = spearmanr(gates, axis=1).statistic, types[:, None] == types
        return np.array([rho[same & ~np.eye(len(gates), dtype=bool)].mean(), rho[~same].mean()])

    def ours() -> np.ndarray:
        ranks, one_kind = rank_vectors(gates), np.zeros_like(types)
        same, every = (pair_sums(ranks, one_kind, 1, kinds) for kinds in (types, one_kind))
        return np.array([same.pooled()[0], (every - same).pooled()[0]])

    return Benchmark(baseline, ours, rounds=9)


def embedding(slots: int = 6_000) -> Benchmark:
    """Both sides return coordinates, (slots, 2)."""
    # On unit vectors, scikit-learn's Euclidean neighbours are the cosine ones.
    unit = real_slots(slots)[0].unit

    def recalls(baseline: np.ndarray, ours: np.ndarray) -> dict[str, float]:
        embeddings = {"baseline_recall": baseline, "our_recall": ours}
        return {name: neighbour_recall(unit, coordinates, RECALL_K) for name, coordinates in embeddings.items()}

    return Benchmark(
        lambda: TSNE(perplexity=PERPLEXITY, random_state=0).fit_transform(unit),
        lambda: METHODS["tsne"](unit, PERPLEXITY),
        rounds=3,
        warm_up=False,
        extra_metrics=recalls,
    )
