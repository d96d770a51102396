"""The picture of each image in an extraction, with its true and predicted masks: their encoding, and their reader.

An extraction is the folder of one checkpoint's outputs on one task's images. Its table `pictures` has a row for each
image, whose cells are PNG or JPEG files. One of format version 1 has only thumbnails and its first images in full,
which are read in the same way.
"""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
from PIL import Image

from slotlens.store.extraction import Extraction
from slotlens.store.schema import BY_ATTENTION

PICTURES = "pictures"
FILE_COLUMNS = ("pixels", "truth", "predicted", "attention", "reconstruction", "soft_masks")
SCHEMA = pa.schema(
    [(name, pa.binary()) for name in FILE_COLUMNS]
    + [("ids", pa.list_(pa.int64())), ("height", pa.int32()), ("width", pa.int32())]
)
THUMBNAIL_SIDE = 32
N_EXAMPLES = 16
"""So many first images also keep their reconstructions and soft masks."""
MAX_LOSSLESS_SIDE = 64
MAX_FLAT_COLOURS = 64
JPEG_QUALITY = 85


def encode_image(pixels: np.ndarray, max_lossless_side: int = MAX_LOSSLESS_SIDE) -> bytes:
    """Compress (height, width, 3) uint8: without loss if it is small or has few colours, and otherwise as JPEG."""
    image = Image.fromarray(pixels)
    if max(image.size) <= max_lossless_side or image.getcolors(MAX_FLAT_COLOURS):
        return _as_png(image)
    buffer = io.BytesIO()
    image.save(buffer, "jpeg", quality=JPEG_QUALITY)
    return buffer.getvalue()


def decode_image(cell: bytes) -> np.ndarray:
    with Image.open(io.BytesIO(cell)) as image:
        return np.asarray(image)


def encode_mask(numbers: np.ndarray) -> bytes:
    """Compress (height, width) integers as a grey PNG file. Void pixels, which are -1, become white."""
    return _as_png(Image.fromarray(numbers.astype(np.uint8 if numbers.max() < 255 else np.uint16)))


def decode_mask(cell: bytes) -> np.ndarray:
    numbers = decode_image(cell)
    return np.where(numbers == (255 if numbers.dtype == np.uint8 else 65535), -1, numbers.astype(np.int32))


def encode_soft_masks(masks: np.ndarray) -> bytes:
    """Compress (slots, rows, columns) uint8 as one grey PNG file, with the slots from top to bottom."""
    return _as_png(Image.fromarray(masks.reshape(-1, masks.shape[2])))


def resize_nearest(array: np.ndarray, size: Sequence[int]) -> np.ndarray:
    """Resize the first two axes by nearest neighbour."""
    if array.shape[:2] == tuple(size):
        return array
    rows, columns = (
        ((np.arange(new) + 0.5) * old / new).astype(int) for new, old in zip(size, array.shape, strict=False)
    )
    return array[rows][:, columns]


def fitted_size(shape: Sequence[int], side: int) -> tuple[int, int]:
    """Return the height and width, in the proportions of `shape`, of which the longer is `side`."""
    scale = side / max(shape[:2])
    return max(1, round(shape[0] * scale)), max(1, round(shape[1] * scale))


def shrink(pixels: np.ndarray, side: int) -> np.ndarray:
    """Return an image whose longer side is at most `side`."""
    if max(pixels.shape[:2]) <= side:
        return pixels
    return np.asarray(Image.fromarray(pixels).resize(fitted_size(pixels.shape, side)[::-1], Image.Resampling.BOX))


