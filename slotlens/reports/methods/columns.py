"""The columns of the main table: which values they can hold, and how an author names them.

A name is `METRIC[:BY][:VARIANT][@TASK_PAIR]`, in the words of `metrics.csv`: `fg_ari`, `fg_ari:attention`,
`purity:shape` or `fg_ari@E0/T1`. A metric alone stands for all the factors that it is taken by.

A `View` holds the analysed results of one data set, and a method is one of its `Series`: a model under a strategy.
"""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from slotlens._utils.front_end import option
from slotlens.analyses.columns import ALL, ATTENTION, EQUAL_N, LINEAR, PAPER, PLAIN, PURITY, SAMPLING_ERROR
from slotlens.analyses.comparison import ValueKey
from slotlens.analyses.controls import variant_name
from slotlens.analyses.results import ResultTables
from slotlens.errors import SlotlensError, suggest
from slotlens.reports.series import Series
from slotlens.reports.view import View
from slotlens.task_pairs import TaskPair

MAX_DEFAULT_LABELS = 4
DERIVED = {"_forgetting": False, "_recovered": True}
"""The endings of the metrics that follow from a score over tasks, and whether higher is better."""


class MainColumn(NamedTuple):
    """One value that each method may have on one data set."""

    name: str
    heading: str
    metric: str
    variant: str
    by: str
    task_pair: str
    """The author's choice. If it is empty, each method has its pooled value, or else its final one."""
    k: int | None
    decimals: int
    higher_is_better: bool | None
    is_share: bool
    """Whether it lies between -1 and 1, and so can be given in percent."""

    def key(self, view: View, series: Series, final: str) -> ValueKey:
        """Return the name of the series' value in this column. `final` is its `final_pair`."""
        variant = PAPER if self.variant == ATTENTION and is_scored_on_attention(view, series) else self.variant
        pairs = _measured(view.results).get((self.metric, self.by), {}).get(self.variant, [ALL])
        pair = self.task_pair or next((pair for pair in (ALL, final) if pair in pairs), "")
        return ValueKey(*series.key, self.metric, variant, pair or _latest(pairs), self.by)


def is_scored_on_attention(view: View, series: Series) -> bool:
    """Return whether a method's plain scores are those of its attention, since its decoder gives no masks."""
    return ATTENTION in set(view.rows("lineages", series).get("scored_masks", ()))


def final_pair(view: View, series: Series) -> str:
    """Return the task pair of a series' final scores: the mean over the tasks seen, if all of them were scored."""
    pairs = view.scored_pairs(series)
    latest = _latest(pairs or series.pairs)
    seen = f"seen/{latest.partition('/')[2]}"
    return seen if seen in pairs and seen != "seen/T0" else latest


def choose_columns(views: Sequence[View], names: Sequence[str]) -> list[list[MainColumn]]:
    """Return each data set's columns: those named, or else its leading scores and purity. Unknown names are refused.

    A data set that has no values under a name gets the columns of the first that has, and so shows dashes.
    """
    borrowed = {name: next(filter(None, (_columns_named(view, name) for view in views)), []) for name in names}
    for name in names:
        if not borrowed[name]:
            raise SlotlensError(f"There is no column {name!r}. {_hint(views, name)}")
    chosen = []
    for view in views:
        defaults = [*view.scores, *(f"{PURITY}:{by}" for by in view.labels[:MAX_DEFAULT_LABELS])]
        named = [_columns_named(view, name) or borrowed.get(name, []) for name in names or defaults]
        chosen.append(list({column.name: column for columns in named for column in columns}.values()))
    return chosen


def _columns_named(view: View, name: str) -> list[MainColumn]:
    base, pair = _split_pair(name)
    columns = []
    for (metric, by), variants in _measured(view.results).items():
        if base != metric and not base.startswith(f"{metric}:"):
            continue
        for suffix, variant in _variants(view, metric, by).items():
            full_name = _join(metric, by, suffix)
            if base in (full_name, _join(metric, suffix)) and (not pair or pair in variants[variant]):
                heading = _heading(view, metric, by, suffix)
                columns.append(
                    _make_column(view, full_name + (pair and f"@{pair}"), heading, metric, variant, by, pair)
                )
    return columns


def _variants(view: View, metric: str, by: str) -> dict[str, str]:
    """Return a measure's variants by their names, with the default also under "". Each is at equal n if it can be."""
    if by == "task_pair" and len(view.pairs) == 1:  # all slots have the same one
        return {}
    measured = _measured(view.results)[metric, by]
    variants = {
        variant: view.compared(variant) if view.compared(variant) in measured else variant
        for variant in measured
        if not variant.endswith(EQUAL_N)
    }
    defaults = [view.headline(by)] if metric == PURITY else [PAPER, PLAIN, LINEAR]
    default = next((variants[variant] for variant in defaults if variant in variants), None)
    return variants if default is None else {"": default} | variants


