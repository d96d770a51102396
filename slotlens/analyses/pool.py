"""The slots of one lineage's task pairs, side by side."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from slotlens.analyses.blocks import blocks
from slotlens.analyses.homogeneity import joint_codes
from slotlens.analyses.intervals import SPLITS, halves
from slotlens.analyses.neighbours import unit_rows
from slotlens.seeds import random_stream
from slotlens.store.extraction import Extraction
from slotlens.store.factors import common_factors
from slotlens.store.schema import GIVEN, MAIN, UNMATCHED
from slotlens.task_pairs import TaskPair


@dataclass(frozen=True)
class Pool:
    pairs: list[TaskPair]
    factors: list[str]
    """The columns of `rows` that serve as labels."""
    rows: pd.DataFrame
    """A row a slot, as in the store, with `pair`: its task pair's place in `pairs`."""
    slots: np.ndarray
    """(rows, width)."""

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def unit(self) -> np.ndarray:
        return unit_rows(self.slots)

    @cached_property
    def groups(self) -> np.ndarray:
        return self.rows["pair"].to_numpy()

    @cached_property
    def factor_codes(self) -> dict[str, np.ndarray]:
        return {name: pd.factorize(self.rows[name], use_na_sentinel=False)[0] for name in self.factors}

    @cached_property
    def object_types(self) -> np.ndarray:
        """One code for each tuple of factor values: slots with the same one are twins."""
        return joint_codes(np.zeros(len(self), dtype=np.int64), *self.factor_codes.values())

    @cached_property
    def types_without(self) -> dict[str, np.ndarray]:
        """For each factor, one code for each tuple of the other factors' values."""
        nothing, codes = np.zeros(len(self), dtype=np.int64), self.factor_codes
        return {name: joint_codes(nothing, *(codes[other] for other in codes if other != name)) for name in codes}

    @cached_property
    def objects(self) -> np.ndarray:
        """One code an object of an image, the same at every checkpoint: slots with the same one are copies.

        Where the rows do not number the objects, an image's slots with the same factors count as one object.
        """
        numbers = self.rows["object"].to_numpy()
        return joint_codes(self.images, self.object_types if (numbers == UNMATCHED).any() else numbers)

    @cached_property
    def images(self) -> np.ndarray:
        """One code an image, the same at every checkpoint that saw it."""
        return joint_codes(self.tasks, self.rows["image"].to_numpy())

    @cached_property
    def halves(self) -> list[np.ndarray]:
        """The splits behind its intervals: masks of rows, each for a random half of every task's images."""
        return list(halves(self.images, self.tasks, SPLITS))

    @cached_property
    def tasks(self) -> np.ndarray:
        return np.array([pair.evaluated for pair in self.pairs])[self.groups]

    @cached_property
    def checkpoints(self) -> np.ndarray:
        return np.array([pair.trained for pair in self.pairs])[self.groups]

    @property
    def repeats_images(self) -> bool:
        """Whether several checkpoints saw the same task's images."""
        tasks = [self.pairs[place].evaluated for place in np.unique(self.groups)]
        return len(set(tasks)) < len(tasks)

    @property
    def is_first_of_task(self) -> np.ndarray:
        """(rows,): true in each task's earliest task pair."""
        first_pairs = {pair.evaluated: place for place, pair in reversed(list(enumerate(self.pairs)))}
        return np.isin(self.groups, list(first_pairs.values()))

    def take(self, which: np.ndarray) -> "Pool":
        """The rows given by a mask or by indices."""
        indices = np.arange(len(self))[which]
        return replace(self, rows=self.rows.iloc[indices].reset_index(drop=True), slots=self.slots[indices])

    def cut_to(self, count: int) -> "Pool":
        """A seeded sample of `count` slots: whole images but for one, with each task keeping its share."""
        if count >= len(self):
            return self
        stream, turns = random_stream("fewer images"), np.empty(self.images.max() + 1)
        for task in np.unique(self.tasks):
            own = np.unique(self.images[self.tasks == task])
            turns[own] = (stream.permutation(len(own)) + 0.5) / len(own)
        return self.take(np.sort(np.lexsort((self.images, turns[self.images]))[:count]))

    def only(self, pair: TaskPair) -> "Pool":
        return self.take(self.groups == self.pairs.index(pair))

    def with_slots(self, slots: np.ndarray) -> "Pool":
        return replace(self, slots=slots)


