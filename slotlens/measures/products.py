"""This module finds the largest inner products on a CPU. Each core takes one tile of the matrix product at a time.

NumPy forms the products: FAISS's wheels bring an old BLAS, several times slower on a CPU that it does not know.
"""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from threading import Lock
from typing import TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

from slotlens.machine import usable_cores
from slotlens.measures.blocks import blocks

TILE_QUERIES, TILE_ROWS = 128, 2**16
MOST_THREADS = 16
"""Each thread holds a tile of 32 MiB."""
BUNDLE = 16
# The limit on BLAS is the whole process's, so overlapping searches would restore each other's.
_LIMITING = Lock()

T = TypeVar("T")
R = TypeVar("R")
Top = tuple[np.ndarray, np.ndarray]
"""The k largest values of each query, largest first, and their column numbers. Both are (queries, k)."""
Select = Callable[[np.ndarray, int], Top]


def largest_products(queries: np.ndarray, pool: np.ndarray, k: int, select: Select) -> Top:
    """Return each query's k largest inner products with rows of the pool, and those rows' numbers, as (queries, k)."""
    tiles = blocks(len(queries), 1, TILE_QUERIES)
    values, rows = zip(*on_each_core(lambda tile: largest_in_tile(queries[tile], pool, k, select), tiles), strict=True)
    return np.vstack(values), np.vstack(rows)


def largest_in_tile(queries: np.ndarray, pool: np.ndarray, k: int, select: Select) -> Top:
    """Do the same for a few queries, on the calling thread."""
    values, rows = [], []
    for part in blocks(len(pool), 1, TILE_ROWS):
        best, columns = select(queries @ pool[part].T, min(k, len(pool[part])))
        values.append(best)
        rows.append(part.start + columns)
    return (values[0], rows[0]) if len(values) == 1 else _largest_of(np.hstack(values), np.hstack(rows), k)


def on_each_core(work: Callable[[T], R], items: Iterable[T], most: int = MOST_THREADS) -> list[R]:
    """Return `work` of each item. The items share the cores, and so BLAS has one thread. Calls cannot be nested."""
    with _LIMITING:
        # As many threads as BLAS may use, which follows OMP_NUM_THREADS.
        allowed = min((each["num_threads"] for each in _blas().info()), default=MOST_THREADS)
        with _blas().limit(limits=1), ThreadPoolExecutor(min(allowed, usable_cores(), most)) as threads:
            return list(threads.map(work, items))


def select_with_numpy(values: np.ndarray, k: int) -> Top:
    """Return each row's k largest values. Only the k column bundles with the largest maxima can hold them."""
    count, width = values.shape
    bundles = width // BUNDLE
    if bundles <= k:
        return _largest_of(values, np.broadcast_to(np.arange(width), values.shape), k)
    maxima = values[:, : BUNDLE * bundles].reshape(count, BUNDLE, bundles).max(axis=1)
    members = np.argpartition(maxima, -k, axis=1)[:, -k:, None] + bundles * np.arange(BUNDLE)
    columns = np.hstack([members.reshape(count, -1), np.tile(np.arange(BUNDLE * bundles, width), (count, 1))])
    return _largest_of(np.take_along_axis(values, columns, axis=1), columns, k)


def _largest_of(values: np.ndarray, columns: np.ndarray, k: int) -> Top:
    best = np.argpartition(values, -k, axis=1)[:, -k:]
    best = np.take_along_axis(best, np.argsort(-np.take_along_axis(values, best, axis=1), axis=1), axis=1)
    return np.take_along_axis(values, best, axis=1), np.take_along_axis(columns, best, axis=1)


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")
