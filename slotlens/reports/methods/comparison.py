"""Compare the methods of a report, column by column, on each data set.

A method is a series: one model under one strategy, over its seeds. The main table, the findings on who beats whom and
`Results.compare` all read a `MethodComparison`, so they agree. The intervals come from `analyses.comparison.compare`.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, product
from typing import NamedTuple

import pandas as pd

from slotlens.analyses.comparison import PAIRED_IMAGES, PAIRED_SEEDS, WELCH, WIDEST, Difference, SeriesKey, ValueKey
from slotlens.errors import SlotlensError, suggest
from slotlens.reports.estimates import Estimate
from slotlens.reports.methods.columns import MainColumn, choose_columns, final_pair, is_at_equal_n
from slotlens.reports.methods.evaluation import Evaluation, mismatches
from slotlens.reports.series import Series, select_series
from slotlens.reports.text import join_words
from slotlens.reports.view import View

BETTER, WORSE, HIGHER, LOWER = "better", "worse", "higher", "lower"
UNDECIDED, NO_INTERVAL, MISSING, NOT_COMPARABLE = "undecided", "no_interval", "missing", "not_comparable"


class ComparisonRow(NamedTuple):
    """One row of `comparison.csv`: a method minus a baseline, in one column of the main table."""

    dataset: str
    method: str
    baseline: str
    column: str
    difference: float
    low: float
    high: float
    interval: str
    verdict: str
    mean: float
    std: float
    seeds: int
    baseline_mean: float
    baseline_std: float
    baseline_seeds: int
    n: int
    note: str


@dataclass(frozen=True)
class MethodComparison:
    """The methods of one data set, and their values in its columns."""

    dataset: str
    view: View
    columns: list[MainColumn]

    def series(self, key: SeriesKey | None) -> Series | None:
        return next((series for series in self.view.series if series.key == key), None)

    def key(self, series: Series, column: MainColumn) -> ValueKey:
        return column.key(self.view, series, self.final_pairs[series])

    def estimate(self, series: Series, column: MainColumn) -> Estimate:
        key = self.key(series, column)
        return self.view.estimate(series, key.metric, key.variant, key.task_pair, key.by, column.k)

    def mismatch(self, series: Series, other: Series) -> str:
        """Say in what two methods' evaluations differ. The text is empty if the methods can be ranked together."""
        return join_words(self._mismatches[series.key, other.key])

    def difference(self, series: Series, other: Series, column: MainColumn) -> Difference:
        if self.mismatch(series, other) or not is_at_equal_n(self.view, column):
            return Difference()
        return self.view.results.difference(self.key(series, column), self.key(other, column))

    def verdict(self, series: Series, other: Series, column: MainColumn) -> str:
        """Say what the interval of a difference supports. A measure without a good side is `higher` or `lower`."""
        if self.mismatch(series, other) or not is_at_equal_n(self.view, column):
            return NOT_COMPARABLE
        difference = self.difference(series, other, column)
        if not difference.interval:
            return MISSING if pd.isna(difference.value) else NO_INTERVAL
        if difference.low <= 0 <= difference.high:
            return UNDECIDED
        if column.higher_is_better is None:
            return HIGHER if difference.low > 0 else LOWER
        return BETTER if difference.is_better(column.higher_is_better) else WORSE

    def is_best(self, series: Series, column: MainColumn) -> bool:
        """Return whether a method beats every other that has a value in the column."""
        rivals = [other for other in self.view.series if other != series and self.estimate(other, column).exists]
        return bool(rivals) and all(self.verdict(series, rival, column) == BETTER for rival in rivals)

    @cached_property
    def final_pairs(self) -> dict[Series, str]:
        return {series: final_pair(self.view, series) for series in self.view.series}

    @cached_property
    def ranked(self) -> list[Series]:
        """The methods, best first: by their wins less their losses, and then by their mean in the first column."""
        methods = self.view.series
        columns = [column for column in self.columns if column.higher_is_better is not None]
        columns = [column for column in columns if any(self.estimate(series, column).exists for series in methods)]

        def standing(series: Series) -> tuple[int, float]:
            rivals = [other for other in methods if other != series]
            verdicts = [self.verdict(series, rival, column) for rival in rivals for column in columns]
            mean = self.estimate(series, columns[0]).value * (1 if columns[0].higher_is_better else -1)
            return verdicts.count(BETTER) - verdicts.count(WORSE), -math.inf if math.isnan(mean) else mean

        return sorted(methods, key=standing, reverse=True) if columns else methods

    @cached_property
    def groups(self) -> list[list[Series]]:
        """The methods that can be ranked together. The largest group comes first."""
        groups: list[list[Series]] = []
        for series in self.view.series:
            group = next((group for group in groups if not any(self.mismatch(series, other) for other in group)), None)
            if group is None:
                groups.append([series])
            else:
                group.append(series)
        return sorted(groups, key=len, reverse=True)

    @property
    def mismatched(self) -> list[str]:
        """All in which any two methods' evaluations differ, without their values."""
        phrases = (phrase for phrases in self._mismatches.values() for phrase in phrases)
        return list(dict.fromkeys(phrase.partition(" (")[0] for phrase in phrases))

    @cached_property
    def _mismatches(self) -> dict[tuple[SeriesKey, SeriesKey], list[str]]:
        evaluations = {series.key: Evaluation.of(self.view, series) for series in self.view.series}
        return {
            (first, second): mismatches(evaluations[first], evaluations[second])
            for first, second in product(evaluations, repeat=2)
        }


