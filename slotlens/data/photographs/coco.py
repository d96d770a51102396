"""COCO's instance annotations (Lin et al., 2014), decoded by pycocotools."""

import io
import warnings
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from slotlens.data.libraries import optional_library
from slotlens.data.photographs.album import Album, Photo, Truth
from slotlens.data.pictures import pictures_among
from slotlens.data.scenes import IGNORED
from slotlens.errors import SlotlensError

TITLE, FOLDER, SETS = "COCO", "coco", ("train2017", "val2017")
LAYOUT = """
  coco/
    annotations/instances_train2017.json
    annotations/instances_val2017.json
    train2017/*.jpg
    val2017/*.jpg"""


def sets_in(path: Path) -> list[str]:
    return sorted(file.stem.removeprefix("instances_") for file in path.glob("annotations/instances_*.json"))


def files_of(path: Path, name: str) -> list[Path]:
    if not (images := pictures_among((path / name).glob("*"))):
        raise SlotlensError(f"{path} has no images in {name}/. Lay it out so:{LAYOUT}")
    return [*images, _annotations(path, name)]


def read(path: Path, name: str) -> Album:
    library, file = optional_library("pycocotools.coco", "Reading COCO"), _annotations(path, name)
    try:
        with redirect_stdout(io.StringIO()):
            coco = library.COCO(str(file))
        names = {number: each["name"] for number, each in coco.cats.items()}
        photos = [
            Photo(
                path / name / Path(image["file_name"]).name,
                frozenset(names[each["category_id"]] for each in coco.imgToAnns[number]),
                partial(_truth, coco, number, file),
            )
            for number, image in sorted(coco.imgs.items())
        ]
    except (AssertionError, KeyError, TypeError, ValueError) as error:
        raise _damaged(file) from error
    groups = {each["name"]: each.get("supercategory") for each in coco.cats.values()}
    return Album(photos, sorted(groups, key=str.casefold), groups if all(groups.values()) else {})


def _truth(coco: Any, number: int, file: Path) -> Truth:
    """Crowds are ignored, and so are pixels that two annotations claim."""
    categories: list[str] = []
    try:
        mask = np.zeros((coco.imgs[number]["height"], coco.imgs[number]["width"]), dtype=np.int16)
        for annotation in coco.imgToAnns[number]:
            with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # its use of NumPy 2
                inside = coco.annToMask(annotation).astype(bool)
            if annotation.get("iscrowd"):
                mask[inside] = IGNORED
            else:
                categories.append(coco.cats[annotation["category_id"]]["name"])
                mask[inside] = np.where(mask[inside] == 0, len(categories), IGNORED)
    except Exception as error:  # pycocotools raises plain ones
        raise _damaged(file, f" for image {number}") from error
    return Truth(mask, categories)


def _annotations(path: Path, name: str) -> Path:
    return path / "annotations" / f"instances_{name}.json"


def _damaged(file: Path, where: str = "") -> SlotlensError:
    return SlotlensError(f"{file} is damaged, or holds no COCO instance masks{where}. Download it again.")
