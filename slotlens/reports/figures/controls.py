"""A dot plot of purity beside its controls.

Purity is the share of a slot's k nearest slots with its label. A control, stored as a `variant`, repeats a measure with
one possible cause taken away: `OTHER_IMAGES` bars the slots of the same image or clip as neighbours. The
`DotPlot` looks its values up in the results, the `View`, for every series (a model under a strategy).
"""

from collections.abc import Iterator
from functools import partial

from slotlens.analyses.columns import NO_COPIES, OTHER_CLIPS, OTHER_IMAGES, PAPER, PURITY
from slotlens.analyses.controls import drawn_variants, variant_name, variants_of
from slotlens.reports import captions
from slotlens.reports.captions import sentences
from slotlens.reports.estimates import Estimate
from slotlens.reports.figures.display import Display
from slotlens.reports.figures.homogeneity import purity_estimate
from slotlens.reports.figures.plotting.dot_plot import DotPlot
from slotlens.reports.series import Series
from slotlens.reports.view import View


def purity_controls(view: View) -> Iterator[Display]:
    """Draw purity by each label, beside its controls."""
    purity = partial(purity_estimate, view)
    default_rows = drawn_variants(PURITY)
    if any(purity(series, by, OTHER_IMAGES).exists for series in view.series for by in view.labels):
        default_rows = [variant for variant in default_rows if variant not in (NO_COPIES, OTHER_CLIPS)]  # it has both
    elif not captions.pools_checkpoints(view):
        default_rows.remove(NO_COPIES)

    def chance(series: Series, by: str, variant: str) -> Estimate:
        return view.chance(series, PURITY, variant, by, view.k) if purity(series, by, variant).exists else Estimate()

    def has_values(by: str, variant: str) -> bool:
        return any(purity(series, by, variant).exists for series in view.series)

    # Rows and panels that would leave gaps are drawn only on request. The table of controls has them all.
    chosen = [by for by in view.style.choices.panels if by in view.labels]
    factors = [by for by in chosen or view.labels if by != "task_pair" and has_values(by, PAPER)]
    default_rows = [variant for variant in default_rows if all(has_values(by, variant) for by in factors)]
    dot_plot = DotPlot(
        panels={by: f"Purity by {view.names.factor(by)}" for by in view.labels},
        rows={variant: variant_name(variant) for variant in variants_of(PURITY)},
        estimate=purity,
        default_rows=default_rows,
        default_panels=[by for by in view.labels if all(has_values(by, variant) for variant in default_rows)],
        chance=chance,
    )
    opening = f"Purity, the share of a slot's {view.k} nearest slots that have its label, beside its controls."
    return dot_plot.displays(view, opening, sentences(captions.task_pairs(view), captions.checkpoint_warning(view)))
