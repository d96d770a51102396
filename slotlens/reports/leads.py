"""A lead is one value minus another, with a 95% interval. Every verdict and every bold number rests on one."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from slotlens.measures.intervals import mean_interval
from slotlens.reports.estimates import Estimate, Series
from slotlens.reports.view import View

Key = tuple[str, str, str]
"""A value's `variant`, `task_pair` and `by`."""


class Lead(NamedTuple):
    value: float = np.nan
    low: float = np.nan
    high: float = np.nan
    seeds: int = 0

    @property
    def estimate(self) -> Estimate:
        return Estimate(self.value, self.low, self.high)

    def is_better(self, higher_is_better: bool) -> bool:
        """Return whether the whole interval lies on the measure's good side of zero."""
        return bool(self.low > 0 if higher_is_better else self.high < 0)


class SeedValues:
    """Each seed's value of one metric, at the headline k."""

    def __init__(self, view: View, metric: str) -> None:
        rows = view.results.measurements
        rows = rows[(rows["metric"] == metric) & (rows["k"].isna() | (rows["k"] == view.k))]
        self._values: dict[tuple, dict[int, Estimate]] = defaultdict(dict)
        columns = ["model", "strategy", "variant", "task_pair", "by", "seed", "value", "low", "high"]
        for *key, seed, value, low, high in rows[columns].itertuples(index=False):
            self._values[tuple(key)][seed] = Estimate(value, low, high)

    def lead(self, series: Series, key: Key, other: Key | None = None) -> Lead:
        """Return one of a series' values minus another of its own, or minus zero.

        Several seeds give Student's interval of their differences. One seed gives the widest difference that the two
        intervals over images allow, which holds however the two values are correlated. A reference without an
        interval, such as chance, is exact.
        """
        own = self._of(series, key)
        theirs = dict.fromkeys(own, Estimate(0)) if other is None else self._of(series, other)
        if len(series.seeds) > 1 or not own or not theirs:
            return _paired(own, theirs, series.seeds)
        first, second = own[series.seeds[0]], theirs[series.seeds[0]]
        low, high = (second.value, second.value) if np.isnan(second.low) else (second.low, second.high)
        return Lead(first.value - second.value, first.low - high, first.high - low, 1)

    def between(self, series: Series, other: Series, key: Key) -> Lead:
        """Return one series' value minus another's, over the seeds that both have.

        One seed gives no interval, since images say nothing of how another training run would come out.
        """
        shared = [seed for seed in series.seeds if seed in other.seeds]
        return _paired(self._of(series, key), self._of(other, key), shared)

    def beats_all(self, series: Series, rivals: Sequence[Series], key: Key, higher_is_better: bool) -> bool:
        others = [each for each in rivals if each != series]
        return bool(others) and all(self.between(series, each, key).is_better(higher_is_better) for each in others)

    def _of(self, series: Series, key: Key) -> dict[int, Estimate]:
        return self._values.get((series.model, series.strategy, *key), {})


def _paired(own: dict[int, Estimate], theirs: dict[int, Estimate], seeds: Sequence[int]) -> Lead:
    """Average the differences seed by seed. If a seed lacks either value there is no lead: no seed is dropped."""
    differences = [own.get(seed, Estimate()).value - theirs.get(seed, Estimate()).value for seed in seeds]
    return Lead(*mean_interval(np.array(differences)), len(seeds))
