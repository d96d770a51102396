"""Photographs to scenes: the centre square of each, with its mask at a size of its own."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from slotlens.data.framing import Framing
from slotlens.data.photographs.album import Album, Photo, Truth
from slotlens.data.pictures import open_rgb
from slotlens.data.row_file import RowFile
from slotlens.data.scenes import CATEGORY, Factor, Scenes
from slotlens.errors import SlotlensError
from slotlens.progress import progress_bar

AT_ONCE = 64


def load_scenes(album: Album, photos: Sequence[Photo], size: int, mask_size: int | None) -> Scenes:
    """Without `mask_size`, the images alone."""
    images, masks, categories = RowFile(), RowFile(), []

    def decoded(photo: Photo) -> tuple[np.ndarray, tuple[int, ...]]:
        pixels = np.asarray(open_rgb(photo.file))
        return Framing((size, size)).image(pixels), pixels.shape[:2]

    with ThreadPoolExecutor() as threads, progress_bar("Reading photographs", len(photos)) as bar:
        for start in range(0, len(photos), AT_ONCE):
            some = photos[start : start + AT_ONCE]
            for photo, (image, shape) in zip(some, threads.map(decoded, some), strict=True):
                images.extend(image[None])
                if mask_size:
                    truth = _truth_of(photo, shape)
                    masks.extend(Framing((mask_size, mask_size)).mask(truth.mask)[None])
                    categories.append(truth.categories)
                bar.advance()
    if not mask_size:
        return Scenes(images.finish(), None, {}, {})

    most = max(1, *map(len, categories))
    labels = {CATEGORY: np.array([[*each, *[None] * (most - len(each))] for each in categories], dtype=object)}
    factors = {CATEGORY: Factor(tuple(album.categories))}
    if album.groups:
        labels["supercategory"] = np.vectorize(album.groups.get, otypes=[object])(labels[CATEGORY])
        factors["supercategory"] = Factor(tuple(sorted(set(album.groups.values()))))
    return Scenes(images.finish(), masks.finish(), labels, factors)


def _truth_of(photo: Photo, shape: tuple[int, ...]) -> Truth:
    assert photo.truth is not None
    if (truth := photo.truth()).mask.shape != shape:
        raise SlotlensError(
            f"{photo.file} is {shape[0]}x{shape[1]}, and its annotation {truth.mask.shape[0]}x{truth.mask.shape[1]}. "
            "Use the photographs at their original size."
        )
    return truth
