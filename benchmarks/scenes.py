"""Inputs for timing `extract` on large images: random polygons on a texture.

The pictures repeat under new names, which spares no work in reading them.
"""

import io
import json
from itertools import cycle
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

N_DISTINCT_SCENES = 50
MEAN_OBJECTS, MAX_OBJECTS, N_CATEGORIES, N_CORNERS = 7, 40, 80, 24
COCO_SIZE, SQUARE_SIZE = (640, 480), (512, 512)
"""Width and height."""


class Scene(NamedTuple):
    jpeg: bytes
    mask_png: bytes
    polygons: list[list[float]]
    """Each object's outline, as x, y, x, y and so on."""


def random_scene(seed: int, size: tuple[int, int]) -> Scene:
    """Draw a scene. Its noise makes the JPEG file about as large as a photograph's, and so as slow to decode."""
    rng = np.random.default_rng(seed)
    image = Image.fromarray(rng.integers(200, size=(6, 8, 3), dtype=np.uint8)).resize(size)
    mask = Image.new("L", size)
    angles = np.linspace(0, 2 * np.pi, N_CORNERS, endpoint=False)
    polygons = []
    for number in range(1, min(rng.geometric(1 / MEAN_OBJECTS), MAX_OBJECTS) + 1):
        radii = rng.uniform(10, 120) * rng.uniform(0.7, 1, N_CORNERS)
        corners = rng.uniform(0, size) + np.transpose([radii * np.cos(angles), radii * np.sin(angles)])
        polygons.append(corners.clip(0, size).round(2).ravel().tolist())
        ImageDraw.Draw(image).polygon(polygons[-1], fill=tuple(rng.integers(200, size=3).tolist()))
        ImageDraw.Draw(mask).polygon(polygons[-1], fill=number)
    pixels = np.asarray(image) + rng.integers(40, size=(*size[::-1], 1), dtype=np.uint8)
    jpeg, mask_png = io.BytesIO(), io.BytesIO()
    Image.fromarray(pixels).save(jpeg, "jpeg", quality=92, subsampling=0)
    mask.save(mask_png, "png")
    return Scene(jpeg.getvalue(), mask_png.getvalue(), polygons)


def random_scenes(n_images: int, size: tuple[int, int]) -> list[Scene]:
    distinct = [random_scene(seed, size) for seed in range(min(n_images, N_DISTINCT_SCENES))]
    return [scene for _, scene in zip(range(n_images), cycle(distinct))]


def write_coco(folder: Path, n_images: int) -> None:
    for name in ("val2017", "annotations"):
        (folder / name).mkdir(parents=True)
    images: list[dict] = []
    annotations: list[dict] = []
    for image_id, scene in enumerate(random_scenes(n_images, COCO_SIZE)):
        file_name = f"{image_id:012}.jpg"
        (folder / "val2017" / file_name).write_bytes(scene.jpeg)
        images.append({"id": image_id, "file_name": file_name, "width": COCO_SIZE[0], "height": COCO_SIZE[1]})
        for polygon in scene.polygons:
            number = len(annotations)
            annotations.append(
                {"id": number, "image_id": image_id, "category_id": number % N_CATEGORIES, "segmentation": [polygon]}
            )
    categories = [{"id": number, "name": f"category {number}"} for number in range(N_CATEGORIES)]
    content = json.dumps({"images": images, "annotations": annotations, "categories": categories})
    (folder / "annotations" / "instances_val2017.json").write_text(content, encoding="utf-8")


def write_squares(folder: Path, n_images: int) -> None:
    for name in ("images", "masks"):
        (folder / name).mkdir(parents=True)
    for index, scene in enumerate(random_scenes(n_images, SQUARE_SIZE)):
        (folder / "images" / f"{index}.jpg").write_bytes(scene.jpeg)
        (folder / "masks" / f"{index}.png").write_bytes(scene.mask_png)


def write_scenes(folder: Path, kind: str, n_images: int) -> None:
    """Write `coco/`, with COCO's layout, image size and number of objects, or `squares/`, with masks of 512 px."""
    {"coco": write_coco, "squares": write_squares}[kind](folder / kind, n_images)
