"""Make records from the items of a user's loader: dicts that each hold one image or clip, its mask and its factors.

A `Record` is one image with its ground truth. A factor is a property of objects, such as shape.
"""

from collections.abc import Mapping
from itertools import count, islice

import numpy as np

from slotlens._utils.front_end import option
from slotlens._utils.messages import note
from slotlens.data.conventions import Conventions
from slotlens.data.labels.column_names import clip_column_role
from slotlens.data.labels.factors import value_from_array
from slotlens.data.preprocessing.pixel_values import TOLERANCE, ByteConverter
from slotlens.data.readers.arrays import MASK_NAMES
from slotlens.data.readers.factor_columns import is_factor_array, is_padding, objects_from_columns
from slotlens.data.readers.record import Objects, Record, make_record
from slotlens.errors import SlotlensError

Item = Mapping[str, np.ndarray | None]
"""An item's entries, by name. None stands for one that is neither numbers nor text."""
ROLES = {
    "image": ("image", "video"),
    "mask": MASK_NAMES,
    "id": ("id", "__key__"),
    "length": ("length",),
}
"""The names of the entries that are no factors. WebDataset calls an item's id `__key__`."""


class ItemReader:
    """Turn items into records, and hold all of them to the form of the first. `title` names the loader in messages."""

    def __init__(self, title: str, conventions: Conventions) -> None:
        self._title, self.conventions = title, conventions
        self._converter = ByteConverter(conventions.white, tuple)
        self._first_forms: dict[str, tuple[int, str]] = {}
        self._index_by_id: dict[str, int] = {}
        self._unused: set[str] = set()
        self._has_masks = self._needs_order = self._is_order_proven = False

    def read(self, item: Item, index: int, may_be_batch: bool) -> list[Record]:
        """Return an image's record, or those of a clip's frames. `may_be_batch` doubts an `image` with four axes."""
        try:
            return self._read(item, index, may_be_batch)
        except SlotlensError as error:
            raise SlotlensError(f"Item {index} of {self._title} cannot be read. {error}") from None

    def finish(self) -> None:
        """Refuse factors whose first entry could be the background's, and list the entries that were not used."""
        if self._needs_order and not self._is_order_proven:
            raise SlotlensError(
                f"In every item of {self._title} that was read, the factors have more entries than the mask has "
                "objects, so the first may be the background's. Add an entry `object` with each one's value in the "
                "mask: np.arange(n) if the background is first, and np.arange(1, n + 1) if it is not."
            )
        if self._unused:
            listing = ", ".join(sorted(self._unused))
            hint = "" if self._has_masks else " Masks must be named `mask`."
            note(f"these entries of {self._title} are no factors of objects, and are not used: {listing}.{hint}")

    def _read(self, item: Item, index: int, may_be_batch: bool) -> list[Record]:
        names = {role: _find_entry(item, role) for role in ROLES}
        arrays = {role: _require_array(item, name) for role, name in names.items() if name}
        if "image" not in arrays:
            raise SlotlensError(f"It has no `image`, and no `video`. It has: {', '.join(item) or 'nothing'}.")
        is_clip = _is_clip(arrays["image"], names["image"], may_be_batch)
        form = ("a clip" if is_clip else "an image") + (" with a mask" if "mask" in arrays else " without a mask")
        self._require_like_first("form", form, index)
        if not is_clip and self.conventions.clips != ("none",):
            _refuse_frame_of_clip(item)
        images, masks = _to_frames(arrays, is_clip)
        self._has_masks = masks is not None
        item_id = self._read_id(arrays.get("id"), index)

        others = {name: array for name, array in item.items() if name not in names.values()}
        factors = _choose_factors(others, len(images), is_clip) if self._has_masks else {}
        self._unused.update(name for name in others if name not in factors and not name.startswith("_"))
        if not is_clip and names["length"]:
            self._unused.add(names["length"])

        records = []
        for frame, image in enumerate(images[: _read_length(arrays.get("length") if is_clip else None, len(images))]):
            record = make_record(self._to_bytes(image), None if masks is None else masks[frame], {}, "it")
            objects = self._read_objects({name: array[frame] for name, array in factors.items()}, record, index)
            record = record._replace(objects=objects, source=item_id)
            if is_clip:
                record = record._replace(video=item_id or index, frame=frame, source=f"{item_id or index}/{frame}")
            records.append(record)
        return records

    def _require_like_first(self, aspect: str, form: str, index: int) -> None:
        first_index, first_form = self._first_forms.setdefault(aspect, (index, form))
        if form != first_form:
            raise SlotlensError(f"It holds {form}, and item {first_index} {first_form}. Make all items alike.")

    def _read_id(self, array: np.ndarray | None, index: int) -> str:
        self._require_like_first("id", "no id" if array is None else "an id", index)
        if array is None:
            return ""
        value = value_from_array(array) if array.size == 1 else None
        if value is None:
            raise SlotlensError(
                "Its `id` must be one name or number, for the whole image or clip. Objects' ids are called `object`."
            )
        first_index = self._index_by_id.setdefault(str(value), index)
        if first_index != index:
            raise SlotlensError(f"It has the id {value!r}, as item {first_index} does. Give each image or clip once.")
        return str(value)

    def _to_bytes(self, image: np.ndarray) -> np.ndarray:
        if image.dtype.kind in "fi" and image.size and image.min() < -TOLERANCE:
            raise SlotlensError(
                f"Its image has values from {image.min():.3g} to {image.max():.3g}, as if it were normalised. Give "
                f"bytes, or floats from 0 to 1, and leave normalising to {option('input_range')}."
            )
        return self._converter.convert(image, "it")

    def _read_objects(self, factors: dict[str, np.ndarray], record: Record, index: int) -> Objects:
        """Return the factors of the objects that one frame shows. The entries of any others are padding."""
        shown = list(filter(self.conventions.is_object, record.mask_values))
        keys = factors.pop("object", None)
        if not shown:
            return {}
        self._require_like_first("factors", f"the factors {', '.join(sorted(factors)) or 'none'}", index)
        if not factors:
            return {}
        n_entries = max(map(len, factors.values()))
        if keys is None:
            ids = list(islice(filter(self.conventions.is_object, count()), n_entries))
            filled = [ids[row] for row in range(n_entries) if not all(is_padding(f[row]) for f in factors.values())]
            self._needs_order = True
            # With an entry for the background, the last that is filled would lie beyond every mask's last object.
            self._is_order_proven |= filled[-1:] == shown[-1:]
        else:
            ids = keys.ravel().tolist()
            if repeated := [object_id for object_id in shown if ids.count(object_id) > 1]:
                raise SlotlensError(f"Its `object` lists {repeated[0]} twice. List each object once, and pad with -1.")
        objects = objects_from_columns(factors, [object_id if object_id in shown else None for object_id in ids])
        for object_id in shown:
            if missing := sorted({name.lower() for name in factors} - {*objects.get(object_id, ())}):
                raise SlotlensError(
                    f"The object {object_id} of its mask has no {missing[0]}. The factors must follow the mask's ids "
                    "1, 2 and so on, or an entry `object` must list their ids."
                )
        return {object_id: objects[object_id] for object_id in shown}


