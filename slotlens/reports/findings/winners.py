"""Who beats whom: the findings with which a store's report opens.

Each sets one method against another, in the columns of the main table. With a baseline, every method is set against
that. Otherwise the method with the most wins is set against the others.

A method is a `Series` of the results, a `View`. A `MethodComparison` has the methods' differences on one data set.
"""

from collections import defaultdict
from collections.abc import Iterator

from slotlens._utils.front_end import option
from slotlens.reports.captions import sentences
from slotlens.reports.estimates import Estimate, supported_decimals
from slotlens.reports.findings.rules import Finding, Message, Question, Rule, Verdict
from slotlens.reports.methods import comparison as verdicts
from slotlens.reports.methods.columns import MainColumn, lower_first, printed_units
from slotlens.reports.methods.comparison import MethodComparison, compare_methods, describe_intervals, find_method
from slotlens.reports.series import Series
from slotlens.reports.text import format_count, join_words
from slotlens.reports.view import View
from slotlens.store.schema import GIVEN

EVIDENCE = ("main",)
OPENINGS = {
    verdicts.BETTER: "is better in",
    verdicts.WORSE: "is worse in",
    verdicts.HIGHER: "is higher in",
    verdicts.LOWER: "is lower in",
    verdicts.NO_INTERVAL: "differs, without an interval, in",
}


def ask_who_wins(view: View) -> Iterator[Question | Message]:
    named = find_method(view, view.style.names.table.baseline)
    comparisons = compare_methods(view)
    if all(len(comparison.view.series) == 1 for comparison in comparisons):
        methods = [f"{part.view.series[0].label} on {part.dataset}" for part in comparisons]
        text = f"No two methods are ranked together, since each has a data set of its own: {join_words(methods)}."
        yield Message(f"{text} Extract them on the same data, under one {option('dataset')}.", is_warning=True)
        return
    for comparison in comparisons:
        where = f" on {comparison.dataset}" if len(comparisons) > 1 else ""
        if named is None:
            yield from _ask_leaders(comparison, where)
            continue
        baseline = comparison.series(named.key)
        findings = [
            Finding(series.label, Verdict.UNDECIDED, f"{named.label} was not extracted{where}.")
            if baseline is None
            else _answer(comparison, series.label, series, baseline)
            for series in comparison.ranked
            if series != baseline
        ]
        yield Question(f"Does a method beat {named.label}{where}?", findings, EVIDENCE)


def _ask_leaders(comparison: MethodComparison, where: str) -> Iterator[Question]:
    """Set each group's leader against the rest of it. The first leader also meets those that it is not ranked with."""
    first, *others = ([series for series in comparison.ranked if series in group] for group in comparison.groups)
    for leader, *rivals in ([series for group in (first, *others) for series in group], *others):
        findings = [_answer(comparison, f"Against {rival.label}", leader, rival) for rival in rivals]
        yield Question(f"Does {leader.label} beat the other methods{where}?", findings, EVIDENCE)


def _answer(comparison: MethodComparison, subject: str, series: Series, other: Series) -> Finding:
    if mismatch := comparison.mismatch(series, other):
        text = (
            f"{series.label} and {other.label} are not ranked together, since they differ in {mismatch}. Extract them "
            f"with the same data and options, or name each kind of evaluation with {option('dataset')}."
        )
        return Finding(subject, Verdict.UNDECIDED, text, f"They are not ranked together: they differ in {mismatch}.")

    columns: dict[str, list[MainColumn]] = defaultdict(list)
    for column in comparison.columns:
        columns[comparison.verdict(series, other, column)].append(column)
    parts: list[str] = []
    for verdict, opening in OPENINGS.items():
        if quoted := [_quote(comparison, series, other, column) for column in columns[verdict]]:
            name = "It" if parts or subject == series.label else series.label
            parts.append(f"{name} {opening} {join_words(quoted)}.")
    if columns[verdicts.UNDECIDED]:
        parts.append(f"There is no clear difference in {_list_headings(columns[verdicts.UNDECIDED])}.")
    if left_out := [*columns[verdicts.MISSING], *columns[verdicts.NOT_COMPARABLE]]:
        parts.append(f"There is no comparison in {_list_headings(left_out)}.")
    kinds = [comparison.difference(series, other, column).interval for column in comparison.columns]
    parts.append(_describe_samples(comparison, series, other))
    parts.append(describe_intervals(kinds, comparison.view.results.units))
    if columns[verdicts.NO_INTERVAL] and not any(kinds):
        parts.append("An interval needs two seeds or more of each.")
    if any((comparison.view.rows("lineages", side)["matching"] == GIVEN).any() for side in (series, other)):
        parts.append("Imported slots do not record their images, which are taken to be the same.")
    return Finding(subject, _overall(columns), sentences(*parts), _count_outcomes(columns))


def _describe_samples(comparison: MethodComparison, series: Series, other: Series) -> str:
    """Say which checkpoint, and how many seeds and images, the differences rest on."""
    view = comparison.view
    seeds = format_count(len(series.seeds), "seed")
    seeds += " each" if len(series.seeds) == len(other.seeds) else f" against {len(other.seeds)}"
    images = format_count(view.rows("lineages", series)["most_images"].max(), "image")
    if not view.has_tasks:
        return f"This rests on {seeds} and {images}."
    pair = comparison.final_pairs[series].replace("seen/", "the mean over tasks at ")
    return f"This rests on {seeds} and {images} a task. Scores are those of {pair}, unless they name another."


def _count_outcomes(columns: dict[str, list[MainColumn]]) -> str:
    n_better, n_worse = len(columns[verdicts.BETTER]), len(columns[verdicts.WORSE])
    measures = format_count(sum(map(len, columns.values())), "measure")
    return f"Of {measures}, it is clearly better in {n_better} and clearly worse in {n_worse}."


def _overall(columns: dict[str, list[MainColumn]]) -> Verdict:
    undecided = [*columns[verdicts.UNDECIDED], *columns[verdicts.NO_INTERVAL]]
    if not columns[verdicts.BETTER]:
        return Verdict.NO if columns[verdicts.WORSE] else Verdict.UNDECIDED
    is_open = any(column.higher_is_better is not None for column in undecided)
    return Verdict.PARTLY if is_open or columns[verdicts.WORSE] else Verdict.YES


def _list_headings(columns: list[MainColumn]) -> str:
    return join_words([lower_first(column.heading) for column in columns])


def _quote(comparison: MethodComparison, series: Series, other: Series, column: MainColumn) -> str:
    scale, decimals = printed_units(comparison.view, column)
    difference = Estimate.of_difference(comparison.difference(series, other, column)).scaled(scale)
    decimals = supported_decimals(difference.sizes, decimals)
    interval = f" {difference.interval_text(decimals)}" if difference.has_interval else ""
    return f"{lower_first(column.heading)} ({difference.signed_text(decimals)}{interval})"


WHO_WINS = Rule(
    ask_who_wins,
    "best",
    (
        "A method is better in a column if the 95% interval of its difference lies wholly on the good side of zero.",
        "The answer is Yes if it is better in every column, In part if in some, and No if in none while it is worse in "
        "one.",
        "Unrelated runs get Welch's interval over their seeds. Runs that start from one checkpoint are paired by seed.",
        "With one seed each, the interval is over images or clips. Scores are paired image by image, and other "
        "measures get the widest interval that their own two allow. One seed against several has no interval.",
        "No interval is corrected for the number of comparisons.",
    ),
    spans_datasets=True,
)
