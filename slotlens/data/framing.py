"""Cropping and resizing an image together with its mask."""

import re
from dataclasses import dataclass

import numpy as np
from PIL import Image

from slotlens import limits
from slotlens.errors import SlotlensError

Box = tuple[int, int, int, int]
"""Top, bottom, left and right."""


@dataclass(frozen=True)
class Framing:
    """Crop; then cut the centre to the proportions of `size`, so that nothing is stretched; then resize."""

    size: tuple[int, int] | None = None
    crop: int | Box | None = None

    @classmethod
    def parse(cls, size: int | str | None, crop: str | None) -> "Framing":
        """
        >>> Framing.parse("96x128", "29:221,64:256"), Framing.parse(64, "192")
        (Framing(size=(96, 128), crop=(29, 221, 64, 256)), Framing(size=(64, 64), crop=192))
        """
        sides = re.fullmatch(r"([1-9]\d{0,3})(?:x([1-9]\d{0,3}))?", str(size).lower())
        if size is not None and not sides:
            raise SlotlensError(f"{size!r} is no image size. Write 128, or height and width as 96x128.")
        if sides:
            limits.IMAGE_SIDE.check(
                max(int(side) for side in sides.groups("0")), "The image size", "Give a smaller one."
            )
        edges = re.fullmatch(r"(\d+):(\d+),\s*(\d+):(\d+)", crop or "")
        if crop is not None and not edges and not re.fullmatch(r"[1-9]\d*", crop):
            raise SlotlensError(f"{crop!r} is no crop. Write 192 for the centre, or rows and columns as 29:221,64:256.")
        box = (int(edges[1]), int(edges[2]), int(edges[3]), int(edges[4])) if edges else None
        return cls(sides and (int(sides[1]), int(sides[2] or sides[1])), box or (int(crop) if crop else None))

    def image(self, pixels: np.ndarray) -> np.ndarray:
        return self._apply(pixels, Image.Resampling.BILINEAR)

    def mask(self, ids: np.ndarray) -> np.ndarray:
        wide = ids if ids.dtype == np.uint8 else ids.astype(np.int32)  # Pillow's only signed type
        return self._apply(wide, Image.Resampling.NEAREST).astype(ids.dtype, copy=False)

    def _apply(self, array: np.ndarray, resampling: Image.Resampling) -> np.ndarray:
        height, width = array.shape[:2]
        if self.crop is not None:
            box = _centre(height, width, self.crop, self.crop) if isinstance(self.crop, int) else self.crop
            if not (0 <= box[0] < box[1] <= height and 0 <= box[2] < box[3] <= width):
                raise SlotlensError(f"The crop does not lie inside an image of {height}x{width}. Give a smaller one.")
            array = array[box[0] : box[1], box[2] : box[3]]
            height, width = array.shape[:2]
        if self.size in (None, (height, width)):
            return array
        assert self.size is not None
        scale = min(height / self.size[0], width / self.size[1])
        top, bottom, left, right = _centre(height, width, *(max(1, round(side * scale)) for side in self.size))
        return np.asarray(Image.fromarray(array[top:bottom, left:right]).resize(self.size[::-1], resampling))


def _centre(height: int, width: int, rows: int, columns: int) -> Box:
    top, left = (height - rows) // 2, (width - columns) // 2
    return top, top + rows, left, left + columns