def compare_methods(view: View) -> list[MethodComparison]:
    """Return the comparison on each data set that has methods, in the columns that the style chooses."""
    views = {name: part for name, part in view.datasets.items() if part.series}
    if not views and view.style.names.table.columns:
        raise SlotlensError("These results hold no slots, and so no main table whose columns could be chosen.")
    columns = choose_columns(list(views.values()), view.style.names.table.columns)
    return [MethodComparison(name, part, chosen) for (name, part), chosen in zip(views.items(), columns, strict=True)]


def all_methods(view: View) -> list[Series]:
    """Return the methods of all data sets, each once."""
    methods: dict[SeriesKey, Series] = {}
    for part in view.datasets.values():
        for series in part.series:
            methods.setdefault(series.key, series)
    return list(methods.values())


def compares_methods(view: View) -> bool:
    """Return whether the report sets methods side by side. A study has its ranking, unless it is given a baseline."""
    return len(all_methods(view)) > 1 and not (view.is_brief and view.style.names.table.baseline is None)


def opens_with_winners(view: View) -> bool:
    """Return whether the report opens with who beats whom. One strategy against sequential opens with forgetting."""
    recovered = (key[-1].endswith("_recovered") for key in view.results.row_numbers)
    is_recovery = len(all_methods(view)) == 2 and any(recovered)
    return compares_methods(view) and not (is_recovery and view.style.names.table.baseline is None)


def find_method(view: View, name: str | None, noun: str = "baseline") -> Series | None:
    """Return the method that a user named: by its model, strategy, `model/strategy`, or the name that is printed."""
    if name is None:
        return None
    methods = all_methods(view)
    keys = {
        series.key
        for part in view.datasets.values()
        for series in select_series(part.series, [name], part.results.table("lineages"))
    }
    matches = [series for series in methods if series.key in keys]
    matches = matches or [series for series in methods if series.label == name]
    if len(matches) == 1:
        return matches[0]
    if not methods:
        raise SlotlensError(f"These results hold no slots, and so no method to be the {noun}.")
    models = [series.model for series in methods]
    valid = [series.model if models.count(series.model) == 1 else "/".join(series.key) for series in matches or methods]
    problem = f"The {noun} {name!r} names several methods." if matches else f"There is no {noun} {name!r}."
    raise SlotlensError(f"{problem} {suggest(name, valid)}")


def comparison_frame(view: View, method: str | None = None) -> pd.DataFrame:
    """Tabulate the differences. Each method is set against the style's baseline, or else each pair is given once."""
    subject, baseline = find_method(view, method, "method"), find_method(view, view.style.names.table.baseline)
    rows = [
        _frame_row(comparison, series, other, column)
        for comparison in compare_methods(view)
        for series, other in _pairs(comparison.ranked, subject, baseline)
        for column in comparison.columns
    ]
    return pd.DataFrame(rows, columns=list(ComparisonRow._fields))


def _pairs(
    ranked: Sequence[Series], subject: Series | None, baseline: Series | None
) -> Iterator[tuple[Series, Series]]:
    for pair in combinations(ranked, 2):
        for series, other in (pair, pair[::-1]):
            if (subject is None or series.key == subject.key) and (baseline is None or other.key == baseline.key):
                yield series, other
                break


def _frame_row(comparison: MethodComparison, series: Series, other: Series, column: MainColumn) -> ComparisonRow:
    difference = comparison.difference(series, other, column)
    estimate, reference = comparison.estimate(series, column), comparison.estimate(other, column)
    mismatch = comparison.mismatch(series, other)
    if not mismatch and not is_at_equal_n(comparison.view, column):
        mismatch = "the number of slots"
    return ComparisonRow(
        dataset=comparison.dataset,
        method=series.csv_label,
        baseline=other.csv_label,
        column=column.name,
        difference=difference.value,
        low=difference.low,
        high=difference.high,
        interval=difference.interval,
        verdict=comparison.verdict(series, other, column),
        mean=estimate.value,
        std=estimate.deviation,
        seeds=len(series.seeds),
        baseline_mean=reference.value,
        baseline_std=reference.deviation,
        baseline_seeds=len(other.seeds),
        n=estimate.n,
        note=mismatch and f"They differ in {mismatch}.",
    )


def describe_intervals(kinds: Iterable[str], units: str) -> str:
    """Return the sentence on how the intervals of some differences were made, or "" if they have none."""
    kinds = set(kinds)
    phrases = {WELCH: "Welch's, over seeds", PAIRED_SEEDS: "Student's, over paired seeds"}
    parts = [phrase for kind, phrase in phrases.items() if kind in kinds]
    if kinds & {PAIRED_IMAGES, WIDEST}:
        parts.append(f"over {units}, since one seed says nothing of another training run")
    return f"The 95% intervals are {'; or '.join(parts)}." if parts else ""
