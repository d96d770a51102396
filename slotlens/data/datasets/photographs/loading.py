"""Load photographs as `Scenes`: decode them in threads, make them square, and label their objects by category."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import numpy as np

from slotlens._utils.factors import Factor
from slotlens._utils.machine import usable_cores
from slotlens._utils.progress import progress_bar
from slotlens.data.conventions import Exif
from slotlens.data.image_files import orientation_ambiguity, read_image, to_rgb
from slotlens.data.preprocessing.array_layouts import unique_ids
from slotlens.data.preprocessing.framing import Framing
from slotlens.data.protocols import DEFAULT_PROTOCOL, Protocol
from slotlens.data.readers.photographs.annotated_set import AnnotatedSet, Photo, PhotoAnnotation
from slotlens.data.row_file import RowFile
from slotlens.data.scenes import CATEGORY_FACTOR, Scenes
from slotlens.errors import SlotlensError

PHOTOS_PER_BLOCK = 64
MAX_THREADS = 8
"""Each holds a photograph and its masks at their full size."""


def load_photos(
    annotated_set: AnnotatedSet,
    photos: Sequence[Photo],
    framing: Framing,
    mask_size: int | None,
    exif: Exif | None,
    protocol: Protocol = DEFAULT_PROTOCOL,
) -> Scenes:
    """Read some `photos` of a set. Masks are squares of `mask_size`; without it, the scenes hold only images."""
    images, masks, class_masks = RowFile(), RowFile(), RowFile()
    categories, n_lost_objects = [], []
    mask_framing = replace(framing, size=(mask_size, mask_size)) if mask_size else None
    read = partial(_read_photo, framing=framing, mask_framing=mask_framing, exif=exif, protocol=protocol)
    n_threads = min(2 * usable_cores(), MAX_THREADS)  # some wait for the disk, or for the interpreter's lock
    with ThreadPoolExecutor(n_threads) as threads, progress_bar("Reading photographs", len(photos)) as bar:
        for start in range(0, len(photos), PHOTOS_PER_BLOCK):
            block = photos[start : start + PHOTOS_PER_BLOCK]
            # A user's transform need not be thread-safe.
            for image, annotation, n_lost in map(read, block) if framing.transform else threads.map(read, block):
                images.extend(image[None])
                if annotation:
                    masks.extend(annotation.mask[None])
                    if annotation.class_mask is not None:
                        class_masks.extend(annotation.class_mask[None])
                    categories.append(annotation.categories)
                    n_lost_objects.append(n_lost)
                bar.advance()
    if not mask_size:
        return Scenes(images.finish(), masks=None, labels={}, factors={})

    labels, factors = _category_labels(categories, annotated_set)
    return Scenes(
        images=images.finish(),
        masks=masks.finish(),
        labels=labels,
        factors=factors,
        sources=np.array([photo.file.name for photo in photos]),
        n_lost_objects=np.array(n_lost_objects),
        class_masks=class_masks.finish() if class_masks.n_rows else None,
    )


def _read_photo(
    photo: Photo, framing: Framing, mask_framing: Framing | None, exif: Exif | None, protocol: Protocol
) -> tuple[np.ndarray, PhotoAnnotation | None, int]:
    """Return the framed image, any framed annotation, and the number of objects of which framing has left nothing."""
    original = read_image(photo.file, exif)
    pixels = to_rgb(original.pixels, photo.file)
    image = framing.image(pixels)
    if mask_framing is None:
        return image, None, 0
    annotation, is_guess = photo.aligned_annotation(original, protocol)
    if is_guess and exif is None:
        raise SlotlensError(orientation_ambiguity(photo.file))
    mask = mask_framing.mask(annotation.mask, pixels)
    class_mask = None if annotation.class_mask is None else mask_framing.mask(annotation.class_mask, pixels)
    lost = {number for number in unique_ids(annotation.mask) if number > 0} - set(unique_ids(mask))
    return image, PhotoAnnotation(mask, annotation.categories, class_mask), len(lost)


def _category_labels(
    categories: list[list[str]], annotated_set: AnnotatedSet
) -> tuple[dict[str, np.ndarray], dict[str, Factor]]:
    """Turn each image's list of categories into the `labels` and `factors` of `Scenes`. Absent objects get None."""
    max_objects = max(1, *map(len, categories))
    padded = [[*names, *[None] * (max_objects - len(names))] for names in categories]
    labels = {CATEGORY_FACTOR: np.array(padded, dtype=object)}
    factors = {CATEGORY_FACTOR: Factor(tuple(annotated_set.categories))}
    if supercategories := annotated_set.supercategories:
        labels["supercategory"] = np.vectorize(supercategories.get, otypes=[object])(labels[CATEGORY_FACTOR])
        factors["supercategory"] = Factor(tuple(sorted(set(supercategories.values()))))
    return labels, factors
