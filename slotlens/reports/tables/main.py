"""The main table of a paper: methods in rows, and data sets and measures in columns.

A cell is a mean over seeds. With a baseline, two more rows give each other method's difference and its interval.

A method is a `Series` of the results, a `View`. A `MethodComparison` has the methods' values on one data set.
"""

from collections.abc import Iterator, Sequence
from functools import partial

from slotlens.analyses.columns import ALL, OTHER_IMAGES, PURITY, SCORES
from slotlens.analyses.comparison import PAIRED_SEEDS, Difference
from slotlens.analyses.datasets import merge_texts
from slotlens.reports import captions
from slotlens.reports.conventions import score_convention
from slotlens.reports.estimates import Estimate
from slotlens.reports.methods.columns import MainColumn, is_scored_on_attention, lower_first, printed_units
from slotlens.reports.methods.comparison import (
    MethodComparison,
    all_methods,
    compare_methods,
    describe_intervals,
    find_method,
    opens_with_winners,
)
from slotlens.reports.names import data_name
from slotlens.reports.series import Series
from slotlens.reports.tables.cells import Cell, Column, Header, Table, is_bold
from slotlens.reports.text import DASH, MINUS, format_range, join_words
from slotlens.reports.view import View

MAX_NAMED_GROUPS = 3


def main_table(view: View) -> Table:
    """Build the table. Every method has a row, even if all its cells are dashes."""
    comparisons, methods = compare_methods(view), all_methods(view)
    baseline = find_method(view, view.style.names.table.baseline)
    all_columns = [(comparison, column) for comparison in comparisons for column in comparison.columns]
    if not all_columns:
        return Table([], [], 0, "")
    header: Header = ["Method"]
    for comparison, column in all_columns:
        group = comparison.dataset if len(comparisons) > 1 else ""
        header.append(Column(f"{group}: {column.name}" if group else column.name, _heading(comparison, column), group))

    failed = {method for method in methods if any(_has_failed_seed(comparison, method) for comparison in comparisons)}
    rows = [
        [
            method.label + "*" * (method in failed),
            *(_mean_cell(comparison, column, method) for comparison, column in all_columns),
        ]
        for method in methods
    ]
    has_bold = any(is_bold(cell) for row in rows for cell in row)
    for method in methods:
        if baseline is not None and method != baseline:
            rows += _difference_rows(all_columns, method, baseline)
    caption = captions.sentences(
        _opening(view, comparisons),
        *_explain_scores(comparisons),
        _explain_purity(comparisons),
        "Bold: best, by the intervals of its differences." if has_bold else "",
        *_explain_intervals(comparisons, baseline, has_bold=has_bold),
        *(_explain_groups(comparison, is_named=len(comparisons) > 1) for comparison in comparisons),
        "* A seed did not learn the first task." if failed else "",
    )
    return Table(header, rows, 1, caption, is_ranking=opens_with_winners(view), is_main=True, rule_above=len(methods))


def _heading(comparison: MethodComparison, column: MainColumn) -> str:
    """Return a column's heading, with its task pair unless the caption gives that."""
    view = comparison.view
    pairs = {series: comparison.key(series, column).task_pair for series in view.series}
    named = [
        pair for series, pair in pairs.items() if column.task_pair or pair not in (ALL, comparison.final_pairs[series])
    ]
    return ", ".join([column.heading, *dict.fromkeys(named)]) if view.has_tasks else column.heading


def _has_failed_seed(comparison: MethodComparison, method: Series) -> bool:
    return comparison.view.has_tasks and method.model in comparison.view.results.failed_seeds


def _mean_cell(comparison: MethodComparison, column: MainColumn, method: Series) -> str:
    series = comparison.series(method.key)
    if series is None:
        return DASH
    scale, decimals = printed_units(comparison.view, column)
    estimate = comparison.estimate(series, column).scaled(scale)
    return Cell.of(estimate, column.name, decimals, bold=comparison.is_best(series, column))


def _difference_rows(
    all_columns: Sequence[tuple[MethodComparison, MainColumn]], method: Series, baseline: Series
) -> list[list[str]]:
    """Return the row of a method's differences, and that of their intervals if there are any."""
    values, intervals = [f"{method.label} {MINUS} {baseline.label}"], ["95% interval"]
    for comparison, column in all_columns:
        series, other = comparison.series(method.key), comparison.series(baseline.key)
        difference = comparison.difference(series, other, column) if series and other else Difference()
        scale, decimals = printed_units(comparison.view, column)
        cell = partial(Cell.of, Estimate.of_difference(difference).scaled(scale), column.name, decimals)
        values.append(cell(form=Estimate.signed_text))
        intervals.append(cell(form=Estimate.interval_text, interval=True))
    return [values, intervals] if set(intervals[1:]) != {DASH} else [values]


