"""The demo draws these objects if it is given no images. A class is an outline with a pattern and a hue."""

import colorsys
from itertools import product
from pathlib import Path

import numpy as np
from PIL import Image

from slotlens.files import atomic_folder
from slotlens.progress import progress_bar
from slotlens.seeds import random_stream

SIZE, IMAGES = 98, 100
OUTLINES = {
    "disc": lambda x, y: np.hypot(x, y) < 1,
    "ring": lambda x, y: np.abs(np.hypot(x, y) - 0.75) < 0.25,
    "square": lambda x, y: np.maximum(np.abs(x), np.abs(y)) < 0.8,
    "triangle": lambda x, y: (y > -0.6) & (y < 1.2 - 3**0.5 * np.abs(x)),
    "cross": lambda x, y: (np.minimum(np.abs(x), np.abs(y)) < 0.33) & (np.maximum(np.abs(x), np.abs(y)) < 1),
    "flower": lambda x, y: np.hypot(x, y) < 0.8 + 0.3 * np.cos(5 * np.arctan2(y, x)),
}
PATTERNS = {
    "plain": lambda x, y: np.zeros_like(x, dtype=bool),
    "striped": lambda x, y: np.sin(12 * x) > 0.3,
    "dotted": lambda x, y: np.cos(12 * x) + np.cos(12 * y) > 1,
}
"""Each function says which points lie inside the outline, or on the pattern."""
CLASSES = list(product(PATTERNS, OUTLINES))


def write_objects(out: Path) -> None:
    """Write a folder of images for each class, unless `out` exists."""
    if out.exists():
        return
    with atomic_folder(out, lambda: not out.exists()) as folder, progress_bar("Drawing", len(CLASSES)) as bar:
        for pattern, outline in CLASSES:
            (own := folder / f"{pattern}_{outline}").mkdir()
            for number in range(IMAGES):
                Image.fromarray(draw(pattern, outline, number)).save(own / f"{number}.png")
            bar.advance()


def draw(pattern: str, outline: str, number: int) -> np.ndarray:
    """Return (size, size, 3) uint8: the object in a random shade, size, place and rotation."""
    stream, axis = random_stream("objects", pattern, outline, number), np.linspace(-1, 1, SIZE)
    points = axis + 1j * axis[:, None] - complex(*stream.uniform(-0.12, 0.12, 2))
    points *= np.exp(2j * np.pi * stream.random()) / stream.uniform(0.6, 0.8)
    hue = (7 * CLASSES.index((pattern, outline)) / len(CLASSES) + stream.uniform(-0.02, 0.02)) % 1
    colour = np.array(colorsys.hsv_to_rgb(hue, stream.uniform(0.6, 1), stream.uniform(0.8, 1)))
    is_inside, is_dark = (each(points.real, points.imag)[..., None] for each in (OUTLINES[outline], PATTERNS[pattern]))
    # The ground shares the hue and pattern. On a common ground, one slot took all objects and another all grounds.
    pixels = colour * np.where(is_inside, 1, 0.6) * np.where(is_dark, 0.5, 1)
    return (255 * pixels).round().astype(np.uint8)
