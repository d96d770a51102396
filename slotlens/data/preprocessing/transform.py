"""Apply a user's own preprocessing function, and move masks and positions to match.

A function of an image does not say where it moves pixels, so it is probed with each region of the mask, white on black.
With T for the function, a region R covers (T(R) - T(black)) / (T(white) - T(black)) of a pixel, and the pixel goes to
the region that covers most of it. Where T(white) = T(black), the pixel is padding.
"""

import inspect
import re
from typing import Any

import numpy as np
from PIL import Image

from slotlens._utils.front_end import option
from slotlens._utils.hashes import digest
from slotlens._utils.user_code import IN_MEMORY_MODULE, catch_user_errors, hash_user_code, load_function
from slotlens.data.preprocessing.array_layouts import ids_by_first_pixel, to_channels_last
from slotlens.data.scenes import IGNORED
from slotlens.errors import SlotlensError

MAX_OVERSHOOT = 0.25
"""Bicubic resampling of floats exceeds 0 and 1 by less than this."""
PIXEL_TOLERANCE = 1 / 8
"""Two pixels count as equal if they differ by at most this share of the image's range, as resampling makes them."""
FULL_COVERAGE = 0.98
"""A region that covers this share of a pixel is all that shows there."""
MASK_HINT = "Write it as function(image, mask), and return both, with -1 in the mask for padding."


