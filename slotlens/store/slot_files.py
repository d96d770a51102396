"""The files behind a `SlotSet`: chosen rows of several extractions, read only as they are asked for.

An `Extraction` is the folder of one checkpoint's outputs on one task's images, with a row for each slot in its arrays
`slots` and `update_gate` and its table `rows`. `SlotFiles` holds only row numbers, so the `SlotSet` that measures take
can select slots without loading their gates or pictures. A factor is a property of a slot's object, such as shape.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from slotlens._utils.factors import common_factors
from slotlens._utils.seeds import random_stream
from slotlens.measures.arrays import blocks
from slotlens.store.extraction import Extraction
from slotlens.store.schema import GIVEN, MAIN

IMAGE_KEYS = ["model", "strategy", "seed", "task_pair", "image"]


def clip_names(rows: pd.DataFrame) -> pd.Series:
    """Name each row's clip with text that is the same in every table. An image without a clip is a clip of its own."""
    names = "clip " + rows["video"].convert_dtypes().astype("string").str.casefold()
    return names.fillna("image " + rows["image"].astype("string")) if names.isna().any() else names


def frame_indices(frames: pd.Series, clips: np.ndarray) -> np.ndarray:
    """Return each frame's index in its clip, as (rows,): 0 for the first, 1 for the second, whatever their numbers."""
    return frames.groupby(clips).rank(method="dense").to_numpy(np.int64) - 1


@dataclass(frozen=True)
class SlotFiles:
    extractions: list[Extraction]
    control: str
    """The pass to read: `MAIN`, or a control's."""
    owners: np.ndarray
    """(rows,): the index in `extractions` of the extraction that each row comes from."""
    numbers: np.ndarray
    """(rows,): each row's number within its extraction."""

    @classmethod
    def of(cls, extractions: Iterable[Extraction], control: str = MAIN) -> "SlotFiles":
        """Select every row of the extractions, in the stored order."""
        extractions = list(extractions)
        return cls._join(
            extractions, control, [np.arange(len(extraction.array("slots", control))) for extraction in extractions]
        )

    @classmethod
    def pooled(cls, extractions: Iterable[Extraction], control: str = MAIN, background: bool = False) -> "SlotFiles":
        """Select the rows that analyses use. Imported rows are sorted, so that no result depends on a table's order."""
        extractions, parts = list(extractions), []
        for extraction in extractions:
            rows = extraction.table("rows", control)
            slots = extraction.array("slots", control)
            # A slot that the model dropped is all zero.
            kept = np.flatnonzero(slots.any(axis=1) if background else ~rows["background"])
            if extraction.manifest.matching == GIVEN:
                direction = random_stream("row order").normal(size=slots.shape[1])
                by_block = [np.einsum("ij,j->i", slots[block], direction) for block in blocks(*slots.shape)]
                projections = np.concatenate(by_block)
                kept = kept[np.lexsort((projections[kept], rows["image"].to_numpy()[kept]))]
            parts.append(kept)
        return cls._join(extractions, control, parts)

    def take(self, indices: np.ndarray) -> "SlotFiles":
        return replace(self, owners=self.owners[indices], numbers=self.numbers[indices])

    @property
    def factors(self) -> list[str]:
        """The columns that serve as labels in all of the extractions."""
        return list(self._labels)

    @property
    def continuous_factors(self) -> list[str]:
        common = common_factors([extraction.manifest.factors for extraction in self.extractions])
        return [name for name, info in common.items() if not info.values]

    def is_factor(self, name: str) -> bool:
        return any(name in extraction.manifest.factors for extraction in self.extractions)

    def frame_indices(self) -> np.ndarray:
        """Return each frame's index in its clip, as (rows,). Frames whose slots are all background count too."""
        indices = np.empty(len(self.numbers), dtype=np.int64)
        for owner in np.unique(self.owners):
            rows, is_owned = self.extractions[owner].table("rows", self.control), self.owners == owner
            indices[is_owned] = frame_indices(rows["frame"], clip_names(rows).to_numpy())[self.numbers[is_owned]]
        return indices

    def rows(self) -> pd.DataFrame:
        """Read the table of rows. The rows of each extraction must lie together, as they do before any `take`."""
        # A label that is a number in one table and text in another is text.
        as_text = [name for name, values in self._labels.items() if isinstance(values[0], str)]
        tables = [
            self._table(extraction, "rows").iloc[self.numbers[self.owners == owner]]
            for owner, extraction in enumerate(self.extractions)
        ]
        mixed = {name: "string" for name in as_text if len({table[name].dtype for table in tables}) > 1}
        return pd.concat([table.astype(mixed) for table in tables], ignore_index=True)

    def scores(self) -> pd.DataFrame:
        tables = [
            self._table(extraction, "scores")
            for extraction in self.extractions
            if extraction.has("scores", self.control)
        ]
        return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame(columns=IMAGE_KEYS)

    def slots(self) -> np.ndarray:
        return self._gather("slots", self.control, self.numbers)

    @cached_property
    def gate_shape(self) -> tuple[int, ...]:
        """The shape of one slot's gates, (iterations, width), or (0, 0) unless all extractions have the same."""
        return self._row_shape("update_gate", self.control) or (0, 0)

    def update_gate(self) -> np.ndarray | None:
        return self._gather("update_gate", self.control, self.numbers) if self.gate_shape[0] else None

    def mean_gates(self, iterations: slice) -> np.ndarray:
        """Return the update gates averaged over these iterations, as (rows, width) float64."""
        return self._gather("update_gate", self.control, self.numbers, lambda z: z[:, iterations].mean(1, np.float64))

    def of_images(self, name: str, images: np.ndarray) -> np.ndarray | None:
        """Return the rows `images` of a stored array, or None unless all extractions have it in one shape."""
        return None if self._row_shape(name, MAIN) is None else self._gather(name, MAIN, images)

    @classmethod
    def _join(cls, extractions: list[Extraction], control: str, parts: list[np.ndarray]) -> "SlotFiles":
        return cls(extractions, control, np.repeat(range(len(parts)), list(map(len, parts))), np.concatenate(parts))

    @property
    def _labels(self) -> dict[str, list[int | str]]:
        common = common_factors([extraction.manifest.factors for extraction in self.extractions])
        return {name: list(info.values) for name, info in common.items() if info.values}

    def _table(self, extraction: Extraction, name: str) -> pd.DataFrame:
        table = extraction.table(name, self.control)
        run = pd.DataFrame({key: getattr(extraction.manifest, key) for key in IMAGE_KEYS[:4]}, index=table.index)
        return pd.concat([run, table], axis=1)

    def _row_shape(self, name: str, control: str) -> tuple[int, ...] | None:
        shapes = {
            extraction.array(name, control).shape[1:] if extraction.has(name, control) else None
            for extraction in self.extractions
        }
        return shapes.pop() if len(shapes) == 1 else None

    def _gather(
        self, name: str, control: str, numbers: np.ndarray, reduce: Callable[[np.ndarray], np.ndarray] = np.asarray
    ) -> np.ndarray:
        """Read the rows `numbers` of an array from each row's extraction, in blocks to which `reduce` is applied."""
        sample = reduce(self.extractions[0].array(name, control)[:1])
        gathered = np.empty((len(numbers), *sample.shape[1:]), sample.dtype)
        for owner, extraction in enumerate(self.extractions):
            rows = np.flatnonzero(self.owners == owner)
            for block in blocks(len(rows), extraction.array(name, control)[:1].size):
                # Mapped anew each time, which gives back the pages that were read.
                gathered[rows[block]] = reduce(extraction.array(name, control)[numbers[rows[block]]])
        return gathered
