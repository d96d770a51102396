"""A folder with `images/`, and optionally `masks/` and an `objects.csv` of factors by image and object."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from slotlens.data.labels import Value, parse_column
from slotlens.data.photographs.formats import FORMATS, format_of
from slotlens.data.pictures import open_ids, open_rgb, pictures_among
from slotlens.data.readers import clevrtex
from slotlens.data.readers.record import Record, make_record
from slotlens.data.tables import read_table
from slotlens.errors import SlotlensError

TABLES = ("objects.csv", "objects.tsv", "objects.parquet")


def read(path: Path) -> Iterator[Record]:
    images, masks = _images(path), _by_stem(path / "masks")
    objects = next((_objects(path / name, images) for name in TABLES if (path / name).is_file()), {})
    if masks and (lacking := [file.name for stem, file in images.items() if stem not in masks]):
        raise SlotlensError(
            f"{len(lacking)} images in {path} have no mask, such as {lacking[0]}. Give each a file of the same name in "
            "masks/, or remove that folder."
        )
    for stem, file in images.items():
        mask = open_ids(masks[stem]) if masks else None
        yield make_record(np.asarray(open_rgb(file)), mask, objects.get(stem, {}), str(file))


def files_of(path: Path) -> list[Path]:
    tables = [path / name for name in TABLES if (path / name).is_file()]
    return [*_images(path).values(), *_by_stem(path / "masks").values(), *tables]


def _images(path: Path) -> dict[str, Path]:
    if not (found := _by_stem(path / "images") or _by_stem(path)):
        if kind := format_of(path):
            raise SlotlensError(f'{path} is a {FORMATS[kind].TITLE} folder. In the recipe, set data.name = "{kind}".')
        raise SlotlensError(
            f"{path} holds no images. Put PNG or JPEG files in it, or in {path / 'images'}. Or give a folder that is "
            f"laid out as one of these:{clevrtex.LAYOUT}{''.join(each.LAYOUT for each in FORMATS.values())}"
        )
    return found


def _by_stem(folder: Path) -> dict[str, Path]:
    """In natural order: 2.png before 10.png."""
    files = pictures_among(folder.glob("*"))
    found: dict[str, Path] = {}
    for file in sorted(files, key=lambda file: (re.sub(r"\d+", lambda digits: digits[0].zfill(20), file.stem), file)):
        if found.setdefault(file.stem, file) != file:
            raise SlotlensError(f"{found[file.stem]} and {file.name} have the same name. Keep one.")
    return found


def _objects(path: Path, images: dict[str, Path]) -> dict[str, dict[int, dict[str, Value]]]:
    table = read_table(path)
    if not {"image", "object"} <= set(table.columns):
        raise SlotlensError(
            f"{path} has the columns {', '.join(table.columns)}. It needs `image`, the file's name, and `object`, the "
            "object's value in the mask."
        )
    stems = {_plain(name): stem for stem, file in images.items() for name in (stem, file.name)}
    exact = {name: stem for stem, file in images.items() for name in (stem, file.name)}
    columns = {
        name: parse_column(table[name], f"Column {name!r} of {path}") for name in table.columns if name != "image"
    }
    numbers = columns.pop("object")
    objects: dict[str, dict[int, dict[str, Value]]] = defaultdict(dict)
    for row, (line, name, number) in enumerate(zip(table.index, table["image"], numbers, strict=True)):
        stem = exact.get(name) or stems.get(_plain(name))
        if stem is None:
            raise SlotlensError(f"Line {line} of {path} names the image {name!r}, which the folder lacks. Correct it.")
        if not isinstance(number, int) or number in objects[stem]:
            raise SlotlensError(
                f"Line {line} of {path} has the object {number!r}. Give each object of an image one row, with its "
                "value in the mask, a whole number."
            )
        objects[stem][number] = {name: value for name, values in columns.items() if (value := values[row]) is not None}
    return {stem: {number: each for number, each in own.items() if number} for stem, own in objects.items()}


def _plain(name: str) -> str:
    """Without what a spreadsheet changes: letter case, and the zeros before a number."""
    name = re.split(r"[/\\]", name)[-1].casefold()
    return str(int(name)) if name.isdecimal() else name
