"""Cells and tables. A table's CSV file keeps fixed names and digits, and its printed form is for a reader.

The modules beside this one build a `Table` from a `View` of the results, and `typesetting` writes it. A number in it is
an `Estimate`: one value of a series (a model under a strategy), with its interval or its deviation over seeds.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import NamedTuple

import numpy as np

from slotlens.reports.captions import sentences, without_values
from slotlens.reports.estimates import Estimate, distinct_decimals, supported_decimals
from slotlens.reports.series import Series
from slotlens.reports.text import DASH
from slotlens.reports.view import View

DEFAULT_DECIMALS = 3
TASK_COLUMNS = ("Task pair", "Trained")


class Column(NamedTuple):
    key: str
    """The column's name in the CSV file."""
    heading: str
    group: str = ""
    """Neighbouring columns of one group share a further heading above theirs."""


Header = list[str | Column]
"""A plain string is both the name and the heading of its column."""


class Cell(str):
    """A cell's text in the CSV file. It keeps its estimate, so that it can be printed with other digits."""

    estimate: Estimate
    measure: str
    decimals: int
    interval: bool
    bold: bool
    form: Callable[[Estimate, int], str] | None

    @classmethod
    def of(
        cls,
        estimate: Estimate,
        measure: str,
        decimals: int = DEFAULT_DECIMALS,
        *,
        interval: bool = False,
        bold: bool = False,
        form: Callable[[Estimate, int], str] | None = None,
    ) -> "Cell":
        """Make a cell. A table prints all cells of one `measure` with the same digits.

        `form` prints one part of a difference, in place of `Estimate.text`.
        """
        cell = cls(form(estimate, decimals) if form else estimate.text(decimals, interval=interval))
        cell.form = form
        cell.estimate, cell.measure, cell.decimals, cell.interval = estimate, measure, decimals, interval
        cell.bold = bold and estimate.exists
        return cell

    def with_decimals(self, decimals: int) -> "Cell":
        return Cell.of(self.estimate, self.measure, decimals, interval=self.interval, bold=self.bold, form=self.form)


@dataclass(frozen=True)
class Table:
    header: Sequence[str | Column]
    rows: list[list[str]]
    label_columns: int
    """This many leading columns hold words. The others hold numbers."""
    caption: str
    is_ranking: bool = False
    """Whether the page shows it at its top, among the findings on which series is the best."""
    is_main: bool = False
    """Whether it is a paper's main table. That keeps its decimals and empty columns, and is cut if it is too wide."""
    rule_above: int | None = None
    """The number of a row that a line sets off from those above."""

    @property
    def columns(self) -> list[Column]:
        return [column if isinstance(column, Column) else Column(column, column) for column in self.header]

    @property
    def groups(self) -> list[tuple[str, int]]:
        """Each group's heading and number of columns, from left to right. The list is empty if none has a heading."""
        runs = [(group, len(list(run))) for group, run in groupby(column.group for column in self.columns)]
        return runs if any(group for group, _ in runs) else []

    @property
    def flat_header(self) -> list[str]:
        """The headings in one line, for formats that have no groups."""
        return [f"{column.group}: {column.heading}" if column.group else column.heading for column in self.columns]

    def printed(self) -> "Table":
        """Return the table without its empty columns, and with the digits that each measure's uncertainty supports."""
        by_measure = defaultdict(list)
        for cell in (cell for row in self.rows for cell in row if isinstance(cell, Cell)):
            by_measure[cell.measure].append(cell)
        decimals = {
            measure: _choose_decimals(cells, may_drop=not self.is_main) for measure, cells in by_measure.items()
        }
        for column in zip(*self.rows, strict=True):
            cells = [cell for cell in column if isinstance(cell, Cell) and not cell.form]
            for best in filter(is_bold, cells):  # a bold value must not print like one that it beats
                rivals = [cell.estimate.value for cell in cells if cell.measure == best.measure and not cell.bold]
                decimals[best.measure] = distinct_decimals(best.estimate.value, rivals, decimals[best.measure])
        kept = [
            index
            for index in range(len(self.header))
            if index < self.label_columns or self.is_main or any(row[index] != DASH for row in self.rows)
        ]
        rows = [
            [cell.with_decimals(decimals[cell.measure]) if isinstance(cell, Cell) else cell for cell in row]
            for row in self.rows
        ]
        return replace(self, rows=rows).only(kept[self.label_columns :])

    def only(self, columns: Sequence[int]) -> "Table":
        """Return the table with its label columns, and of the others those with these numbers."""
        kept = [*range(self.label_columns), *columns]
        rows = [[row[index] for index in kept] for row in self.rows]
        return replace(self, header=[self.header[index] for index in kept], rows=rows)


