"""Eq. 1 and Eq. 2 of a pool as rows of the metrics table, with their intervals and chance levels."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from slotlens.analyses.homogeneity import (
    Neighbourhoods,
    chance_purity,
    cosines_across,
    cosines_inside,
    largest_k_across,
    running_means,
)
from slotlens.analyses.intervals import half_sample_margin
from slotlens.analyses.measurements import Measurement
from slotlens.analyses.neighbours import most_excluded
from slotlens.analyses.pool import Pool
from slotlens.store.results import ALL

SIMILARITY = "inter_task_similarity"
PURITY = "purity"


@dataclass(frozen=True)
class NeighbourMeasures:
    """Both measures for every label, task pair and k. A k that the pool cannot meet gives NaN."""

    pool: Pool
    ks: Sequence[int]
    without_twins: bool = False

    @cached_property
    def labels(self) -> dict[str, np.ndarray]:
        return {"task_pair": self.pool.groups, **self.pool.factor_codes}

    @cached_property
    def keys(self) -> np.ndarray:
        return self.pool.object_types if self.without_twins else np.arange(len(self.pool))

    @cached_property
    def neighbourhoods(self) -> Neighbourhoods | None:
        k = self._deepest(len(self.pool) - most_excluded(self.keys, self.keys))
        return Neighbourhoods(self.pool.unit, k, self.keys) if k else None

    @cached_property
    def similarity(self) -> np.ndarray:
        """(rows, ks): Eq. 1 for each slot."""
        keys = self.keys if self.without_twins else None
        k = self._deepest(largest_k_across(self.pool.groups, keys))
        return self.at_each_k(cosines_across(self.pool.unit, self.pool.groups, k, keys) if k else None)

    @cached_property
    def values(self) -> np.ndarray:
        """(1 + labels, 1 + pairs, ks): Eq. 1, then each label's purity; over all slots, then over each pair's."""
        purities = [self.purity(labels) for labels in self.labels.values()]
        return np.stack([self.by_pair(per_slot) for per_slot in (self.similarity, *purities)])

    def purity(self, labels: np.ndarray) -> np.ndarray:
        """(rows, ks): Eq. 2 for each slot."""
        return self.at_each_k(self.neighbourhoods.agreement(labels) if self.neighbourhoods else None)

    def within_task_similarity(self) -> np.ndarray:
        """(rows, ks): Eq. 1 with the neighbours taken from the slot's own task pair."""
        k = self._deepest(np.bincount(self.pool.groups).min() - 1)
        return self.at_each_k(cosines_inside(self.pool.unit, self.pool.groups, k) if k else None)

    @cached_property
    def chance(self) -> np.ndarray:
        """(labels, 1 + pairs, ks): the purity of random neighbours."""
        with np.errstate(invalid="ignore"):
            per_slot = [chance_purity(labels, self.keys)[:, None] for labels in self.labels.values()]
        return np.stack([self.by_pair(each) for each in per_slot]).repeat(len(self.ks), axis=2)

    @cached_property
    def margins(self) -> np.ndarray:
        """Shaped like `values`. Half of the slots with half of the k cover the same neighbourhood."""
        halved = [(k + 1) // 2 for k in self.ks]

        def on_half(half: np.ndarray) -> np.ndarray:
            if not half.any():
                return np.full_like(self.values, np.nan)
            return NeighbourMeasures(self.pool.take(half), halved, self.without_twins).values

        return half_sample_margin(on_half, self.pool.images, self.pool.tasks)

    def measurements(self, variant: str, *, intervals: bool = False) -> Iterator[Measurement]:
        margins = self.margins if intervals else np.full_like(self.values, np.nan)
        yield from self.rows(SIMILARITY, variant, "task_pair", self.values[0], margins[0])
        yield from self.purity_rows(variant, self.values[1:], margins[1:])

    def purity_rows(
        self, variant: str, values: np.ndarray, margins: np.ndarray | None = None, floor: float = 0
    ) -> Iterator[Measurement]:
        """Rows for values of shape (labels, 1 + pairs, ks)."""
        for place, by in enumerate(self.labels):
            yield from self.rows(PURITY, variant, by, values[place], None if margins is None else margins[place], floor)

    def rows(
        self,
        metric: str,
        variant: str,
        by: str,
        values: np.ndarray,
        margins: np.ndarray | None = None,
        floor: float = -1,
    ) -> Iterator[Measurement]:
        """Rows for values of shape (1 + pairs, ks)."""
        sizes = [len(self.pool), *np.bincount(self.pool.groups, minlength=len(self.pool.pairs))]
        for row, pair in enumerate([ALL, *map(str, self.pool.pairs)]):
            for column, k in enumerate(self.ks):
                measurement = Measurement(metric, variant, pair, values[row, column], sizes[row], by, k)
                yield measurement if margins is None else measurement.within(margins[row, column], floor)

    def at_each_k(self, ranked: np.ndarray | None) -> np.ndarray:
        """(rows, depth) values of ranked neighbours to their (rows, ks) means."""
        if ranked is None:
            return np.full((len(self.pool), len(self.ks)), np.nan)
        return np.where(np.array(self.ks) <= ranked.shape[1], running_means(ranked, self.ks), np.nan)

    def by_pair(self, per_slot: np.ndarray) -> np.ndarray:
        """(rows, columns) to (1 + pairs, columns) means: over all slots, then over each pair's."""
        parts = [per_slot, *(per_slot[self.pool.groups == place] for place in range(len(self.pool.pairs)))]
        return np.stack([part.mean(axis=0) if len(part) else np.full(per_slot.shape[1], np.nan) for part in parts])

    def _deepest(self, limit: int) -> int:
        return max((k for k in self.ks if k <= limit), default=0)
