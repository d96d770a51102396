"""Apply a `Measure` whose function takes a `SlotSet`, built in or from a plug-in, with intervals and controls.

The function's parameters decide how:

- Without `split`, `apply_pooled` calls it on all task pairs together, and again on halves of the images for the
  intervals. It returns one value per slot, or one number.
- With `split`, `apply_per_task_pair` calls it once within each task pair, so that it can fit a model. It may then also
  return a `split.score(...)`, a dict of results by variant, or None for a factor that it does not apply to. A plain
  number gets no interval.

A `SlotSet` is slot vectors with a table of their labels. The pool is that of all chosen task pairs, each one task's
images seen by one checkpoint. A control measures other slots in its place, such as an untrained network's, and its rows
have their own `variant`. `by` names a factor, such as the object's shape. Both functions return a `metrics` table.
The `AnalysisContext` has one run's pool. Where models' pools differ in size, its `equal_n` is the size to cut each to.
"""

import inspect
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from slotlens._utils.user_code import catch_user_errors
from slotlens.analyses.columns import ALL, CHANCE, PLAIN, SHUFFLED
from slotlens.analyses.context import AnalysisContext
from slotlens.analyses.controls import CONTROLS, Control, at_equal_n, pooled_controls, under_control
from slotlens.analyses.controls.pools import first_pair_of_each_task, shuffle_labels
from slotlens.analyses.measurements import LeftOut, Measurement, NotMeasurableError, as_table
from slotlens.analyses.splits import Score, Split, mean_statistic, tabulate_scores
from slotlens.errors import SlotlensError, suggest
from slotlens.measures.intervals import margin_between
from slotlens.measures.search.products import map_on_cores
from slotlens.plugins import Measure, definition
from slotlens.store.cache import Tables
from slotlens.store.schema import UNTRAINED
from slotlens.store.slot_set import SlotSet

RANGE_TOLERANCE = 1e-4
HINT_FOR_PARTS = (
    "It must also work on a part of the slots, for its intervals and controls. Return NaN where it cannot, "
    "or give the Measure each_task_pair=False or controls=()."
)
Scorer = Callable[[SlotSet, Split], Iterable[Score | LeftOut]]
"""A function that yields the named scores of one task pair's slots."""


@dataclass(frozen=True)
class MeasureFunction:
    """A measure's function: which arguments it takes, how it is called, and the checks of what it returns."""

    name: str
    measure: Measure
    is_builtin: bool = False
    """Whether it is slotlens's own. A plug-in's function gets read-only slots, and its failures are explained."""

    @property
    def takes_by(self) -> bool:
        return "by" in self._parameters

    @property
    def takes_k(self) -> bool:
        return "k" in self._parameters and "k" not in self.measure.settings

    @property
    def takes_split(self) -> bool:
        """Whether it needs a train/test split. A `split` with a default or a setting means something else."""
        parameters = list(self._parameters.values())[1:]
        is_required = any(
            parameter.name == "split" and parameter.default is parameter.empty for parameter in parameters
        )
        return is_required and "split" not in self.measure.settings

    @property
    def title(self) -> str:
        """The opening of a message about the function."""
        return f"The measure {self.name!r} ({definition(self.measure.function)})"

    def __call__(self, slot_set: SlotSet, by: str, k: int | None, hint: str, **arguments: Any) -> Any:
        """Call the function with its settings, and with `by` and `k` unless empty. `hint` ends an error message."""
        arguments = {**self.measure.settings, **arguments}
        if by:
            arguments["by"] = by
        if k:
            arguments["k"] = k
        if self.is_builtin:
            return self.measure.function(slot_set, **arguments)
        with catch_user_errors(f"The measure {self.name!r}", hint):
            return self.measure.function(slot_set.read_only(), **arguments)

    def as_values(self, returned: Any, n_slots: int) -> np.ndarray:
        """Return the function's result as float64, of shape () or (n_slots,), with NaN where it has no value."""
        if isinstance(returned, pd.Series) and len(returned) == n_slots:
            returned = self._in_order_of_rows(returned)
        values = np.ma.asarray(returned.detach().cpu().double().numpy() if hasattr(returned, "detach") else returned)
        is_numeric = values.dtype.kind in "biuf"
        if not is_numeric or values.shape not in ((), (n_slots,)):
            what = f"the shape {values.shape}" if is_numeric else f"a {type(returned).__name__}"
            raise SlotlensError(
                f"{self.title} returned {what}. Return one number, or one for each of the {n_slots} slots."
            )
        return np.ma.filled(values.astype(np.float64), np.nan)

    def _in_order_of_rows(self, series: pd.Series) -> np.ndarray:
        """Join a Series to the slots by its index, which must be that of `slot_set.rows`, in any order."""
        if set(series.index) != set(range(len(series))):
            raise SlotlensError(
                f"{self.title} returned a Series whose index is not that of slot_set.rows. Keep that index; "
                "or, if the values are in the order of the slots, return its .to_numpy()."
            )
        series = series.sort_index()
        return series.to_numpy(float, na_value=np.nan) if is_numeric_dtype(series) else series.to_numpy()

    def check_range(self, values: np.ndarray) -> None:
        low, high = self.measure.range
        outside = values[np.isinf(values) | (values < low - RANGE_TOLERANCE) | (values > high + RANGE_TOLERANCE)]
        if len(outside):
            raise SlotlensError(
                f"{self.title} returned {outside[0]:g}, which is not finite or is outside its range. "
                "Return NaN where there is no value, or correct the range."
            )

    def controls(self, available: list[Control], default: list[str]) -> list[Control]:
        """Return the controls that the measure names, or else the `default` ones."""
        by_id = {control.id: control for control in available}
        variants = default if self.measure.controls is None else self.measure.controls
        for variant in variants:
            if variant not in by_id:
                raise SlotlensError(
                    f"The measure {self.name!r} names no control {variant!r}. {suggest(variant, by_id)}"
                )
        return [by_id[variant] for variant in variants]

    @cached_property
    def _parameters(self) -> Mapping[str, inspect.Parameter]:
        return inspect.signature(self.measure.function).parameters