def _make_column(view: View, name: str, heading: str, metric: str, variant: str, by: str, pair: str) -> MainColumn:
    score, ending = _split_ending(metric)
    measure = view.results.measures.get(score)
    k = view.k if metric in _metrics_with_k(view.results) else None
    if measure is None:  # a count or a diagnostic
        return MainColumn(name, heading, metric, variant, by, pair, k, 3, None, is_share=False)
    is_share = ending == "_recovered" or (measure.range[0] >= -1 and measure.range[1] == 1)
    decimals = 3 if ending == "_recovered" else view.decimals(score)
    direction = DERIVED.get(ending, measure.higher_is_better)
    return MainColumn(name, heading, metric, variant, by, pair, k, decimals, direction, is_share)


def _heading(view: View, metric: str, by: str, variant: str) -> str:
    score, ending = _split_ending(metric)
    plain = score.replace("_", " ").capitalize().replace("iou", "IoU")
    label = view.names.measure(score) if score in view.results.measures else plain
    heading = label + ending.replace("_", " ")
    if by:
        is_label = by == "task_pair" or by in view.results.factors
        heading += f"{' by' if is_label else ','} {view.names.factor(by)}"
    return f"{heading}, {lower_first(variant_name(variant))}" if variant else heading


def lower_first(heading: str) -> str:
    """Return a heading as it stands within a sentence.

    >>> lower_first("Purity by shape"), lower_first("FG-ARI")
    ('purity by shape', 'FG-ARI')
    """
    return heading[0].lower() + heading[1:] if re.match(r"[A-Z][a-z-]+\b", heading) else heading


def is_at_equal_n(view: View, column: MainColumn) -> bool:
    """Return whether the methods' values rest on as many slots, where that matters, as it does to neighbours."""
    return column.k is None or not view.has_unequal_pools or column.variant.endswith(EQUAL_N)


def _hint(views: Sequence[View], name: str) -> str:
    """List the valid names: all forms of the metric if it is known, and otherwise the metrics."""
    base, _ = _split_pair(name)
    if columns := [(view, column) for view in views for column in _columns_named(view, base)]:
        pairs = (_measured(view.results)[column.metric, column.by][column.variant] for view, column in columns)
        return suggest(name, dict.fromkeys(f"{base}@{pair}" for listed in pairs for pair in listed))
    metric = base.partition(":")[0]
    measured = [(view, *key) for view in views for key in _measured(view.results)]
    forms = [
        _join(metric, by, suffix)
        for view, other, by in measured
        if other == metric
        for suffix in _variants(view, metric, by)
    ]
    if forms:
        return suggest(name, dict.fromkeys(forms))
    hint = suggest(name, dict.fromkeys(other for view, other, by in measured if _variants(view, other, by)))
    measure = views[0].results.measures.get(metric)
    if measure is not None and measure.on_request:
        return f"It is measured on request: analyse the store with {option('measures', metric)}. {hint}"
    return f"{hint} A factor or a variant follows a colon, as in purity:FACTOR or fg_ari:attention."


@lru_cache(maxsize=8)
def _measured(results: ResultTables) -> dict[tuple[str, str], dict[str, list[str]]]:
    """Index the task pairs that have a value, by metric and `by`, and then by variant."""
    rows = results.measurements
    rows = rows.loc[rows["value"].notna(), ["metric", "by", "variant", "task_pair"]].drop_duplicates()
    measured: dict[tuple[str, str], dict[str, list[str]]] = {}
    for metric, by, variant, pair in rows.to_numpy().tolist():
        if not metric.endswith(SAMPLING_ERROR):
            measured.setdefault((metric, by), {}).setdefault(variant, []).append(pair)
    return measured


@lru_cache(maxsize=8)
def _metrics_with_k(results: ResultTables) -> set[str]:
    rows = results.measurements
    return set(rows.loc[rows["k"].notna(), "metric"].unique())


def _latest(pairs: Sequence[str]) -> str:
    """Return the earliest task at the latest checkpoint; or, if none is a plain task pair, the first."""
    parsed = [TaskPair.parse(pair) for pair in pairs if re.fullmatch(r"E\d+/T\d+", pair)]
    return str(min(parsed, key=lambda pair: (-pair.trained, pair.evaluated))) if parsed else pairs[0]


def _split_pair(name: str) -> tuple[str, str]:
    name = re.sub(r"^mbo(?=$|[:@])", "mbo_i", name)  # papers that have no mBO-c say mBO
    match = re.fullmatch(r"(.+)@((?:E\d|seen|all).*)", name)
    return (match[1], match[2]) if match else (name, "")


def _split_ending(metric: str) -> tuple[str, str]:
    ending = next((ending for ending in DERIVED if metric.endswith(ending)), "")
    return metric.removesuffix(ending), ending


def _join(*parts: str) -> str:
    return ":".join(part for part in parts if part)


def printed_units(view: View, column: MainColumn) -> tuple[int, int]:
    """Return the factor by which a column's values are printed, and their number of decimals."""
    if view.style.names.table.percent and column.is_share:
        return 100, max(column.decimals - 2, 0)
    return 1, column.decimals
