"""Comparing two spaces through the same objects: rows of `first` and `second` correspond."""

import numpy as np
from scipy.linalg import orthogonal_procrustes

from slotlens.measures.neighbours import search
from slotlens.seeds import random_stream


def paired_cosine(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """(rows,), for unit rows."""
    return np.einsum("ij,ij->i", first, second, dtype=np.float64).clip(-1, 1)


def linear_cka(first: np.ndarray, second: np.ndarray) -> float:
    """|X'Y|^2 / (|X'X| |Y'Y|) in Frobenius norms, for centred X and Y (Kornblith et al., 2019)."""
    x, y = (values - values.mean(axis=0, dtype=np.float64) for values in (first, second))
    scale = np.linalg.norm(x.T @ x) * np.linalg.norm(y.T @ y)
    return float(np.linalg.norm(x.T @ y) ** 2 / scale) if scale else np.nan


def mutual_knn(first: np.ndarray, second: np.ndarray, k: int, queries: np.ndarray) -> np.ndarray:
    """For each row in `queries`: the share of its k nearest neighbours that are the same objects in both spaces.

    A search picks among identical rows by their order. Each space gets its own, or collapsed slots would score 1.
    """
    orders = np.arange(len(first)), random_stream("mutual neighbours").permutation(len(second))
    found = [
        order[search(unit[queries], unit[order], k, (queries, order)).rows]
        for unit, order in zip((first, second), orders, strict=True)
    ]
    both = np.sort(np.concatenate(found, axis=1), axis=1)
    return (np.diff(both, axis=1) == 0).sum(axis=1) / k


def rotate_held_out(
    slots: np.ndarray, folds: np.ndarray, source: np.ndarray, target: np.ndarray, fit_folds: np.ndarray
) -> np.ndarray | None:
    """Turn `slots` by the orthogonal map that best takes `source` to `target` (Procrustes).

    Rows of an even fold get the map fitted on the odd ones, and the reverse, so no slot helps to fit its own map.
    None where a half has fewer objects than dimensions, which would leave the map undetermined.
    """
    rotated = np.empty_like(slots)
    for parity in (0, 1):
        fit = fit_folds % 2 != parity
        if fit.sum() < slots.shape[1]:
            return None
        rotation = orthogonal_procrustes(source[fit].astype(np.float64), target[fit].astype(np.float64))[0]
        rotated[folds % 2 == parity] = slots[folds % 2 == parity] @ rotation
    return rotated