def apply_pooled(function: MeasureFunction, context: AnalysisContext) -> Tables:
    """Apply a measure to the pool and its controls. One by factor also gets `shuffled` labels, as its chance level."""
    k = context.headline_k if function.takes_k else None
    rows: list[Measurement] = []
    for variant, pool in _pooled_variants(function, context):
        for by in pool.factors if function.takes_by else [""]:
            rows += _Application(function, variant, by, k).measurements(pool)
    return {"metrics": as_table(rows)}


def _pooled_variants(function: MeasureFunction, context: AnalysisContext) -> Iterator[tuple[str, SlotSet]]:
    yield PLAIN, context.pool
    if context.equal_n:
        yield at_equal_n(PLAIN), context.pool.subsample(context.equal_n)
    if function.takes_by:
        yield SHUFFLED, shuffle_labels(context.pool)
    available = pooled_controls()
    for control in function.controls(available, default=[control.id for control in available if control.is_default]):
        if (pool := context.control_pool(control)) is not None:
            yield control.id, pool


@dataclass(frozen=True)
class _Application:
    """A function with one variant, factor and k."""

    function: MeasureFunction
    variant: str
    by: str
    k: int | None

    def measurements(self, pool: SlotSet) -> Iterator[Measurement]:
        """Yield the pooled value and each task pair's, with intervals."""
        values, counts = self._means(pool, self.k, is_whole=self.variant == PLAIN)
        # The function is called anew on each half, since a slot's value may depend on the other slots.
        half_k = self.k and (self.k + 1) // 2
        first = [self._means(pool.take(half), half_k)[0] for half in pool.halves]
        second = [self._means(pool.take(~half), half_k)[0] for half in pool.halves]
        margins = margin_between(list(np.subtract(first, second)))
        for pair, value, count, margin in zip([ALL, *map(str, pool.pairs)], values, counts, margins, strict=True):
            if count or pair == ALL:
                row = Measurement(self.function.name, self.variant, pair, value, count, self.by, self.k)
                yield row.within(margin, *self.function.measure.range)

    def _means(self, pool: SlotSet, k: int | None, is_whole: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """Return the values and their n, each (1 + pairs,): first over all slots, and then over each task pair's.

        `is_whole` marks the call on the model's whole pool, the only one whose failures and range are checked.
        """
        masks = [np.ones(len(pool), dtype=bool), *(pool.groups == group for group in range(len(pool.pairs)))]
        result = self._call(pool, k, is_whole)
        if result.ndim:
            parts = [result[mask & ~np.isnan(result)] for mask in masks]
            means = [part.mean() if len(part) else np.nan for part in parts]
            return np.array(means), np.array([len(part) for part in parts])
        values, counts = np.full(len(masks), result), np.array([mask.sum() for mask in masks])
        for index in range(1, len(masks)):
            if not self.function.measure.each_task_pair:
                values[index], counts[index] = np.nan, 0
            elif counts[index] < len(pool):
                values[index] = self._call(pool.take(masks[index]), k, is_whole=False).mean()
        return values, counts

    def _call(self, pool: SlotSet, k: int | None, is_whole: bool) -> np.ndarray:
        """Call the function, for (rows,) or one number. A part of the slots that is too small, as for k, gives NaN."""
        if not len(pool):
            return np.array(np.nan)
        try:
            with warnings.catch_warnings():
                if not is_whole:
                    warnings.simplefilter("ignore")  # the whole pool has shown them once
                returned = self.function(pool, self.by, k, "Correct that line." if is_whole else HINT_FOR_PARTS)
        except SlotlensError as error:
            if error.__cause__ is not None:  # a failure of the function's own code, already explained
                raise
            if is_whole:
                raise SlotlensError(f"{self.function.title} failed: {error}") from error
            return np.array(np.nan)
        values = self.function.as_values(returned, len(pool))
        if is_whole:
            self.function.check_range(values)
        return np.where(np.isinf(values), np.nan, values)


def apply_per_task_pair(function: MeasureFunction, context: AnalysisContext) -> Tables:
    """Apply a measure to each task pair and to its controls, by default the untrained network."""
    k = context.headline_k if function.takes_k else None
    controls = function.controls([control for control in CONTROLS if control.pool], default=[UNTRAINED])
    # A plug-in's code need not be safe to run on several threads.
    results = score_task_pairs(partial(_scores, function, k), controls, context, parallel=function.is_builtin)
    return tabulate_scores(results, k)


def score_task_pairs(
    scorer: Scorer, controls: Sequence[Control], context: AnalysisContext, parallel: bool = True
) -> list[tuple[str, Score | LeftOut]]:
    """Return the scores of each task pair, and then those under each control, which takes each task once."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="sklearn")  # it warns of rare labels, which are allowed
        results = _score_pool(scorer, context.pool, parallel)
        if any(isinstance(result, Score) for _, result in results):
            for name_variant, pool in _control_pools(controls, context):
                for pair, result in _score_pool(scorer, pool, parallel):
                    if isinstance(result, Score) and result.variant != CHANCE:
                        results.append((pair, result._replace(variant=name_variant(result.variant))))
    return results


def _control_pools(
    controls: Sequence[Control], context: AnalysisContext
) -> Iterator[tuple[Callable[[str], str], SlotSet]]:
    """Yield each control's slots, after the function that names its variants."""
    if context.equal_n:
        yield at_equal_n, context.pool.subsample(context.equal_n)
    for control in controls:
        if (pool := context.control_pool(control)) is not None:
            yield partial(under_control, control.id), first_pair_of_each_task(pool) if pool.repeats_images else pool


def _score_pool(scorer: Scorer, pool: SlotSet, parallel: bool) -> list[tuple[str, Score | LeftOut]]:
    split, groups = Split.of(pool), pool.groups

    def score_pair(group: int) -> list[tuple[str, Score | LeftOut]]:
        rows = groups == group
        return [(str(pool.pairs[group]), result) for result in scorer(pool.take(rows), split.take(rows))]

    by_pair = map_on_cores(score_pair, np.unique(groups)) if parallel else map(score_pair, np.unique(groups))
    return [result for results in by_pair for result in results]


def _scores(function: MeasureFunction, k: int | None, slot_set: SlotSet, split: Split) -> Iterator[Score | LeftOut]:
    """Call the function, once for each factor if it takes `by`, and name what it returns."""
    factors = [*slot_set.factors, *slot_set.continuous_factors] if function.takes_by else [""]
    if not factors:
        yield LeftOut(function.name, "The slots have no factor.")
    for by in factors:
        try:
            returned = function(slot_set, by, k, "Correct that line.", split=split)
        except NotMeasurableError as error:
            yield LeftOut(function.name, str(error))
            continue
        if returned is None:
            continue
        for variant, result in (returned if isinstance(returned, Mapping) else {PLAIN: returned}).items():
            yield _as_score(function, result, split).named(function.name, variant, by, *function.measure.range)


def _as_score(function: MeasureFunction, result: Any, split: Split) -> Score:
    if isinstance(result, Score):
        return result
    values = function.as_values(result, len(split.is_test))
    function.check_range(values)
    if values.ndim:
        return split.score(mean_statistic(values), ~np.isnan(values))
    return Score(float(values), np.array([np.nan]), len(split.is_test))
