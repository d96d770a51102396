"""Tables of the paper's three measures: inter-task similarity, purity and slow-mode rho, with their controls.

Inter-task similarity is a slot's mean cosine to its k nearest slots of other task pairs. Purity is the share of a
slot's k nearest neighbours that have its label. Slow-mode rho is Spearman's correlation between two slots' update
gates. A task pair is one task's images, seen by one checkpoint.

A `View` looks up the values by series, a model under a strategy, and by variant: `PAPER` as published, or a control.
`view.compared` gives the variant at equal n, if the models differ in their number of slots. In `make_table`, the number
counts the leading columns of labels.
"""

from slotlens.analyses.columns import (
    ALL,
    DIFFERENT,
    LAST_ITERATION,
    NO_TWINS,
    PAPER,
    PURITY,
    SAME,
    SIMILARITY,
    SLOW_MODE_RHO,
    STANDARDISED,
)
from slotlens.analyses.controls import get_control, variant_name, variants_of
from slotlens.reports import captions
from slotlens.reports.series import checkpoint_mark
from slotlens.reports.tables.cells import Cell, Column, Header, Table, label_key, make_table, value_cell
from slotlens.reports.text import RHO, capitalise, join_words
from slotlens.reports.view import View
from slotlens.store.schema import UNTRAINED

BASELINES_BY_FACTOR = captions.details(
    "Where the same images are pooled at several checkpoints, the untrained network and raw pixels are measured by "
    "factor only."
)


def task_pairs_table(view: View) -> Table:
    """Build the table of how far task pairs lie apart: pooled at every k, and for each task pair at the headline k."""
    variant = view.compared(PAPER)
    rows = []
    for series in view.series:
        if len(series.pairs) == 1:  # its purity is 1 by definition
            continue
        pairs_and_ks = [(ALL, k) for k in view.results.ks] + [(pair, view.k) for pair in series.pairs]
        for pair, k in pairs_and_ks:
            similarity = value_cell(view, series, SIMILARITY, variant, pair, "task_pair", k, interval=True)
            purity = value_cell(view, series, PURITY, variant, pair, "task_pair", k, interval=True)
            rows.append([series.marked_label, pair, str(k), similarity, purity, purity.estimate.n_text])
    header: Header = [
        "Model",
        "Task pair",
        "k",
        Column("Similarity", "Inter-task similarity"),
        Column("Purity", "Purity by task pair"),
        "n",
    ]
    caption = (
        "How far task pairs lie apart, over n slots.",
        captions.SIMILARITY_EXPLAINED,
        captions.PURITY_EXPLAINED,
        captions.notation(view),
        captions.equal_n(view),
        captions.uncertainty(view),
        captions.marks(view),
        captions.setting(view),
    )
    return make_table(header, 3, rows, *caption)


def purity_table(view: View) -> Table:
    """Build the table of the headline purity by each label, beside the paper's and that without identical objects."""
    rows = [
        [
            series.marked_label,
            capitalise(view.names.factor(by)),
            Cell.of(view.purity(series, by), PURITY, interval=True),
            Cell.of(view.chance(series, PURITY, view.headline(by), by, view.k), PURITY),
            Cell.of(view.purity_ceiling(series, by), PURITY),
            value_cell(view, series, PURITY, view.compared(PAPER), ALL, by, view.k),
            value_cell(view, series, PURITY, view.compared(NO_TWINS), ALL, by, view.k, interval=True),
            Cell.of(view.chance(series, PURITY, NO_TWINS, by, view.k), PURITY),
            f"{view.n_slots(series, compared=True):,}",
        ]
        for series in view.series
        for by in view.labels
        if view.purity(series, by).exists
    ]
    header: Header = [
        "Model",
        Column("By", "Label"),
        "Purity",
        "Chance",
        "Ceiling",
        variant_name(PAPER),
        Column("Without twins", "Purity", group=variant_name(NO_TWINS)),
        Column("Chance without twins", "Chance", group=variant_name(NO_TWINS)),
        "n",
    ]
    caption = (
        f"Purity at k = {view.k} among n slots.",
        captions.PURITY_EXPLAINED,
        captions.neighbours(view),
        _explain_ceiling(view),
        captions.details(f"{variant_name(PAPER)}: any other slot may be a neighbour."),
        captions.controls([NO_TWINS]),
        captions.factors(view),
        captions.equal_n(view),
        captions.uncertainty(view),
        captions.marks(view),
        captions.setting(view),
    )
    return make_table(header, 2, rows, *caption)


