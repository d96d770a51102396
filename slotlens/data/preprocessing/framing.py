"""Crop and resize an image, which is to *frame* it, and move its mask and its objects' positions to match."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from PIL import Image

from slotlens._utils import limits
from slotlens._utils.arguments import as_list
from slotlens._utils.front_end import option
from slotlens.data.conventions import Resize
from slotlens.data.preprocessing.transform import Transform
from slotlens.data.scenes import IGNORED
from slotlens.errors import SlotlensError

Size = tuple[int, int]
"""Height and width, in pixels."""
Crop = int | tuple[int, int, int, int]
"""The side of a square at the centre, or a box's top, bottom, left and right."""


def parse_size(size: int | str | Sequence[int] | None) -> Size | None:
    """Read an image size: the side of a square, or a height and a width. None stays None.

    >>> parse_size(64), parse_size("96x128"), parse_size((96, 128))
    ((64, 64), (96, 128), (96, 128))
    """
    if size is None:
        return None
    sides = size.lower().split("x") if isinstance(size, str) else as_list(size)
    if len(sides) not in (1, 2) or not all(re.fullmatch(r"[1-9]\d{0,3}", str(side)) for side in sides):
        raise SlotlensError(f"{size!r} is no image size. Write 128, or height and width as 96x128.")
    height, width = int(sides[0]), int(sides[-1])
    limits.IMAGE_SIDE.check(max(height, width), "The image size", "Give a smaller one.")
    return height, width


def parse_crop(crop: int | str | None) -> Crop | None:
    """Read a crop: the side of a square at the centre, or ranges of rows and columns. None stays None.

    >>> parse_crop(192), parse_crop("29:221,64:256")
    (192, (29, 221, 64, 256))
    """
    if crop is None:
        return None
    if re.fullmatch(r"[1-9]\d*", str(crop)):
        return int(crop)
    if edges := re.fullmatch(r"(\d+):(\d+),\s*(\d+):(\d+)", str(crop)):
        top, bottom, left, right = map(int, edges.groups())
        return top, bottom, left, right
    raise SlotlensError(f"{crop!r} is no crop. Write 192 for the centre, or rows and columns as 29:221,64:256.")


class Box(NamedTuple):
    """A rectangle of pixels. `bottom` and `right` are exclusive."""

    top: int
    bottom: int
    left: int
    right: int

    @property
    def size(self) -> Size:
        return self.bottom - self.top, self.right - self.left

    @property
    def slices(self) -> tuple[slice, slice]:
        return slice(self.top, self.bottom), slice(self.left, self.right)

    def centre_crop(self, height: int, width: int) -> "Box":
        top = self.top + (self.size[0] - height) // 2
        left = self.left + (self.size[1] - width) // 2
        return Box(top, top + height, left, left + width)

    def crop_to_aspect(self, size: Size) -> "Box":
        """Return the largest box at this one's centre that has the aspect ratio of `size`."""
        scale = min(self.size[0] / size[0], self.size[1] / size[1])
        height, width = (max(1, round(side * scale)) for side in size)
        return self.centre_crop(height, width)


