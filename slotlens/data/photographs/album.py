"""One set of annotated photographs, such as COCO's val2017, whatever its format."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np


class Truth(NamedTuple):
    mask: np.ndarray
    """(height, width) int16: 0 is the background, o the o-th object, and `IGNORED` what no score counts."""
    categories: list[str]
    """Of each object."""
    class_mask: np.ndarray | None = None
    """(height, width) int16: a number for each category, if mBO-c needs other regions than those of the objects."""


class Photo(NamedTuple):
    file: Path
    categories: frozenset[str]
    """All that are annotated in it, crowds included."""
    truth: Callable[[], Truth] | None


class Album(NamedTuple):
    photos: list[Photo]
    categories: list[str]
    """Of the whole data set, in alphabetical order."""
    groups: dict[str, str]
    """Each category's supercategory, if they have any."""
