"""Store the pictures that reports show: every image with its masks, compressed and as a thumbnail.

A `PictureWriter` gets each batch while a model runs over `Scenes`, the images with their true masks. An `Observation`
holds the model's outputs for that batch, and the `ExtractionWriter` appends to files in the folder of its slots.
"""

import math
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Self

import numpy as np
from torch import Tensor

from slotlens.data.preprocessing.framing import Framing
from slotlens.data.scenes import Scenes
from slotlens.interop.portable.observation import Observation
from slotlens.models.runtime import as_pixels
from slotlens.models.segmentation import Segmentation
from slotlens.store.pictures import (
    MAX_LOSSLESS_SIDE,
    N_EXAMPLES,
    PICTURES,
    SCHEMA,
    THUMBNAIL_SIDE,
    encode_image,
    encode_mask,
    encode_soft_masks,
    resize_nearest,
    shrink,
)
from slotlens.store.writing import ExtractionWriter

MAX_SIDE = 320
"""Larger images are shrunk to this, which fills an inch in print."""
MAX_WAITING_BATCHES = 4

EncodedBatch = tuple[dict[str, np.ndarray], list[dict[str, Any]]]
"""The thumbnails by their names, and the rows of the table of pictures."""


class PictureWriter:
    """Encode pictures on other threads while the model runs on, and store them in order. Use it in a `with` block.

    The threads get only arrays on the host, and never a tensor, which the model's next call might overwrite.
    """

    def __init__(self, writer: ExtractionWriter, scenes: Scenes) -> None:
        self._writer, self._scenes = writer, scenes
        self._threads = ThreadPoolExecutor(MAX_WAITING_BATCHES)
        self._waiting: deque[Future[EncodedBatch]] = deque()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type | None, *_: object) -> None:
        self._threads.shutdown()
        while self._waiting and error_type is None:
            self._write(*self._waiting.popleft().result())

    def add(
        self, batch: slice, observation: Observation, match_masks: Tensor | None, scored: Sequence[Segmentation | None]
    ) -> None:
        """Take the next batch, whose masks are stored at the images' size.

        `match_masks` are the soft masks used for matching. The `scored` segmentations are reused if of that size.
        """
        size = self._scenes.images.shape[1:3]
        matched = None if match_masks is None else _winners(match_masks, size, scored)
        masks = {"predicted": matched}
        if match_masks is not observation.masks:
            predicted = None if observation.masks is None else _winners(observation.masks, size, scored)
            masks = {"predicted": predicted, "attention": matched}
        examples = [_example_cells(observation, index) for index in range(min(batch.stop, N_EXAMPLES) - batch.start)]

        if max(size) <= MAX_LOSSLESS_SIDE:  # so small that a thread would mostly hold the interpreter's lock
            self._write(*_encode(self._scenes, batch, matched, masks, examples))
            return
        if len(self._waiting) == MAX_WAITING_BATCHES:
            self._write(*self._waiting.popleft().result())
        self._waiting.append(self._threads.submit(_encode, self._scenes, batch, matched, masks, examples))

    def _write(self, thumbnails: dict[str, np.ndarray], rows: list[dict[str, Any]]) -> None:
        for name, values in thumbnails.items():
            self._writer.append(name, values, len(self._scenes))
        self._writer.append_rows(PICTURES, rows, SCHEMA)


def _encode(
    scenes: Scenes,
    batch: slice,
    matched: np.ndarray | None,
    masks: dict[str, np.ndarray | None],
    examples: list[dict[str, bytes]],
) -> EncodedBatch:
    """Encode a batch with the model's `masks`, by their columns. `examples` are further cells of the first rows."""
    images, true_masks = scenes.images[batch], scenes.true_masks(batch)
    size = images.shape[1:3]
    if true_masks is not None and true_masks.shape[1:] != size:
        true_masks = np.stack([Framing(size).mask(numbers) for numbers in true_masks])
    rows: list[dict[str, Any]] = []
    for index, image in enumerate(images):
        pixels = shrink(image, MAX_SIDE)
        row: dict[str, Any] = {"pixels": encode_image(pixels), "height": size[0], "width": size[1]}
        for name, values in {"truth": true_masks, **masks}.items():
            if values is not None:
                row[name] = encode_mask(resize_nearest(values[index], pixels.shape[:2]))
        if true_masks is not None and scenes.ids is not None:
            row["ids"] = scenes.ids[batch.start + index, : max(true_masks[index].max(), 0)].tolist()
        if index < len(examples):
            row |= examples[index]
        rows.append(row)
    return _thumbnails(scenes, batch, true_masks, matched), rows


def _thumbnails(
    scenes: Scenes, batch: slice, true_masks: np.ndarray | None, matched: np.ndarray | None
) -> dict[str, np.ndarray]:
    """Return exact samples of the pixels, which the pixel control measures, and by which extractions are compared."""
    stride = math.ceil(max(scenes.images.shape[1:3]) / THUMBNAIL_SIDE)
    sampled = np.s_[:, ::stride, ::stride]
    thumbnails = {"images": scenes.images[batch][sampled].copy()}
    if matched is not None:
        thumbnails["slot_masks"] = matched[sampled]
        if true_masks is not None:
            thumbnails["true_masks"] = scenes.original_ids(true_masks[sampled], batch).clip(0)
    return thumbnails


def _example_cells(observation: Observation, index: int) -> dict[str, bytes]:
    """Encode one image's reconstruction, and its soft masks on the model's grid."""
    cells = {}
    if observation.reconstruction is not None:
        pixels = as_pixels(observation.reconstruction[index : index + 1])[0].cpu().numpy()
        cells["reconstruction"] = encode_image(shrink(pixels, MAX_SIDE))
    if observation.masks is not None:
        cells["soft_masks"] = encode_soft_masks(_to_bytes(observation.masks[index]))
    return cells


class ExampleAttention:
    """Collect the first images' attention in each iteration. It is stored only if all of them have it, in one shape."""

    def __init__(self) -> None:
        self._batches: list[np.ndarray | None] = []

    def add(self, batch: slice, observation: Observation) -> None:
        if batch.start < N_EXAMPLES:
            maps = observation.attention_by_iteration
            self._batches.append(None if maps is None else _to_bytes(maps[: N_EXAMPLES - batch.start].float()))

    def write(self, writer: ExtractionWriter) -> None:
        """Write (images, slots, iterations, rows, columns) uint8."""
        batches = [maps for maps in self._batches if maps is not None]
        if len(batches) == len(self._batches) and len({maps.shape[1:] for maps in batches}) == 1:
            attention = np.concatenate(batches)
            writer.append("example_attention", attention, len(attention))


def _to_bytes(shares: Tensor) -> np.ndarray:
    return (shares * 255).round().byte().cpu().numpy()


def _winners(masks: Tensor, size: tuple[int, ...], scored: Sequence[Segmentation | None] = ()) -> np.ndarray:
    """Return (images, height, width): each pixel's slot, in the smallest type that holds them all."""
    blank = np.broadcast_to(0, (len(masks), *size))  # only its size counts
    fitting = (other for other in scored if other and other.soft_masks is masks and other.true_masks.shape[1:] == size)
    return next(fitting, Segmentation(masks, blank)).winners.astype(np.min_scalar_type(masks.shape[1] - 1))
