"""List and read image and mask files, with their EXIF orientation.

A camera may store pixels sideways, with an EXIF tag that tells viewers how to rotate them. Images are read upright, as
a viewer shows them, unless `exif` is "ignore".
"""

import re
import struct
import threading
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageFile

from slotlens._utils import limits
from slotlens._utils.front_end import option
from slotlens.data.conventions import Exif, convention_option
from slotlens.data.preprocessing.pixel_values import infer_white, to_bytes
from slotlens.errors import SlotlensError

SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".webp", ".tif", ".tiff")
UPRIGHT = 1
"""The EXIF orientation of pixels that need no rotation."""
ROTATIONS = {2: (0, True), 3: (2, False), 4: (2, True), 5: (3, True), 6: (3, False), 7: (1, True), 8: (1, False)}
"""For each other orientation: the anticlockwise quarter turns that a viewer makes, and whether it then mirrors."""
_WARNING_FILTER_LOCK = threading.Lock()  # `warnings.catch_warnings` is not thread-safe


class OrientedImage(NamedTuple):
    """A file's pixels, and the EXIF orientation that has been applied to them."""

    pixels: np.ndarray
    """(height, width, 3) uint8. A mask, or a grey image of over 8 bits, is (height, width) in the file's dtype."""
    orientation: int

    def align_mask(self, mask: np.ndarray) -> tuple[np.ndarray, bool]:
        """Orient a mask that has no EXIF tag like these pixels. Also return whether its orientation is a guess.

        The mask may have been drawn on the upright image or on the stored one. Only its shape can tell which, and only
        if the rotation swaps unequal sides. Otherwise it is taken to be upright.
        """
        if self.orientation == UPRIGHT:
            return mask, False
        rotated = _rotate(mask, self.orientation)
        size = self.pixels.shape[:2]
        if mask.shape != size and rotated.shape == size:
            return rotated, False
        return mask, rotated.shape == size


def is_image_file(file: Path) -> bool:
    return file.suffix.lower() in SUFFIXES and not file.name.startswith(".")


def sorted_images(files: Iterable[Path]) -> list[Path]:
    """Return the image files among `files`, sorted by path."""
    return sorted(filter(is_image_file, files))


def natural_key(name: str) -> str:
    """Return a key that sorts a name's digits as numbers."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name)


def images_by_stem(folder: Path) -> dict[str, Path]:
    """Return a folder's image files by their stems, in natural order: 2.png before 10.png."""
    images: dict[str, Path] = {}
    for file in sorted(filter(is_image_file, folder.glob("*")), key=lambda file: (natural_key(file.stem), file)):
        if file.stem in images:
            raise SlotlensError(f"{images[file.stem]} and {file.name} have the same name. Keep one.")
        images[file.stem] = file
    return images


def subfolders(folder: Path) -> list[Path]:
    """Return a folder's subfolders, sorted, without hidden ones such as `.git` and `__MACOSX`."""
    return sorted(path for path in folder.glob("*") if path.is_dir() and not path.name.startswith((".", "__")))


def read_image(path: Path, exif: Exif | None = None) -> OrientedImage:
    """Read an image file. Grey of 8 bits becomes RGB, and alpha is dropped."""
    with _open(path) as image:
        orientation, is_rotated = _decode(image)
        if image.mode == "RGB" or image.mode.startswith(("I", "F")):  # `convert` would clip what has over 8 bits
            pixels = np.asarray(image)
        elif image.mode == "P":
            pixels = np.asarray(image.convert("RGBA").convert("RGB"))
        else:
            pixels = np.asarray(image.convert("RGB"))
    return _orient(pixels, orientation, is_rotated, exif)


def to_rgb(pixels: np.ndarray, path: Path) -> np.ndarray:
    """Convert `read_image`'s pixels to (height, width, 3) uint8, with a white level that depends on no other image."""
    if pixels.dtype == np.uint8:
        return pixels
    white = 65535 if pixels.dtype.kind == "u" else infer_white([pixels])
    try:
        return to_bytes(pixels, white, str(path))[..., None].repeat(3, axis=2)
    except SlotlensError as error:  # its hints name options that the callers' data sets do not have
        raise SlotlensError(
            f"{path} has values from {pixels.min():g} to {pixels.max():g}. Save it with 8 bits, or as floats from 0 "
            "to 1."
        ) from error


def open_rgb(path: Path) -> Image.Image:
    """Read an image file as an upright PIL image, with 8 bits per channel."""
    return Image.fromarray(to_rgb(read_image(path).pixels, path))


