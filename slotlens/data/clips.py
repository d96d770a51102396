"""Clips say which video each image of a set is a frame of."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np


@dataclass(frozen=True)
class Clips:
    """A clip's frames are consecutive images, and an object keeps its number in the masks through its clip."""

    videos: np.ndarray
    """(images,): the name or number of each image's clip."""
    frames: np.ndarray
    """(images,): each frame's number, which rises within a clip."""

    @cached_property
    def parts(self) -> list[slice]:
        """These are the images of each clip."""
        starts = np.flatnonzero(self.videos[1:] != self.videos[:-1]) + 1
        return [slice(start, stop) for start, stop in pairwise([0, *starts.tolist(), len(self.videos)])]
