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


def unreadable(path: Path) -> SlotlensError:
    return SlotlensError(f"{path} is missing or damaged, or is no image. Replace or remove it.")
