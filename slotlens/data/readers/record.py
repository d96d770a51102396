"""One image with its ground truth, and the array layouts in which data sets keep them."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from slotlens.data.labels import Value, from_array
from slotlens.errors import SlotlensError

LARGEST_ID = 255
COLOUR_NAMES = ("color", "colour", "rgb", "colors", "colours")


class Record(NamedTuple):
    image: np.ndarray
    """(height, width, 3) uint8."""
    mask: np.ndarray | None
    """(height, width) uint8: 0 is the background, and other values are objects."""
    objects: dict[int, dict[str, Value]]
    """Each object's factors, by its value in the mask."""


def make_record(image: np.ndarray, mask: np.ndarray | None, objects: dict[int, dict[str, Value]], where: str) -> Record:
    image = _as_image(image, where)
    return Record(image, None if mask is None else _as_mask(mask, image.shape[:2], where), objects)


def is_factor(name: str, shape: tuple[int, ...]) -> bool:
    """Whether one image's array has a single value, or a colour, for each object."""
    return len(shape) > 0 and (shape[1:] in ((), (1,)) or (shape[1:] == (3,) and name.lower() in COLOUR_NAMES))


def objects_from_columns(arrays: Mapping[str, np.ndarray]) -> dict[int, dict[str, Value]]:
    """From one image's arrays of factors, each with a row an object.

    DeepMind's layout has a `visibility`, and its row 0 is the background. In any other, row 0 is object 1.
    """
    visibility = arrays.get("visibility")
    objects: dict[int, dict[str, Value]] = {}
    for name, rows in arrays.items():
        if name == "visibility" or not is_factor(name, rows.shape):
            continue
        for number, row in enumerate(rows, start=int(visibility is None)):
            is_object = visibility is None or (0 < number < len(visibility) and visibility[number].any())
            if is_object and (value := from_array(row)) is not None:
                objects.setdefault(number, {})[name.lower()] = value
    return objects


def _as_image(array: np.ndarray, where: str) -> np.ndarray:
    if array.ndim == 3 and array.shape[0] in (1, 3) and array.shape[2] not in (1, 3, 4):
        array = array.transpose(1, 2, 0)
    array = array[..., None] if array.ndim == 2 else array
    if array.ndim != 3 or array.shape[2] not in (1, 3, 4) or array.dtype.kind not in "fiub":
        raise SlotlensError(f"An image in {where} is {array.dtype} of shape {array.shape}. Give (height, width, 3).")
    if array.dtype != np.uint8:
        low, high = array.min(), array.max()
        is_whole = array.dtype.kind in "iu" or (high > 1 and (array % 1 == 0).all())
        if not 0 <= low <= high <= (255 if is_whole else 1 + 1e-6):
            raise SlotlensError(
                f"An image in {where} has values from {low:g} to {high:g}. Store images as bytes, or as floats from 0 "
                "to 1: --input-range converts them for the model."
            )
        array = (array if is_whole else array * 255.0).round().astype(np.uint8)
    return array.repeat(3, axis=2) if array.shape[2] == 1 else array[..., :3]


def _as_mask(array: np.ndarray, size: tuple[int, ...], where: str) -> np.ndarray:
    """Object ids, or one map an entity with the background's first."""
    array = array.squeeze()
    if array.ndim == 3 and size in (array.shape[1:], array.shape[:2]):
        maps = array if array.shape[1:] == size else array.transpose(2, 0, 1)
        covers = (maps > 0).sum(axis=0)
        if covers.max() > 1 or covers.min() == 0:
            raise SlotlensError(
                f"A mask in {where} has {len(maps)} maps that do not cover each pixel once. Give object ids of shape "
                f"{size}, with 0 for the background."
            )
        array = maps.argmax(axis=0)
    if array.shape != size:
        raise SlotlensError(f"A mask in {where} has the shape {array.shape}, and its image {size}. Make them equal.")
    if array.dtype != np.uint8 and not (array.min() >= 0 and array.max() <= LARGEST_ID and (array % 1 == 0).all()):
        raise SlotlensError(
            f"A mask in {where} has values from {array.min():g} to {array.max():g}. Number each image's objects from 1 "
            f"to at most {LARGEST_ID}, with 0 for the background."
        )
    return array.astype(np.uint8, copy=False)
