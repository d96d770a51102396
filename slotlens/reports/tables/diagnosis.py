"""The table of why a score is low: what became of the objects and the slots, and which kind of error prevails.

A `View` holds the analysed results. There is a row for each series (a model under a strategy) and task pair.
"""

from slotlens._utils.outcomes import OBJECT_OUTCOMES, SIZES, SLOT_OUTCOMES
from slotlens.analyses.columns import PAPER
from slotlens.reports import captions
from slotlens.reports.tables.cells import Column, Header, Table, make_table
from slotlens.reports.text import capitalise, format_number
from slotlens.reports.view import View

GROUPS = (
    ("Share of objects", "objects", OBJECT_OUTCOMES),
    ("Share of slots", "slots", SLOT_OUTCOMES),
    ("FG-ARI", "fg_ari", ("precision", "recall")),
    ("mBO by size", "mbo", tuple(SIZES)),
)
COLUMNS = [Column(f"{prefix}_{name}", capitalise(name), group) for group, prefix, names in GROUPS for name in names]
"""Each one's key is its metric."""


def diagnosis_table(view: View) -> Table:
    """Build the table. It has so many columns that it leaves deviations and intervals to metrics.csv."""
    rows = []
    for series in view.series:
        for pair in view.measured(series, "objects_found"):
            means = (view.estimate(series, column.key, PAPER, pair).value for column in COLUMNS)
            rows.append([series.label, pair, *(format_number(mean, 2) for mean in means)])
    measures = view.results.measures
    definitions = [measures[column.key].caption for column in COLUMNS if column.key in measures]
    has_seeds = any(len(series.seeds) > 1 for series in view.series)
    header: Header = ["Model", "Task pair", *COLUMNS]
    caption = (
        "What became of the objects and of the slots, and which kind of error lowers the scores.",
        captions.details(*definitions),
        captions.notation(view),
        "Means over seeds." if has_seeds else "One seed.",
        captions.setting(view, slots=False),
    )
    return make_table(header, 2, rows, *caption)
