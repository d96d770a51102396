"""A catalogue lists what a labelled data set holds, without its pixels."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

MARKER = "composed.json"
CELLS = 4
"""A grid image has this many cells, numbered from 1, row by row."""


class Cell(NamedTuple):
    number: int
    concept: str
    source: str
    """The name of the source crop, which other images may show too."""


class Item(NamedTuple):
    file: Path
    label: int
    cells: tuple[Cell, ...] = ()


@dataclass(frozen=True)
class Catalogue:
    classes: list[str]
    splits: dict[str, list[Item]]
    """The images of each split: `train`, `test` and perhaps `validation`."""
    suites: dict[str, list[Item]] = field(default_factory=dict)
    """The images of each suite of the few-shot test. Each suite numbers its own classes."""
    is_composed: bool = False
    concepts: list[tuple[str, ...]] = field(default_factory=list)
    """The concepts of each class, if the data set names them."""

    @property
    def files(self) -> list[Path]:
        return [item.file for items in (*self.splits.values(), *self.suites.values()) for item in items]


def labels_of(items: list[Item]) -> np.ndarray:
    return np.array([item.label for item in items], dtype=np.int64)