def _explain_ceiling(view: View) -> str:
    has_ceiling = any(view.purity_ceiling(series, by).exists for series in view.series for by in view.labels)
    return captions.CEILING_EXPLAINED if has_ceiling else ""


def controls_table(view: View) -> Table:
    """Build the table of similarity and purity, with a row for each control that was computed."""
    variants = [variant for variant in variants_of(PURITY) if view.has_tasks or not get_control(variant).needs_tasks]
    rows = []
    for series in view.series:
        for variant in variants:
            cells = [value_cell(view, series, SIMILARITY, variant, ALL, "task_pair", view.k)]
            cells += [value_cell(view, series, PURITY, variant, ALL, by, view.k) for by in view.labels]
            largest = max((cell.estimate for cell in cells), key=lambda estimate: estimate.n)
            rows.append([series.marked_label, variant_name(variant), *cells, largest.n_text])
    purity_columns = [Column(label_key(by), capitalise(view.names.factor(by)), group="Purity by") for by in view.labels]
    header: Header = ["Model", Column("Variant", "Condition"), "Similarity", *purity_columns, "n"]
    labels = join_words([view.names.factor(by) for by in view.labels])
    computed = set(view.results.measurements["variant"])
    caption = (
        f"{'Inter-task similarity, and purity' if view.has_tasks else 'Purity'} by {labels}, at k = {view.k}, over n "
        "slots.",
        captions.controls([variant for variant in variants if variant in computed]),
        captions.details("A dash stands for a value that does not apply, or would rest on too few slots."),
        BASELINES_BY_FACTOR if captions.pools_checkpoints(view) and UNTRAINED in computed else "",
        captions.explain_seeds(view),
        captions.marks(view),
        captions.setting(view),
    )
    return make_table(header, 2, rows, *caption)


def slow_modes_table(view: View) -> Table:
    columns = {
        Column("Same", "Same", group="Mean gates"): (PAPER, SAME),
        Column("Different", "Different", group="Mean gates"): (PAPER, DIFFERENT),
        Column("Same, last", "Same", group="Last iteration"): (LAST_ITERATION, SAME),
        Column("Different, last", "Different", group="Last iteration"): (LAST_ITERATION, DIFFERENT),
        Column("Same, untrained", "Untrained", group="Controls, same"): (UNTRAINED, SAME),
        Column("Same, std.", "Standardised", group="Controls, same"): (STANDARDISED, SAME),
    }
    rows = []
    for series in view.series:
        for pair in view.measured(series, SLOW_MODE_RHO):
            if pair != ALL:
                cells = [value_cell(view, series, SLOW_MODE_RHO, variant, pair, by) for variant, by in columns.values()]
                rows.append([series.label, pair + checkpoint_mark(pair), *cells, cells[0].estimate.n_text])
    opening = captions.sentences(
        f"Spearman's {RHO} between two slots' update gates, for objects with the same factors (n pairs) and with "
        "different ones.",
        captions.details(
            f"Slow-mode {RHO} is a mean over pairs of slots, and has no value where there are too few. The "
            "update gates are averaged over iterations."
        ),
        captions.controls([LAST_ITERATION, UNTRAINED, STANDARDISED]),
    )
    caption = (
        opening,
        captions.notation(view),
        captions.explain_seeds(view),
        captions.marks(view),
        captions.setting(view),
    )
    return make_table(["Model", "Task pair", *columns, "n"], 2, rows, *caption)
