"""A set of images with its ground truth."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Factor:
    """A property of objects. Without `values` it is continuous, and serves as no label."""

    values: tuple[int | str, ...] | None = None
    colours: tuple[str, ...] | None = None
    """For a factor that is itself a colour: each value's own, as `#rrggbb`."""


@dataclass(frozen=True)
class Scenes:
    images: np.ndarray
    """(images, height, width, 3) uint8."""
    masks: np.ndarray | None
    """(images, height, width) integers: 0 is the background, and o the o-th object."""
    labels: dict[str, np.ndarray]
    """For each factor, (images, objects); column o - 1 describes object o."""
    factors: dict[str, Factor]

    def __len__(self) -> int:
        return len(self.images)

    def true_masks(self, part: slice) -> np.ndarray | None:
        return None if self.masks is None else self.masks[part]
