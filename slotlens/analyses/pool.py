"""The slots of one lineage's task pairs, side by side."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from slotlens.analyses.blocks import blocks
from slotlens.analyses.homogeneity import joint_codes
from slotlens.analyses.neighbours import unit_rows
from slotlens.store.extraction import Extraction
from slotlens.store.factors import common_factors
from slotlens.store.schema import MAIN, UNMATCHED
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
    def images(self) -> np.ndarray:
        """One code an image, the same at every checkpoint that saw it."""
        return joint_codes(self.tasks, self.rows["image"].to_numpy())

    @cached_property
    def tasks(self) -> np.ndarray:
        return np.array([pair.evaluated for pair in self.pairs])[self.groups]

    @cached_property
    def checkpoints(self) -> np.ndarray:
        return np.array([pair.trained for pair in self.pairs])[self.groups]

    @property
    def is_first_of_task(self) -> np.ndarray:
        """(rows,): true in each task's earliest task pair."""
        first_pairs = {pair.evaluated: place for place, pair in reversed(list(enumerate(self.pairs)))}
        return np.isin(self.groups, list(first_pairs.values()))

    def take(self, which: np.ndarray) -> "Pool":
        """The rows given by a mask or by indices."""
        indices = np.arange(len(self))[which]
        return replace(self, rows=self.rows.iloc[indices].reset_index(drop=True), slots=self.slots[indices])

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
        kept = np.flatnonzero(~rows["background"] | with_background)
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
        kept = np.flatnonzero(~extraction.table("rows", control)["background"])
        for block in blocks(len(kept), extraction.array("update_gate", control)[0].size):
            # Mapped anew each time, which gives back the pages that were read.
            parts.append(extraction.array("update_gate", control)[kept[block], chosen].mean(axis=1, dtype=np.float64))
    return np.concatenate(parts)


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
