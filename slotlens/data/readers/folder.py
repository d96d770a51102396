"""A folder with `images/`, and optionally `masks/` and an `objects.csv` of factors by image and object."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from slotlens.data.conventions import Conventions
from slotlens.data.labels import parse_column
from slotlens.data.photographs.formats import FORMATS, format_of
from slotlens.data.pictures import pictures_among
from slotlens.data.readers import clevrtex
from slotlens.data.readers.picture_files import picture_levels, picture_record
from slotlens.data.readers.record import Objects, Record
from slotlens.data.tables import read_table
from slotlens.errors import SlotlensError

TABLES = ("objects.csv", "objects.tsv", "objects.parquet")


def read(path: Path, conventions: Conventions) -> Iterator[Record]:
    images, masks = _images(path), _by_stem(path / "masks")
    objects = next((_objects(path / name, images, conventions) for name in TABLES if (path / name).is_file()), {})
    if masks and (lacking := [file.name for stem, file in images.items() if stem not in masks]):
        raise SlotlensError(
            f"{len(lacking)} images in {path} have no mask, such as {lacking[0]}. Give each a file of the same name in "
            "masks/, or remove that folder."
        )
    levels = picture_levels(images.values(), conventions)
    for stem, file in images.items():
        yield picture_record(file, masks.get(stem), objects.get(stem, {}), levels, conventions.exif)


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


def _objects(path: Path, images: dict[str, Path], conventions: Conventions) -> dict[str, Objects]:
    """Rows for the background or for void, and rows that hold only an image's name, describe no object."""
    table = read_table(path)
    if not {"image", "object"} <= set(table.columns):
        raise SlotlensError(
            f"{path} has the columns {', '.join(table.columns)}. It needs `image`, the file's name, and `object`, the "
            "object's value in the mask."
        )
    stems = {_plain(name): stem for stem, file in images.items() for name in (stem, file.name)}
    exact = {name: stem for stem, file in images.items() for name in (stem, file.name)}
    numbers = parse_column(table["object"], f"Column 'object' of {path}")
    kept = [place for place, each in enumerate(numbers) if not isinstance(each, int) or conventions.is_object(each)]
    table, numbers = table.iloc[kept], [numbers[place] for place in kept]
    factors = table.columns.drop(["image", "object"])
    columns = {name: parse_column(table[name], f"Column {name!r} of {path}") for name in factors}
    objects: dict[str, Objects] = defaultdict(dict)
    for row, (line, name, number) in enumerate(zip(table.index, table["image"], numbers, strict=True)):
        known = {factor: value for factor, values in columns.items() if (value := values[row]) is not None}
        if number is None and not known:
            continue
        stem = exact.get(name) or stems.get(_plain(name))
        if stem is None:
            raise SlotlensError(f"Line {line} of {path} names the image {name!r}, which the folder lacks. Correct it.")
        if not isinstance(number, int) or number in objects[stem]:
            raise SlotlensError(
                f"Line {line} of {path} has the object {number!r}. Give each object of an image one row, with its "
                "value in the mask, a whole number."
            )
        objects[stem][number] = known
    return objects


def _plain(name: str) -> str:
    """Without what a spreadsheet changes: letter case, and the zeros before a number."""
    name = re.split(r"[/\\]", name)[-1].casefold()
    return str(int(name)) if name.isdecimal() else name