def read_mask(path: Path, exif: Exif | None = None) -> OrientedImage:
    """Read a mask file as object ids, (height, width). A palette gives its indices, and never its colours."""
    with _open(path) as image:
        is_lossy = image.format in ("JPEG", "MPO")
        loses_bits = len(image.getbands()) > 1 and any(";16" in str(tile[3]) for tile in image.tile)
        orientation, is_rotated = _decode(image)
        ids = np.atleast_3d(np.asarray(image))
    channels = ids[..., : 3 if ids.shape[2] > 2 else 1]  # without alpha
    if is_lossy or (channels != ids[..., :1]).any():
        raise SlotlensError(f"The mask {path} is a JPEG or in colours. Save object ids as a grey or palette PNG.")
    if loses_bits:
        raise SlotlensError(
            f"The mask {path} has several channels of 16 bits, of which only the upper 8 can be read. Save object ids "
            "in one channel."
        )
    return _orient(ids[..., 0], orientation, is_rotated, exif)


def check_image_size(height: int, width: int, source: str) -> None:
    """Refuse an image that is too large. A mask has the limit of its image, which has three values per pixel."""
    limits.IMAGE_VALUES.check(3 * height * width, f"{source} is {height}x{width}", "Save smaller images.")


def orientation_ambiguity(file: Path) -> str:
    """Return the refusal of a mask whose orientation `OrientedImage.align_mask` cannot tell."""
    return (
        f"{file} has an EXIF orientation, and its mask would fit either way. Give "
        f"{convention_option('exif', 'ignore')} if the masks show the stored pixels, or {option('exif', 'apply')} if "
        "they show the upright images."
    )


def unreadable_image_error(path: Path) -> SlotlensError:
    if path.suffix.lower() in (".tif", ".tiff") and path.is_file():
        return SlotlensError(
            f"{path} is damaged, or is a kind of TIFF that Pillow cannot read, such as colour in floats. Save it as a "
            "PNG, or remove it."
        )
    return SlotlensError(f"{path} is missing or damaged, or is no image. Replace or remove it.")


@contextmanager
def ignoring_warnings(category: type[Warning]) -> Iterator[None]:
    """Ignore a kind of warning in the block, while other threads may be reading images."""
    with _WARNING_FILTER_LOCK, warnings.catch_warnings(action="ignore", category=category):
        yield


@contextmanager
def _open(path: Path) -> Iterator[ImageFile.ImageFile]:
    """Open an image and check its size, before any pixel is decoded. Pillow's errors in the block become ours."""
    try:
        # Pillow's warning about large images is needless, since they are refused below.
        with ignoring_warnings(Image.DecompressionBombWarning):
            image = Image.open(path)
        with image:
            check_image_size(image.height, image.width, str(path))
            yield image
    except SlotlensError:
        raise
    except Image.DecompressionBombError as error:
        maximum, unit = limits.IMAGE_VALUES
        raise SlotlensError(f"{path} is over the limit of {maximum:,} {unit}. Save smaller images.") from error
    except (OSError, SyntaxError, ValueError) as error:
        raise unreadable_image_error(path) from error


def _decode(image: Image.Image) -> tuple[int, bool]:
    """Decode the pixels. Return their EXIF orientation, and whether Pillow has applied it, as it does for a TIFF."""
    is_tiff = image.format == "TIFF"
    if not is_tiff:  # a TIFF loses its tag on loading, while other formats may keep theirs after the pixels
        image.load()
    try:
        orientation = image.getexif().get(ExifTags.Base.Orientation)
    except (SyntaxError, ValueError, struct.error):  # viewers show an image with damaged EXIF data as it is stored
        orientation = UPRIGHT
    image.load()
    return (orientation if orientation in ROTATIONS else UPRIGHT), is_tiff


def _orient(pixels: np.ndarray, orientation: int, is_rotated: bool, exif: Exif | None) -> OrientedImage:
    """Return the pixels upright, or as stored if `exif` is "ignore". `is_rotated` says that they are upright now."""
    if exif != "ignore":
        return OrientedImage(pixels if is_rotated else _rotate(pixels, orientation), orientation)
    inverse = {6: 8, 8: 6}.get(orientation, orientation)
    return OrientedImage(_rotate(pixels, inverse) if is_rotated else pixels, UPRIGHT)


def _rotate(pixels: np.ndarray, orientation: int) -> np.ndarray:
    if orientation == UPRIGHT:
        return pixels
    quarter_turns, is_mirrored = ROTATIONS[orientation]
    rotated = np.rot90(pixels, quarter_turns)
    return np.ascontiguousarray(rotated[:, ::-1] if is_mirrored else rotated)