def load_pool(
    extractions: Mapping[TaskPair, Extraction], control: str = MAIN, *, with_background: bool = False
) -> Pool:
    tables, slots = [], []
    for place, extraction in enumerate(extractions.values()):
        rows = extraction.table("rows", control).assign(pair=place)
        kept = _pooled_rows(extraction, control, with_background)
        tables.append(rows.iloc[kept])
        slots.append(extraction.array("slots", control)[kept])
    common = common_factors(extraction.manifest for extraction in extractions.values())
    labels = {name: info.values for name, info in common.items() if info.values}
    # A label that is a number in one table and text in another is text.
    as_text = {name: "string" for name, values in labels.items() if isinstance(values[0], str)}
    rows = pd.concat([table.astype(as_text) for table in tables], ignore_index=True)
    return Pool(list(extractions), list(labels), rows, np.concatenate(slots))


def load_gates(extractions: Iterable[Extraction], control: str = MAIN, iteration: int | None = None) -> np.ndarray:
    """(rows, width): z of the pool's rows at one iteration, or averaged over all. These are never all in memory."""
    parts, chosen = [], slice(None) if iteration is None else slice(iteration, iteration + 1)
    for extraction in extractions:
        kept = _pooled_rows(extraction, control)
        for block in blocks(len(kept), extraction.array("update_gate", control)[0].size):
            # Mapped anew each time, which gives back the pages that were read.
            parts.append(extraction.array("update_gate", control)[kept[block], chosen].mean(axis=1, dtype=np.float64))
    return np.concatenate(parts)


def foreground_sizes(extractions: Iterable[Extraction]) -> list[int]:
    """How many slots each would bring to a pool."""
    return [int((~extraction.table("rows")["background"]).sum()) for extraction in extractions]


def _pooled_rows(extraction: Extraction, control: str, with_background: bool = False) -> np.ndarray:
    """Row numbers. Imported rows get an order of their own, so that no seeded draw depends on a table's order."""
    rows = extraction.table("rows", control)
    # A dropped slot is all zero, and so has no direction.
    kept = np.flatnonzero(extraction.array("slots", control).any(axis=1) if with_background else ~rows["background"])
    if extraction.manifest.matching != GIVEN:
        return kept
    slots = extraction.array("slots", control)
    direction = random_stream("row order").normal(size=slots.shape[1])
    places = np.concatenate([np.einsum("ij,j->i", slots[block], direction) for block in blocks(*slots.shape)])
    return kept[np.lexsort((places[kept], rows["image"].to_numpy()[kept]))]


def image_folds(*pools: Pool) -> list[np.ndarray]:
    """For each pool, (rows,): 0 or 1, by turns through the images in the order of their numbers."""
    numbers = [pool.rows["image"].to_numpy() for pool in pools]
    everything = np.unique(np.concatenate(numbers))
    return [np.searchsorted(everything, each) % 2 for each in numbers]


def contradiction(first: Pool, second: Pool) -> str | None:
    """Why two task pairs of one task cannot be numbering the same images and objects, if their factors show that."""
    left, right = same_objects(first, second)
    for name in first.factors:
        ones, others = first.rows[name].to_numpy()[left], second.rows[name].to_numpy()[right]
        if (differs := ones != others).any():
            image, number = first.rows[["image", "object"]].to_numpy()[left[differs.argmax()]]
            return f"{differs.sum():,} objects differ in their {name}, the first being object {number} of image {image}"
    if len(left) or not first.factors:
        return None
    # Without object numbers: one side may miss objects of an image, but seldom does each show one that the other lacks.
    one, other = (pool.rows.groupby(["image", *pool.factors]).size() for pool in (first, second))
    surplus = one.sub(other, fill_value=0).groupby("image").agg(["min", "max"])
    unlike = (surplus["min"] < 0) & (surplus["max"] > 0)
    return f"{unlike.sum():,} of {len(unlike):,} images show other objects" if unlike.mean() > 0.5 else None


def same_objects(first: Pool, second: Pool, columns: Sequence[str] = ()) -> tuple[np.ndarray, np.ndarray]:
    """Row indices into each pool of the objects that both matched, in images of the same task."""
    keys = ["task", "image", "object", *columns]
    left, right = (
        pool.rows.assign(task=pool.tasks, row=np.arange(len(pool))).loc[
            pool.rows["object"] != UNMATCHED, [*keys, "row"]
        ]
        for pool in (first, second)
    )
    both = left.merge(right, on=keys)
    return both["row_x"].to_numpy(), both["row_y"].to_numpy()
