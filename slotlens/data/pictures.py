"""Image files."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
from PIL import Image

from slotlens.errors import SlotlensError

SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".webp", ".tif", ".tiff")


def pictures_among(files: Iterable[Path]) -> list[Path]:
    return sorted(file for file in files if file.suffix.lower() in SUFFIXES and not file.name.startswith("."))


def open_rgb(path: Path) -> Image.Image:
    """Grey becomes RGB, and alpha is dropped."""
    try:
        with Image.open(path) as picture:
            if picture.mode.startswith("I;16"):  # which `convert` would clip
                return Image.fromarray((np.asarray(picture) / 257).round().astype(np.uint8)).convert("RGB")
            return (picture.convert("RGBA") if picture.mode == "P" else picture).convert("RGB")
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise unreadable(path) from error


def open_ids(path: Path) -> np.ndarray:
    """A mask, (height, width)."""
    try:
        with Image.open(path) as picture:
            ids, is_lossy = np.asarray(picture), picture.format == "JPEG"  # a palette's indices, never its colours
    except OSError as error:
        raise unreadable(path) from error
    if is_lossy or (ids.ndim == 3 and (ids[..., :3] != ids[..., :1]).any()):
        raise SlotlensError(f"The mask {path} is a JPEG or in colours. Save object ids as a grey or palette PNG.")
    return ids if ids.ndim == 2 else ids[..., 0]


def unreadable(path: Path) -> SlotlensError:
    return SlotlensError(f"{path} is missing or damaged, or is no image. Replace or remove it.")