@dataclass(frozen=True)
class Framing:
    """The geometry of preprocessing: apply `transform`, cut out `crop`, then resize to `size` as `resize` says.

    Each step is skipped if its field is None, so `Framing()` changes nothing.
    """

    size: Size | None = None
    crop: Crop | None = None
    resize: Resize = "crop"
    transform: Transform | None = None

    def __post_init__(self) -> None:
        if self.size is None and self.resize != "crop":
            raise SlotlensError(
                f"There is no size to {self.resize} the images to. Give the one that the model takes, as "
                f"{option('size', 128)}."
            )

    @classmethod
    def parse(
        cls, size: int | str | None, crop: str | None, resize: Resize | None = None, transform: str | None = None
    ) -> "Framing":
        """Build a framing from settings as a recipe writes them. `transform` names a function, as FILE.py:NAME."""
        return cls(parse_size(size), parse_crop(crop), resize or "crop", Transform(transform) if transform else None)

    def description(self, first_image: np.ndarray) -> dict[str, int | str]:
        """Return what a manifest records beside the size and the crop. The defaults add nothing."""
        description = self.transform.description(first_image) if self.transform else {}
        return description if self.resize == "crop" else {"resize": self.resize, **description}

    def image(self, pixels: np.ndarray) -> np.ndarray:
        """Frame an image, (height, width, 3) uint8. Padding is black. Resizing is bilinear; OCLF's is bicubic."""
        if self.transform:
            pixels = self.transform.image(pixels)
        return self._crop_and_resize(pixels, Image.Resampling.BILINEAR, padding=0)

    def mask(self, ids: np.ndarray, pixels: np.ndarray | None = None) -> np.ndarray:
        """Frame a mask, (height, width), as its image is. Padding is void. A transform needs the image's `pixels`."""
        if self.transform or self.resize == "pad":
            ids = ids.astype(np.promote_types(ids.dtype, np.int8))  # signed, to hold `IGNORED`
        if self.transform:
            assert pixels is not None
            ids = self.transform.mask(pixels, ids)
        return self._crop_and_resize(ids, Image.Resampling.NEAREST, padding=IGNORED)

    def points(self, points: np.ndarray, pixels: np.ndarray) -> np.ndarray:
        """Move points (n, 2), rows and columns in the image `pixels`, into the frame. Those cut off become NaN."""
        if self.transform:
            points = self.transform.points(pixels, points)
            pixels = self.transform.image(pixels)
        source, target = self._boxes(*pixels.shape[:2])
        relative = (points - (source.top, source.left)) / source.size
        is_inside = ((relative >= 0) & (relative < 1)).all(axis=1, keepdims=True)
        return np.where(is_inside, relative * target.size + (target.top, target.left), np.nan)

    def _boxes(self, height: int, width: int) -> tuple[Box, Box]:
        """Return the part of an image that is kept, and the part of the result that it fills."""
        source = Box(0, height, 0, width)
        if self.crop is not None:
            source = source.centre_crop(self.crop, self.crop) if isinstance(self.crop, int) else Box(*self.crop)
            if not (0 <= source.top < source.bottom <= height and 0 <= source.left < source.right <= width):
                raise SlotlensError(f"The crop does not lie inside an image of {height}x{width}. Give a smaller one.")
        rows, columns = self.size or source.size
        target = Box(0, rows, 0, columns)
        if self.resize == "crop":
            return source.crop_to_aspect(target.size), target
        if self.resize == "pad":
            return source, target.crop_to_aspect(source.size)
        return source, target

    def _crop_and_resize(self, array: np.ndarray, resampling: Image.Resampling, padding: int) -> np.ndarray:
        source, target = self._boxes(*array.shape[:2])
        array = array[source.slices]
        if source.size != target.size:
            array = resize_array(array, target.size, resampling)
        if self.size is None or self.size == target.size:
            return array
        padded = np.full((*self.size, *array.shape[2:]), padding, array.dtype)
        padded[target.slices] = array
        return padded


def resize_array(array: np.ndarray, size: Size, resampling: Image.Resampling) -> np.ndarray:
    """Resize an image as Pillow does. By nearest neighbour, it may be a mask of any dtype."""
    if resampling != Image.Resampling.NEAREST:
        return np.asarray(Image.fromarray(array).resize(size[::-1], resampling))
    rows, columns = map(_nearest_indices, array.shape[:2], size)
    return array[rows].take(columns, axis=1)


@lru_cache(maxsize=1024)
def _nearest_indices(n_old: int, n_new: int) -> np.ndarray:
    """Return the pixels that Pillow picks along one axis. A formula would round some of them the other way."""
    indices = Image.fromarray(np.arange(n_old, dtype=np.int32)[None])
    return np.asarray(indices.resize((n_new, 1), Image.Resampling.NEAREST))[0]