class Transform:
    """A user's function that takes an RGB PIL image, and returns a PIL image, an array or a tensor.

    If its second parameter is called `mask`, it also takes the object ids, (height, width), and returns both.
    `reference` names the function, as FILE.py:NAME or as an object that was passed in Python.
    """

    def __init__(self, reference: str) -> None:
        self._is_object = reference.startswith(IN_MEMORY_MODULE)
        # Hashing comes before loading, since it reloads an edited file.
        self._files_hash = "" if self._is_object else hash_user_code([reference])
        self._function = load_function(reference)
        self._function_name = reference.rpartition(":")[2]
        self._title = "The transform" if self._is_object else f"The transform {reference}"
        self._takes_mask = list(inspect.signature(self._function).parameters)[1:2] == ["mask"]
        self._is_range_checked = False

    def description(self, first_image: np.ndarray) -> dict[str, int | str]:
        """Return a hash of the function, for manifests.

        A manifest is the description that is saved with extracted slots. A callable that was passed in Python may have
        state that its source does not show, so its hash also covers `first_image`, its first output.
        """
        if not self._is_object:
            return {"transform": digest([self._function_name, self._files_hash])}
        try:
            source = inspect.getsource(self._function)
        except (OSError, TypeError):
            source = re.sub(r" at 0x\w+", "", repr(self._function))
        return {"transform": digest([source, first_image.shape, first_image.tobytes().hex()])}

    def image(self, pixels: np.ndarray) -> np.ndarray:
        """Return the transformed image, and refuse a random function. Both images are (height, width, 3) uint8."""
        result = self._apply(pixels)
        if not np.array_equal(result, self._apply(pixels)):
            raise SlotlensError(
                f"{self._title} gives different results for the same image. Give the one for evaluation, without "
                "random crops, flips or colours."
            )
        return result

    def mask(self, pixels: np.ndarray, ids: np.ndarray) -> np.ndarray:
        """Return the mask of the transformed image. `ids` is that of `pixels`, (height, width), in a signed dtype."""
        return self._mask_from_function(pixels, ids) if self._takes_mask else self._mask_by_probing(pixels, ids)

    def points(self, pixels: np.ndarray, points: np.ndarray) -> np.ndarray:
        """Return where points (n, 2) go, or NaN if they leave the image. Each is followed as a small square's mask."""
        shrinkage = max(np.divide(pixels.shape[:2], self._apply(pixels).shape[:2]))
        half_side = 2 * max(1, shrinkage)
        rows, columns = (np.arange(side) + 0.5 for side in pixels.shape[:2])
        moved = np.full(points.shape, np.nan)
        for index, (row, column) in enumerate(points):
            square = np.outer(abs(rows - row) <= half_side, abs(columns - column) <= half_side)
            moved_square = np.argwhere(self.mask(pixels, square.astype(np.int16)) == 1)
            if len(moved_square):
                moved[index] = moved_square.mean(axis=0) + 0.5
        return moved

    def _mask_by_probing(self, pixels: np.ndarray, ids: np.ndarray) -> np.ndarray:
        image = self.image(pixels)
        black = self._probe(np.full_like(pixels, 0), image.shape)
        white = self._probe(np.full_like(pixels, 255), image.shape)
        contrast = white - black
        squared_contrast = np.square(contrast).sum(axis=2)
        is_content = squared_contrast > squared_contrast.max() / 4  # padding ends at half of the full contrast
        if not is_content.any():
            raise self._content_dependent_error()

        tolerance = 1 + PIXEL_TOLERANCE * np.abs(image - black).max()  # 1 for rounding
        moved = np.full(image.shape[:2], IGNORED, ids.dtype)
        best_coverage = np.zeros(image.shape[:2])
        for value in ids_by_first_pixel(ids):
            region = np.broadcast_to((ids == value)[..., None], pixels.shape)
            response = self._probe(region * np.uint8(255), image.shape) - black
            coverage = (response * contrast).sum(axis=2) / squared_contrast.clip(1)

            # The region's real pixels must go where its white copy went, or the geometry depends on the content.
            is_inside = is_content & (coverage > FULL_COVERAGE)
            is_outside = is_content & (coverage < 1 - FULL_COVERAGE)
            actual = self._probe(pixels * region, image.shape)
            expected = np.where(is_inside[..., None], image, black)
            is_wrong = (np.abs(actual - expected).max(axis=2) > tolerance) & (is_inside | is_outside)
            if is_wrong.sum() > max(4, 0.05 * min(is_inside.sum(), (~is_inside).sum())):
                raise self._content_dependent_error()

            moved[is_content & (coverage > best_coverage)] = value
            best_coverage = np.maximum(best_coverage, coverage)
        return moved

    def _mask_from_function(self, pixels: np.ndarray, ids: np.ndarray) -> np.ndarray:
        image, mask = self._call(pixels, ids)
        size = self._to_rgb_bytes(image).shape[:2]
        moved = np.asarray(mask).squeeze()
        if moved.shape != size:
            raise SlotlensError(
                f"{self._title} returned a mask of shape {moved.shape} for an image of {size}. Move both alike."
            )
        if moved.dtype.kind not in "iu" or not np.isin(moved, [*np.unique(ids), 0, IGNORED]).all():
            raise SlotlensError(
                f"{self._title} returned a mask with values that are not its ids. Resize it by nearest neighbour, and "
                "keep it as integers."
            )
        return moved.astype(ids.dtype)

    def _probe(self, pixels: np.ndarray, expected_shape: tuple[int, ...]) -> np.ndarray:
        """Transform a made-up image, to floats. The real image has worked, so a failure depends on the content."""
        try:
            result = self._apply(pixels)
        except SlotlensError as error:
            raise self._content_dependent_error() from error
        if result.shape != expected_shape:
            raise self._content_dependent_error()
        return result.astype(np.float32)

    def _apply(self, pixels: np.ndarray) -> np.ndarray:
        """Transform an image without its mask, to (height, width, 3) uint8."""
        empty_mask = np.zeros(pixels.shape[:2], np.int32)
        result, _ = self._call(pixels, empty_mask)
        if result.dtype != np.uint8 and not self._is_range_checked:
            # A normalised image can lie between 0 and 1 by chance, but black and white then do not.
            self._is_range_checked = True
            black_and_white = np.zeros_like(pixels)
            black_and_white[:, pixels.shape[1] // 2 :] = 255
            self._to_rgb_bytes(self._call(black_and_white, empty_mask)[0])
        return self._to_rgb_bytes(result)

    def _call(self, pixels: np.ndarray, ids: np.ndarray) -> tuple[np.ndarray, Any]:
        """Call the user's function. Return its image as an array, and its mask if it takes one."""
        image = Image.fromarray(np.ascontiguousarray(pixels))
        hint = f"It is called with one RGB PIL image, before {option('crop')} and {option('size')}."
        with catch_user_errors(self._title, hint):
            result = self._function(image, ids.astype(np.int32)) if self._takes_mask else self._function(image)
        mask = None
        if self._takes_mask:
            if not isinstance(result, tuple | list) or len(result) != 2:
                raise SlotlensError(f"{self._title} takes a mask, and returns none. {MASK_HINT}")
            result, mask = result
        if isinstance(result, Image.Image):
            result = result if result.mode.startswith(("I", "F")) else result.convert("RGB")
        elif not hasattr(result, "shape"):
            raise SlotlensError(
                f"{self._title} returned a {type(result).__name__}. Return one PIL image, array or tensor."
            )
        return np.asarray(result), mask

    def _to_rgb_bytes(self, array: np.ndarray) -> np.ndarray:
        """Convert the function's result to (height, width, 3) uint8, or refuse its shape or range."""
        array = to_channels_last(array, "the result of the transform")
        if array.dtype != np.uint8:
            if not -MAX_OVERSHOOT <= array.min() <= array.max() <= 1 + MAX_OVERSHOOT:
                raise SlotlensError(
                    f"{self._title} returned values from {array.min():.3g} to {array.max():.3g}. Return bytes, or "
                    f"floats from 0 to 1. Leave its normalisation to {option('input_range')}, or do that in an "
                    f"{option('adapter')}."
                )
            array = (array.clip(0, 1) * 255).round().astype(np.uint8)
        return np.ascontiguousarray(np.broadcast_to(array, (*array.shape[:2], 3)))

    def _content_dependent_error(self) -> SlotlensError:
        return SlotlensError(f"{self._title} depends on what an image shows, so masks cannot follow it. {MASK_HINT}")