def _find_entry(item: Item, role: str) -> str:
    names = [name for name in item if name.lower() in ROLES[role]]
    if len(names) > 1 and role != "id":
        raise SlotlensError(f"It has both `{names[0]}` and `{names[1]}`. Keep the one that holds its {role}.")
    return min(names, key=lambda name: ROLES[role].index(name.lower()), default="")


def _require_array(item: Item, name: str) -> np.ndarray:
    if (array := item[name]) is None:
        raise SlotlensError(
            f"Its `{name}` is no array, tensor, PIL image, number or text, or its parts differ in size."
        )
    return array


def _is_clip(pixels: np.ndarray, name: str, may_be_batch: bool) -> bool:
    """Return whether the pixels are a clip's. Refuse a shape that does not tell which axis holds the channels."""
    if pixels.dtype.kind in "US":
        raise SlotlensError(f"Its `{name}` is text or a file's bytes. Decode it, to an array, a tensor or a PIL image.")
    is_clip, shape = name.lower() == "video" or pixels.ndim == 4, pixels.shape
    frame_shape = shape[1:] if is_clip else shape
    is_clear = len(frame_shape) == 3 and (frame_shape[0] in (1, 3)) != (frame_shape[2] in (1, 3, 4))
    # Video libraries keep the channels before the frames.
    may_be_frames = is_clip and is_clear and shape[0] == 3 and shape[1] in (1, 3)
    is_grey = not is_clip and len(shape) == 2
    if not (is_clear or is_grey) or may_be_frames or not pixels.size:
        layouts = "(height, width, 3) or (3, height, width)"
        if is_clip:
            layouts = "(frames, height, width, 3), or with other than 3 frames as (frames, 3, height, width)"
        raise SlotlensError(f"Its `{name}` has the shape {shape}. Give it as {layouts}.")
    if is_clip and may_be_batch and name.lower() != "video":
        raise SlotlensError(
            f"Its `{name}` has the shape {shape}, of a clip or of a batch. Call a clip `video`, or give "
            f"{option('input', 'clips')} if the model takes clips. Leave any batching out."
        )
    return is_clip