def make_table(
    header: Sequence[str | Column], label_columns: int, rows: Sequence[Sequence[str]], *caption: str
) -> Table:
    """Make a table of the rows that hold any number. `caption` is its sentences, of which empty ones are skipped."""
    filled = [list(row) for row in rows if any(cell != DASH for cell in row[label_columns:])]
    return Table(header, filled, label_columns, sentences(*caption))


def value_cell(
    view: View,
    series: Series,
    metric: str,
    variant: str,
    task_pair: str,
    by: str = "",
    k: int | None = None,
    *,
    interval: bool = False,
) -> Cell:
    """Look up a value as `View.estimate` does, and make its cell with the measure's number of decimals."""
    estimate = view.estimate(series, metric, variant, task_pair, by, k)
    return Cell.of(estimate, metric, view.decimals(metric), interval=interval)


def label_key(by: str) -> str:
    """Return the name of a label's column in a CSV file, which no style changes."""
    return "Task pair" if by == "task_pair" else by.capitalize()


def is_bold(cell: str) -> bool:
    return isinstance(cell, Cell) and cell.bold


def _choose_decimals(cells: list[Cell], *, may_drop: bool) -> int:
    """Choose the number of decimals for one measure's cells, from their printed margins.

    Decimals are added where a margin would print as 0. The third may be dropped if the median margin is 0.02 or more,
    unless a margin or the end of an interval would then print as 0.
    """
    default = cells[0].decimals
    printed = [cell for cell in cells if cell.interval or not np.isnan(cell.estimate.deviation)]
    margins = [cell.estimate.margin for cell in printed if cell.estimate.margin > 0]
    differences = [cell.estimate for cell in printed if cell.interval and (cell.bold or cell.form)]
    decimals = supported_decimals([*margins, *(size for estimate in differences for size in estimate.sizes)], default)
    if not may_drop or not margins or decimals != DEFAULT_DECIMALS or decimals != default:
        return decimals
    ends = [abs(end) for cell in cells if cell.interval for end in (cell.estimate.low, cell.estimate.high)]
    would_vanish = any(0 < size < 0.005 for size in (*margins, *ends))
    return default - 1 if np.median(margins) >= 0.02 and not would_vanish else default


def build_by_series(build: Callable[[View], Table], view: View) -> Table:
    """Build a table, and name in its caption the series that have no row. Without tasks, drop their label columns."""
    table = build(view)
    labels = {cell for row in table.rows for cell in row[: table.label_columns]}
    absent = [series for series in view.series if labels.isdisjoint([series.label, series.marked_label])]
    if len(absent) < len(view.series):
        table = replace(table, caption=sentences(table.caption, without_values(absent)))
    if view.has_tasks:
        return table
    dropped = [index for index, column in enumerate(table.columns[: table.label_columns]) if column.key in TASK_COLUMNS]
    kept = [index for index in range(len(table.header)) if index not in dropped]
    return replace(
        table,
        header=[table.header[index] for index in kept],
        rows=[[row[index] for index in kept] for row in table.rows],
        label_columns=table.label_columns - len(dropped),
    )
