"""The one neighbour search: exact, by cosine, through FAISS or NumPy."""

import sys
from collections.abc import Callable
from functools import cache
from types import ModuleType
from typing import Any, Literal, NamedTuple

import numpy as np

from slotlens.errors import SlotlensError

Backend = Literal["faiss-gpu", "faiss-cpu", "numpy"]
GPU_LARGEST_K = 2048
BLOCK_CELLS = 2**22


class Neighbours(NamedTuple):
    similarity: np.ndarray
    """(queries, k) cosines, largest first."""
    rows: np.ndarray
    """(queries, k) rows of the pool."""


def unit_rows(vectors: Any, what: str = "slots") -> np.ndarray:
    """(rows, width) float32 of length 1. A row without a direction is refused."""
    if hasattr(vectors, "detach"):
        vectors = vectors.detach().cpu().double()
    rows = np.asarray(vectors, dtype=np.float64)
    if rows.ndim != 2 or not rows.size:
        raise SlotlensError(
            f"The {what} have shape {rows.shape}, but must be (rows, width) with one row a slot. "
            "Flatten (images, slots, width) with `slots.reshape(-1, width)`."
        )
    largest = np.abs(rows).max(axis=1, keepdims=True)
    for fault, faulty in (("hold NaN or infinity", ~np.isfinite(largest)), ("are all zero", largest == 0)):
        if faulty.any():
            found = np.flatnonzero(faulty)
            raise SlotlensError(
                f"{len(found)} rows of the {what} {fault} (first: {', '.join(map(str, found[:5]))}), "
                "so they have no cosine. Remove them, with their labels."
            )
    rows = rows / largest
    return np.ascontiguousarray(rows / np.linalg.norm(rows, axis=1, keepdims=True), dtype=np.float32)


def search(
    queries: np.ndarray,
    pool: np.ndarray,
    k: int,
    exclude: tuple[np.ndarray, np.ndarray] | None = None,
    backend: Backend | None = None,
) -> Neighbours:
    """The k nearest pool rows for each query; both are unit rows.

    `exclude` gives a non-negative integer key to each query and each pool row; a row with the query's own key is no
    neighbour. The search goes deeper by the most rows that a key can remove, so the result stays exact.
    """
    surplus = 0 if exclude is None else most_excluded(*exclude)
    if not 0 < k <= len(pool) - surplus:
        raise SlotlensError(
            f"k = {k} cannot be met: some slot has only {len(pool) - surplus} possible neighbours. "
            "Use a k from 1 up to that, or give more slots."
        )
    depth = int(k) + surplus  # FAISS refuses NumPy integers
    top = _searcher(pool, depth, backend or best_backend())
    similarity, index = np.empty((len(queries), k), np.float32), np.empty((len(queries), k), np.int64)
    block_rows = max(1, BLOCK_CELLS // depth)
    for start in range(0, len(queries), block_rows):
        block = slice(start, start + block_rows)
        cosines, rows = top(queries[block])
        if (rows < 0).any():
            raise RuntimeError("FAISS returned too few neighbours.")
        if exclude is not None:
            keep = exclude[1][rows] != exclude[0][block, None]
            keep &= keep.cumsum(axis=1, dtype=np.int32) <= k
            cosines, rows = cosines[keep].reshape(-1, k), rows[keep].reshape(-1, k)
        similarity[block], index[block] = cosines.clip(-1, 1), rows
    return Neighbours(similarity, index)


def search_within(unit: np.ndarray, k: int, keys: np.ndarray | None = None) -> Neighbours:
    """Neighbours among the same rows, leaving out each row itself by its id, or all rows with its key."""
    keys = np.arange(len(unit)) if keys is None else keys
    return search(unit, unit, k, (keys, keys))


def most_excluded(query_keys: np.ndarray, pool_keys: np.ndarray) -> int:
    return int(np.bincount(pool_keys, minlength=query_keys.max() + 1)[query_keys].max())


def best_backend() -> Backend:
    # On macOS, torch and FAISS bring one OpenMP runtime each, and two in a process can crash it.
    if sys.platform == "darwin" and "torch" in sys.modules:
        return "numpy"
    faiss = _faiss()
    if faiss is None:
        return "numpy"
    return "faiss-gpu" if hasattr(faiss, "StandardGpuResources") and faiss.get_num_gpus() else "faiss-cpu"


def _searcher(pool: np.ndarray, k: int, backend: Backend) -> Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]:
    faiss = None if backend == "numpy" else _faiss()
    if faiss is None:
        return lambda queries: _numpy_top(queries, pool, k)
    index = faiss.IndexFlatIP(pool.shape[1])
    if backend == "faiss-gpu" and k <= GPU_LARGEST_K:
        index = faiss.index_cpu_to_gpu(_gpu_resources(faiss), 0, index)
    index.add(pool)
    return lambda queries: index.search(queries, k)


def _numpy_top(queries: np.ndarray, pool: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    cosines, rows = [], []
    block_rows = max(1, BLOCK_CELLS // len(pool))
    for start in range(0, len(queries), block_rows):
        block = queries[start : start + block_rows] @ pool.T
        best = np.argpartition(block, -k, axis=1)[:, -k:]
        values = np.take_along_axis(block, best, axis=1)
        order = np.argsort(-values, axis=1)
        cosines.append(np.take_along_axis(values, order, axis=1))
        rows.append(np.take_along_axis(best, order, axis=1))
    return np.concatenate(cosines), np.concatenate(rows)


@cache
def _faiss() -> ModuleType | None:
    try:
        import faiss
    except ImportError:
        return None
    return faiss


@cache
def _gpu_resources(faiss: ModuleType) -> Any:
    return faiss.StandardGpuResources()
