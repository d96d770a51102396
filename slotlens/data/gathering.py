"""Records to scenes. Pixels go to a temporary file as they arrive, so memory does not grow with the data."""

from collections.abc import Callable, Collection, Iterable
from pathlib import Path

import numpy as np
import pandas as pd

from slotlens.data.framing import Framing
from slotlens.data.labels import Value, as_stored, choose_factors
from slotlens.data.readers import read_records
from slotlens.data.readers.record import Record
from slotlens.data.row_file import RowFile
from slotlens.data.scenes import Scenes
from slotlens.data.splits import TaskSplit, spelling
from slotlens.errors import SlotlensError, suggest
from slotlens.progress import note, progress_bar

SHOWN_VALUES = 20


def gather(
    path: Path,
    framing: Framing,
    split: TaskSplit | None,
    tasks: Collection[int],
    most: int | None,
    *,
    takes: Callable[[int], bool] = lambda place: True,
    factors: Collection[str] | None = None,
    with_truth: bool = True,
    records: Iterable[Record] | None = None,
) -> dict[int, Scenes]:
    """For each of `tasks`, up to `most` images in the file's order. `takes` chooses by an image's place in its task.

    `records` stand in for the whole file's.
    """
    piles, places = {task: _Pile(path) for task in tasks}, dict.fromkeys(tasks, 0)
    seen: set[str] = set()
    unplaced = read = 0
    with progress_bar(f"Reading {path.name}", None) as bar:
        for record in read_records(path) if records is None else records:
            read += 1
            bar.advance()
            mask = None if record.mask is None else framing.mask(record.mask)
            record = record._replace(mask=mask, objects=visible_objects(record.objects, mask))
            task: int | None = next(iter(tasks))
            if split:
                values = _values(record, split.factor, path)
                seen.update(map(spelling, values))
                task = split.task_of(values)
                unplaced += task is None
            if task in piles:
                if takes(places[task]) and piles[task].count != most:
                    piles[task].add(framing.image(record.image), record if with_truth else None)
                places[task] += 1
                if all(pile.count == most for pile in piles.values()):
                    break
    for task, pile in piles.items():
        if not pile.count:
            raise SlotlensError(_explain_empty(path, task, places[task], split, seen))
    if unplaced:
        note(f"Note: {unplaced:,} of the {read:,} images read are left out: no one task has all of their objects.")
    return _as_scenes(piles, factors, str(path))


class _Pile:
    def __init__(self, path: Path) -> None:
        self.path, self.count = path, 0
        self.objects: list[dict[int, dict[str, Value]]] = []
        self._images, self._masks = RowFile(), RowFile()

    def add(self, image: np.ndarray, truth: Record | None) -> None:
        if self.count and image.shape != (shape := self._images.shape):
            raise SlotlensError(
                f"The images of {self.path} differ in size: {shape[:2]} and {image.shape[:2]}. Give --size."
            )
        self.count += 1
        self._images.extend(image[None])
        if truth and truth.mask is not None:
            self._masks.extend(truth.mask[None])
            self.objects.append(truth.objects)

    def arrays(self) -> tuple[np.ndarray, np.ndarray | None]:
        images, masks = self._images.finish(), self._masks.finish()
        return images, masks if self.objects else None


def visible_objects(objects: dict[int, dict[str, Value]], mask: np.ndarray | None) -> dict[int, dict[str, Value]]:
    numbers = list(objects) if mask is None else np.flatnonzero(np.bincount(mask.ravel())).tolist()
    return {number: objects.get(number, {}) for number in numbers if number}


def _values(record: Record, factor: str, path: Path) -> list[Value]:
    for known in record.objects.values():
        if factor not in known:
            cure = suggest(factor, known) if known else "Its objects have no factors."
            raise SlotlensError(f"{path} cannot be split by {factor!r}: an object has no such factor. {cure}")
    return [known[factor] for known in record.objects.values()]


def _explain_empty(path: Path, task: int, found: int, split: TaskSplit | None, seen: set[str]) -> str:
    if found:
        return f"Task {task} has only {found} images in {path}, too few to train, validate and evaluate. Give more."
    if split is None:
        return f"{path} holds no images. Check that it was written whole."
    return (
        f"No image of {path} has all of its objects in task {task} ({', '.join(sorted(split.tasks[task]))}). "
        f"The values of {split.factor} are: {', '.join(sorted(seen)[:SHOWN_VALUES]) or 'none'}."
    )


def _as_scenes(piles: dict[int, _Pile], chosen: Collection[str] | None, source: str) -> dict[int, Scenes]:
    """All tasks get the same factors."""
    everything = [known for pile in piles.values() for objects in pile.objects for known in objects.values()]
    names = list(dict.fromkeys(name for known in everything for name in known))
    for task, pile in piles.items():
        for image, objects in enumerate(pile.objects):
            for number, known in objects.items():
                if lacking := [name for name in names if pd.isna(known.get(name))]:
                    raise SlotlensError(
                        f"Object {number} of image {image} (task {task}) in {source} has no {lacking[0]}. "
                        "Give every object in the masks a value."
                    )
    columns = {name: [known[name] for known in everything] for name in names}
    factors = choose_factors(columns, chosen, source) if everything else {}
    scenes = {}
    for task, pile in piles.items():
        numbers = range(1, max((number for objects in pile.objects for number in objects), default=1) + 1)
        labels = {
            name: as_stored([each.get(number, {}).get(column) for each in pile.objects for number in numbers], factor)
            .to_numpy(dtype=object)
            .reshape(pile.count, -1)
            for name, (column, factor) in factors.items()
        }
        scenes[task] = Scenes(*pile.arrays(), labels, {name: factor for name, (_, factor) in factors.items()})
    return scenes