def _refuse_frame_of_clip(item: Item) -> None:
    """Refuse an image that names its clip, since intervals would take that clip's frames for independent images."""
    if names := [name for name in item if clip_column_role(name) == "video"]:
        raise SlotlensError(
            f"Its `{names[0]}` says that it is a frame. Give each clip as one item, under `video`, or give "
            f"{option('clips', 'none')} if the images are unrelated."
        )


def _to_frames(arrays: Mapping[str, np.ndarray], is_clip: bool) -> tuple[np.ndarray, np.ndarray | None]:
    """Return the pixels and the masks with an axis of frames, which for an image has one."""
    images, masks = arrays["image"], arrays.get("mask")
    if not is_clip:
        return images[None], None if masks is None else masks[None]
    if masks is not None and (masks.ndim < 3 or len(masks) != len(images)):
        raise SlotlensError(
            f"It has {len(images)} frames, and masks of shape {masks.shape}. Give ids as (frames, height, width)."
        )
    if masks is not None and masks.ndim == 4 and masks.shape[0] == masks.shape[1] > 1 and masks.shape[3] != 1:
        raise SlotlensError(
            f"Its masks have the shape {masks.shape}, with as many maps as frames, so either could be first. Give ids "
            "as (frames, height, width)."
        )
    return images, masks


def _read_length(length: np.ndarray | None, n_frames: int) -> int:
    """Return a clip's number of frames without its padding."""
    if length is None:
        return n_frames
    if length.ndim or length.item() not in range(1, n_frames + 1):
        raise SlotlensError(f"Its `length` must count the frames before any padding, from 1 to {n_frames}.")
    return int(length)


def _choose_factors(entries: Item, n_frames: int, is_clip: bool) -> dict[str, np.ndarray]:
    """Return the entries that are factors, as (frames, objects), or (frames, objects, 3) for a colour."""
    factors = {}
    for name, array in entries.items():
        if array is None or name == "visibility":
            continue
        is_constant = is_factor_array(name, array.shape)
        is_by_frame = is_clip and array.shape[:1] == (n_frames,) and is_factor_array(name, array.shape[1:])
        if is_constant and is_by_frame:
            raise SlotlensError(
                f"Its `{name}` has the shape {array.shape}, whose first axis may be of frames or of objects. Give it "
                f"as (objects,), (frames, objects, 1) or, for RGB, (frames, objects, 3)."
            )
        if is_constant or is_by_frame:
            factors[name] = array if is_by_frame else np.broadcast_to(array, (n_frames, *array.shape))
    if len({array.shape[1] for array in factors.values()}) > 1:
        lengths = ", ".join(f"`{name}` {array.shape[1]}" for name, array in factors.items())
        raise SlotlensError(
            f"Its factors differ in length: {lengths}. Give one entry per object, and leave out what is no factor."
        )
    return factors
