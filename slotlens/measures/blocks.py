"""Large arrays are worked through in blocks of rows, so that temporary arrays stay small."""

from collections.abc import Iterator

import numpy as np

BLOCK_CELLS = 2**22
CACHED_CELLS = 2**17
"""A block of this size stays in a core's cache."""


def blocks(rows: int, width: int, cells: int | None = None) -> Iterator[slice]:
    size = max(1, (cells or BLOCK_CELLS) // max(width, 1))
    return (slice(start, start + size) for start in range(0, rows, size))


def cached_blocks(matrix: np.ndarray) -> Iterator[slice]:
    return blocks(len(matrix), matrix.shape[1], CACHED_CELLS)