@dataclass(frozen=True)
class Pictures:
    """Reads an extraction's pictures by their `image` number. An image and its masks have one height and width."""

    extraction: Extraction

    @classmethod
    def of(cls, extraction: Extraction) -> "Pictures | None":
        """Return the reader, or None if the extraction has no images, as imported slots have none."""
        return cls(extraction) if extraction.has("images") else None

    def __len__(self) -> int:
        return len(self._arrays["images"])

    @property
    def are_thumbnails(self) -> bool:
        """Whether the thumbnails are all that there is to see: in format version 1, or if the images are as small."""
        return self._cells is None or max(self.size) <= THUMBNAIL_SIDE

    @property
    def size(self) -> tuple[int, ...]:
        """The height and width at which the model got the images. A picture may be smaller."""
        if self._cells is None:
            return self.pixels(0).shape[:2]
        return int(self._cells["height"][0]), int(self._cells["width"][0])

    def pixels(self, image: int) -> np.ndarray:
        """Return (height, width, 3) uint8."""
        if self._cells is not None:
            return decode_image(self._cells["pixels"][image])
        example = self._array_row("example_images", image)
        return self._arrays["images"][image] if example is None else example

    def truth(self, image: int) -> np.ndarray | None:
        """Return each pixel's `object`, as the table `rows` names it. 0 is the background, and -1 void."""
        if self._cells is None:
            example = self._array_row("example_true_masks", image)
            return self._thumbnail("true_masks", image) if example is None else example
        numbers, ids = self._mask("truth", image), self._cells["ids"][image]
        return numbers if numbers is None or ids is None else np.array([0, *ids, -1])[numbers]

    def predicted(self, image: int) -> np.ndarray | None:
        """Return the `slot` that wins each pixel, in the masks that the scores are for."""
        if self._cells is not None:
            return self._mask("predicted", image)
        is_exact = max(self.size) <= THUMBNAIL_SIDE and not self._is_matched_by_attention
        if not is_exact and (soft_masks := self.soft_masks(image)) is not None:
            return soft_masks.argmax(axis=0)
        return None if self._is_matched_by_attention else self._thumbnail("slot_masks", image)

    def matched(self, image: int) -> np.ndarray | None:
        """Return the `slot` that wins each pixel, in the masks by which slots were matched to objects."""
        if not self._is_matched_by_attention:
            return self.predicted(image)
        return self._thumbnail("slot_masks", image) if self._cells is None else self._mask("attention", image)

    def reconstruction(self, image: int) -> np.ndarray | None:
        """Return (height, width, 3) uint8, for one of the first images."""
        if self._cells is None:
            return self._array_row("example_reconstructions", image)
        cell = self._cells["reconstruction"][image]
        return None if cell is None else decode_image(cell)

    def soft_masks(self, image: int) -> np.ndarray | None:
        """Return (slots, height, width) uint8 with 255 for 1, for one of the first images."""
        if self._cells is None:
            return self._array_row("example_masks", image)
        if (cell := self._cells["soft_masks"][image]) is None:
            return None
        size = self.pixels(image).shape[1::-1]
        masks = np.split(decode_image(cell), len(self._arrays["slots"]) // len(self))
        return np.stack([np.asarray(Image.fromarray(mask).resize(size, Image.Resampling.BILINEAR)) for mask in masks])

    def encoded(self) -> pd.DataFrame:
        """Return every image's `pixels`, `truth` and `predicted`, for `decode_image` and `decode_mask`.

        Here the true objects have small numbers of their own. A mask that does not exist is None.
        """
        names = ("pixels", "truth", "predicted")
        if self._cells is not None:
            return pd.DataFrame({name: self._cells[name] for name in names})
        rows = []
        for image in range(len(self)):
            truth, predicted = self.truth(image), self.predicted(image)
            masks = (None if truth is None else number_objects(truth), predicted)
            rows.append([encode_image(self.pixels(image)), *(m if m is None else encode_mask(m) for m in masks)])
        return pd.DataFrame(rows, columns=list(names))

    @cached_property
    def sources(self) -> list[str]:
        """Each image's file name or id. Format version 1 has only its number in the data's file."""
        scores = self.extraction.table("scores")
        if "source" not in scores and "video" in scores:
            return [f"{video}/{frame}" for video, frame in zip(scores["video"], scores["frame"], strict=True)]
        return scores[next(name for name in ("source", "source_index", "image") if name in scores)].astype(str).tolist()

    @cached_property
    def _cells(self) -> dict[str, np.ndarray] | None:
        if not self.extraction.has(PICTURES):
            return None
        return {str(name): column.to_numpy() for name, column in self.extraction.table(PICTURES).items()}

    @cached_property
    def _arrays(self) -> dict[str, np.ndarray]:
        examples = (f"example_{name}" for name in ("images", "true_masks", "reconstructions", "masks"))
        names = filter(self.extraction.has, ("images", "true_masks", "slot_masks", "slots", *examples))
        return {name: np.asarray(self.extraction.array(name)) for name in names}

    @property
    def _is_matched_by_attention(self) -> bool:
        return self.extraction.manifest.matching in BY_ATTENTION

    def _mask(self, name: str, image: int) -> np.ndarray | None:
        cell = self._cells and self._cells[name][image]
        return decode_mask(cell) if isinstance(cell, bytes) else None

    def _array_row(self, name: str, image: int) -> np.ndarray | None:
        return self._arrays[name][image] if image < len(self._arrays.get(name, ())) else None

    def _thumbnail(self, name: str, image: int) -> np.ndarray | None:
        mask = self._array_row(name, image)
        return None if mask is None else resize_nearest(mask, self.pixels(image).shape[:2])


def number_objects(truth: np.ndarray) -> np.ndarray:
    """Renumber a true mask's visible objects as 1, 2 and so on."""
    return np.where(truth > 0, np.searchsorted(np.unique(truth[truth > 0]), truth) + 1, truth)


def _as_png(image: Image.Image) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, "png", compress_level=1, compress_type=3)  # runs alone, which is fast and suits masks
    return buffer.getvalue()