def _opening(view: View, comparisons: Sequence[MethodComparison]) -> str:
    """Return the caption's first sentence: the data, the units and the seeds."""
    data = []
    for comparison in comparisons:
        lineages, has_tasks = comparison.view.results.table("lineages"), comparison.view.has_tasks
        name = comparison.dataset
        if not name or (has_tasks and len(comparisons) == 1):
            name = join_words([data_name(text) for text in lineages["data"].unique()])
        data.append(f"{name} ({captions.count_images(comparison.view)})")
    units = ""
    columns = [column for comparison in comparisons for column in comparison.columns]
    if view.style.names.table.percent and any(column.is_share for column in columns):
        unscaled = list(dict.fromkeys(lower_first(column.heading) for column in columns if not column.is_share))
        units = ", in percent" + (f" except for {join_words(unscaled)}" if unscaled else "")
    counts = [len(series.seeds) for comparison in comparisons for series in comparison.view.series]
    seeds = f"mean ± standard deviation over {format_range(counts)} seeds" if max(counts) > 1 else "one seed"
    return f"Results on {join_words(data)}{units}: {seeds}."


def _explain_scores(comparisons: Sequence[MethodComparison]) -> Iterator[str]:
    """Yield the caption's sentences on the scores' task pairs, convention and masks, each once."""
    finals: list[str] = []
    conventions, on_attention = {}, []
    for comparison in comparisons:
        view = comparison.view
        scores = [column for column in comparison.columns if column.metric in SCORES]
        if view.has_tasks and not all(score.task_pair for score in scores):
            finals += comparison.final_pairs.values()
        if convention := score_convention(view, [score.metric for score in scores]):
            conventions[comparison.dataset] = [convention]
            yield captions.on_dataset(comparison.dataset, captions.Caption(details=convention.details))
            on_attention += [series.label for series in view.series if is_scored_on_attention(view, series)]
    if finals and all(pair.startswith("seen") for pair in finals):
        yield "Scores average all tasks after the last."
    elif finals:
        yield f"Scores are at {' or '.join(dict.fromkeys(finals))}."
    yield from merge_texts(conventions)
    if on_attention:
        yield f"The masks of {join_words(list(dict.fromkeys(on_attention)))} come from attention."


def _explain_purity(comparisons: Sequence[MethodComparison]) -> str:
    purities = [(part.view, column) for part in comparisons for column in part.columns if column.metric == PURITY]
    if not purities:
        return ""
    views = [view for view, _ in purities]
    is_among_others = [column.variant.startswith(OTHER_IMAGES) for _, column in purities]
    sizes = [view.n_slots(series, compared=True) for view in views for series in view.series]
    where = " in other images" if all(is_among_others) else ""
    pooled = ", pooled over checkpoints" if any(map(captions.pools_checkpoints, views)) else ""
    return captions.sentences(
        f"Purity: {format_range([view.k for view in views])} neighbours{where}, n = {format_range(sizes)} "
        f"slots{pooled}.",
        captions.PURITY_EXPLAINED,
        *(captions.on_dataset(view.results.dataset, captions.neighbours(view)) for view in views),
    )


def _explain_intervals(
    comparisons: Sequence[MethodComparison], baseline: Series | None, *, has_bold: bool
) -> Iterator[str]:
    """Yield how the intervals that are shown, or that bold rests on, were made."""
    kinds, has_unequal_seeds = set(), False
    for comparison in comparisons:
        methods = comparison.view.series
        pairs = [(series, other) for series in methods for other in methods if series != other]
        for column in comparison.columns:
            best = [series for series in methods if has_bold and comparison.is_best(series, column)]
            for series, other in pairs:
                if series in best or (baseline is not None and other.key == baseline.key):
                    kind = comparison.difference(series, other, column).interval
                    kinds.add(kind)
                    has_unequal_seeds |= kind == PAIRED_SEEDS and set(series.seeds) != set(other.seeds)
    yield describe_intervals(kinds, " or ".join(dict.fromkeys(part.view.results.units for part in comparisons)))
    if has_unequal_seeds:
        yield captions.details("A paired difference is over the seeds that both methods have.")


def _explain_groups(comparison: MethodComparison, *, is_named: bool) -> str:
    """Return the sentence that says which methods are not ranked together, and why."""
    first, *others = comparison.groups
    where = f" on {comparison.dataset}" if is_named else ""
    if not others:
        return ""
    if len(others) >= MAX_NAMED_GROUPS or len(first) > MAX_NAMED_GROUPS:
        return f"Not all methods are ranked together{where}: they differ in {join_words(comparison.mismatched)}."
    return " ".join(
        f"{join_words([series.label for series in group])} cannot be ranked with "
        f"{join_words([series.label for series in first])}{where}: they differ in "
        f"{comparison.mismatch(group[0], first[0]) or 'their evaluation'}."
        for group in others
    )
