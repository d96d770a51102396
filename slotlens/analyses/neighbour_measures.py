"""Eq. 1 and Eq. 2 of a pool as rows of the metrics table, with their intervals and chance levels."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from slotlens.analyses.homogeneity import Neighbourhoods, chance_purity, largest_k_across, running_means
from slotlens.analyses.intervals import half_sample_margin
from slotlens.analyses.measurements import Measurement
from slotlens.analyses.neighbours import Neighbours, most_excluded, nearest_of_both, search_groups
from slotlens.analyses.pool import Pool
from slotlens.analyses.sampling import Sample
from slotlens.store.results import ALL, PURITY, SAMPLING_ERROR, SIMILARITY


@dataclass(frozen=True)
class NeighbourMeasures:
    """Both measures for every label, task pair and k, from one search. A k that the pool cannot meet gives NaN."""

    pool: Pool
    ks: Sequence[int]
    share: float = 1
    """Of the slots, that serve as queries."""
    without_twins: bool = False

    @cached_property
    def labels(self) -> dict[str, np.ndarray]:
        return {"task_pair": self.pool.groups, **self.pool.factor_codes}

    @cached_property
    def sample(self) -> Sample:
        return Sample(self.pool.groups, len(self.pool.pairs), self.share)

    @cached_property
    def similarity(self) -> np.ndarray:
        """(queries, ks): Eq. 1 for each."""
        return self.at_each_k(self._found[1].similarity, largest_k_across(self.pool.groups, self._keys))

    def within_task_similarity(self) -> np.ndarray:
        """(queries, ks): Eq. 1 with the neighbours taken from the slot's own task pair."""
        return self.at_each_k(self._found[0].similarity, np.bincount(self.pool.groups).min() - 1)

    def purity(self, labels: np.ndarray) -> np.ndarray:
        """(queries, ks): Eq. 2 for each."""
        return self.at_each_k(self._neighbourhoods.agreement(labels), self._neighbourhoods.rows.shape[1])

    @cached_property
    def values(self) -> np.ndarray:
        """(1 + labels, 1 + pairs, ks): Eq. 1, then each label's purity; over all slots, then over each pair's."""
        return np.stack([self.sample.means(each) for each in self._per_query])

    @cached_property
    def chance(self) -> np.ndarray:
        """(labels, 1 + pairs, ks): the purity of random neighbours, for all slots."""
        with np.errstate(invalid="ignore"):
            per_slot = [chance_purity(labels, self._keys)[:, None] for labels in self.labels.values()]
        everyone = replace(self.sample, share=1)
        return np.stack([everyone.means(each) for each in per_slot]).repeat(len(self.ks), axis=2)

    @cached_property
    def margins(self) -> np.ndarray:
        """Shaped like `values`. Half of the slots with half of the k cover the same neighbourhood.

        Each half samples its own queries, so the sampling error is part of the margin.
        """
        halved = [(k + 1) // 2 for k in self.ks]

        def on_half(half: np.ndarray) -> np.ndarray:
            if not half.any():
                return np.full_like(self.values, np.nan)
            return replace(self, pool=self.pool.take(half), ks=halved).values

        errors = [self.sample.errors(each, are_shares=place > 0) for place, each in enumerate(self._per_query)]
        return np.maximum(half_sample_margin(on_half, self.pool.images, self.pool.tasks), errors)

    def measurements(self, variant: str, *, intervals: bool = False) -> Iterator[Measurement]:
        kinds = [(SIMILARITY, "task_pair"), *((PURITY, by) for by in self.labels)]
        for place, (metric, by) in enumerate(kinds):
            yield from self.rows(
                metric, variant, by, self._per_query[place], self.margins[place] if intervals else None
            )

    def rows(
        self, metric: str, variant: str, by: str, per_query: np.ndarray, margins: np.ndarray | None = None
    ) -> Iterator[Measurement]:
        """The means of values (queries, ks), and for a sample their errors."""
        floor = -1 if metric == SIMILARITY else 0
        yield from self._rows(metric, variant, by, self.sample.means(per_query), self.sample.counts, margins, floor)
        if not self.sample.is_whole:
            errors = self.sample.errors(per_query, are_shares=metric == PURITY)
            yield from self._rows(metric + SAMPLING_ERROR, variant, by, errors, self.sample.counts)

    def chance_rows(self, variant: str) -> Iterator[Measurement]:
        for by, values in zip(self.labels, self.chance, strict=True):
            yield from self._rows(PURITY, variant, by, values, self.sample.sizes)

    def adjusted_rows(self, variant: str) -> Iterator[Measurement]:
        """(purity - chance) / (1 - chance)."""
        headroom = np.where(self.chance < 1, 1 - self.chance, np.nan)
        adjusted, margins = (self.values[1:] - self.chance) / headroom, self.margins[1:] / headroom
        for place, by in enumerate(self.labels):
            yield from self._rows(PURITY, variant, by, adjusted[place], self.sample.counts, margins[place], -np.inf)
            if not self.sample.is_whole:
                errors = self.sample.errors(self._per_query[1 + place], are_shares=True) / headroom[place]
                yield from self._rows(PURITY + SAMPLING_ERROR, variant, by, errors, self.sample.counts)

    def at_each_k(self, ranked: np.ndarray, limit: int) -> np.ndarray:
        """(queries, depth) values of ranked neighbours to their (queries, ks) means, for each k up to `limit`."""
        if limit < min(self.ks):
            return np.full((len(ranked), len(self.ks)), np.nan)
        return np.where(np.array(self.ks) <= limit, running_means(ranked, self.ks), np.nan)

    @cached_property
    def _keys(self) -> np.ndarray:
        return self.pool.object_types if self.without_twins else np.arange(len(self.pool))

    @cached_property
    def _found(self) -> tuple[Neighbours, Neighbours]:
        """Inside each query's task pair, and across the others."""
        return search_groups(self.pool.unit, self.pool.groups, max(self.ks), self._keys, self.sample.rows)

    @cached_property
    def _neighbourhoods(self) -> Neighbourhoods:
        rows = nearest_of_both(*self._found)[:, : len(self.pool) - most_excluded(self._keys, self._keys)]
        return Neighbourhoods(self.pool.unit, self._keys, self.sample.rows, rows)

    @cached_property
    def _per_query(self) -> list[np.ndarray]:
        return [self.similarity, *map(self.purity, self.labels.values())]

    def _rows(
        self,
        metric: str,
        variant: str,
        by: str,
        values: np.ndarray,
        counts: np.ndarray,
        margins: np.ndarray | None = None,
        floor: float = -1,
    ) -> Iterator[Measurement]:
        """For values (1 + pairs, ks), which rest on `counts` slots of each pair."""
        for row, (pair, n) in enumerate(zip([ALL, *map(str, self.pool.pairs)], [counts.sum(), *counts], strict=True)):
            for column, k in enumerate(self.ks):
                measurement = Measurement(metric, variant, pair, values[row, column], n, by, k)
                yield measurement if margins is None else measurement.within(margins[row, column], floor)
