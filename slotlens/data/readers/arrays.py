"""Records from named arrays with a row an image, as `.npz` and HDF5 files hold them."""

import math
from collections.abc import Callable, Iterator, Mapping

import numpy as np

from slotlens import limits
from slotlens.data.readers.record import Record, is_factor, make_record, objects_from_columns
from slotlens.errors import SlotlensError
from slotlens.progress import note

IMAGE_NAMES, MASK_NAMES = ("image", "images"), ("mask", "masks", "segmentation", "segmentations")


def records_from(
    shapes: Mapping[str, tuple[int, ...]], rows_of: Callable[[str], Iterator[np.ndarray]], where: str
) -> Iterator[Record]:
    """Arrays of shape (images, objects) are factors, and so are colours of shape (images, objects, 3)."""
    image, mask = (
        next((name for name in shapes if name.lower() in names), None) for names in (IMAGE_NAMES, MASK_NAMES)
    )
    if image is None or len(shapes[image]) < 3:
        listed = ", ".join(f"{name} {shape}" for name, shape in shapes.items()) or "nothing"
        raise SlotlensError(f"{where} has no array `image` of shape (images, height, width, 3). It holds {listed}.")
    count = shapes[image][0]
    limits.IMAGES.check(count, where, "Check the file.")
    if mask and shapes[mask][:1] != (count,):
        raise SlotlensError(f"{where} has {count} images, but masks of shape {shapes[mask]}. Give one an image.")
    others = {name: shape for name, shape in shapes.items() if name not in (image, mask)}
    factors = [name for name, shape in others.items() if shape[:1] == (count,) and is_factor(name, shape[1:])]
    if unused := [f"{name} {shape}" for name, shape in others.items() if name not in factors]:
        note(
            f"Note: these arrays of {where} are no masks or factors of objects, and are not used: {', '.join(unused)}."
        )
    names = [image, *filter(None, [mask]), *factors]
    for name in names:
        limits.IMAGE_VALUES.check(math.prod(shapes[name][1:]), f"`{name}` in {where}", "Save smaller images.")
    if mask and factors and "visibility" not in factors:
        _check_columns(max(shapes[name][1] for name in factors), zip(rows_of(image), rows_of(mask), strict=True), where)
    for rows in zip(*map(rows_of, names), strict=True):
        row = dict(zip(names, rows, strict=True))
        objects = objects_from_columns({name: row[name] for name in factors})
        record = make_record(row[image], row[mask] if mask else None, objects, where)
        if "visibility" in row and record.mask is not None and record.mask.max() >= len(row["visibility"]):
            raise SlotlensError(
                f"{where} has a `visibility`, as in DeepMind's layout, but no first column for the background. "
                "Add that column to each factor, or rename the array."
            )
        yield record


def _check_columns(columns: int, pairs: Iterator[tuple[np.ndarray, np.ndarray]], where: str) -> None:
    """A column to spare may be the background's, which would shift every label by one object."""
    largest = 0
    for image, mask in pairs:
        largest = max(largest, int(np.max(make_record(image, mask, {}, where).mask)))  # type: ignore[arg-type]
        if largest >= columns:
            return
    raise SlotlensError(
        f"The factors in {where} have {columns} columns, and its masks at most {largest} objects, so the first column "
        "may be the background's. Keep one column an object; or, if it is, add `visibility` as DeepMind's sets have."
    )
