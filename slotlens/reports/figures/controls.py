"""Each of the paper's three measures beside its controls."""

from collections.abc import Iterator
from functools import partial

from matplotlib.axes import Axes

from slotlens.reports.figures.dots import dot_panel, dot_plot
from slotlens.reports.figures.parts import ReportFigure
from slotlens.reports.text import RHO
from slotlens.reports.variants import NEIGHBOUR_VARIANTS, RHO_VARIANTS, explain_variants, variant_name
from slotlens.reports.view import Estimate, Series, View, label_name, sentences
from slotlens.store.results import ALL, DIFFERENT, PURITY, SAME, SIMILARITY, SLOW_MODE_RHO

NEIGHBOUR_ROWS = {variant: variant_name(variant) for variant in NEIGHBOUR_VARIANTS}


def purity(view: View) -> Iterator[ReportFigure]:
    panels = {by: f"Purity by {label_name(by)}" for by in view.labels}
    if dots := dot_plot(view, panels, NEIGHBOUR_ROWS, partial(_purity, view)):
        yield ReportFigure(
            *dots, _caption(view, f"Purity at k = {view.k}, with its controls.", list(dots.data["row"]), view.marks)
        )


def purity_panel(axes: Axes, view: View, by: str | None = None) -> None:
    by = view.choose(by, view.labels, "label")
    dot_panel(axes, view, by, f"Purity by {label_name(by)}", NEIGHBOUR_ROWS, partial(_purity, view))


def _purity(view: View, series: Series, by: str, variant: str) -> Estimate:
    return view.estimate(series, PURITY, variant, ALL, by, view.k)


def similarity(view: View) -> Iterator[ReportFigure]:
    def estimate(series: Series, metric: str, variant: str) -> Estimate:
        return view.estimate(series, metric, variant, ALL, "task_pair", view.k)

    panels = {SIMILARITY: "Inter-task similarity"}
    if len(view.pairs) > 1 and (dots := dot_plot(view, panels, NEIGHBOUR_ROWS, estimate)):
        opening = f"Mean cosine to the k = {view.k} nearest slots of other task pairs, with its controls."
        yield ReportFigure(*dots, _caption(view, opening, list(dots.data["row"]), view.marks))


def rho(view: View) -> Iterator[ReportFigure]:
    if not view.series:
        return
    pair = view.pairs[0]
    variants = view.measured(view.series[0], SLOW_MODE_RHO, "variant")
    rows = {
        variant: variant_name(variant)
        for variant in (*RHO_VARIANTS, *(v for v in variants if v.startswith("iteration")))
    }
    for variant, ending in (("one_factor", ""), ("one_factor_standardised", ", std.")):
        rows |= {f"{variant}:{factor}": f"Only {factor} differs{ending}" for factor in view.results.factors}

    def estimate(series: Series, by: str, row: str) -> Estimate:
        variant, _, factor = row.partition(":")
        if factor and by == SAME:
            return Estimate()
        return view.estimate(series, SLOW_MODE_RHO, variant, pair, factor or by)

    panels = {SAME: f"{RHO}, same factors", DIFFERENT: f"{RHO}, different factors"}
    if dots := dot_plot(view, panels, rows, estimate, marked=False):
        opening = f"Mean Spearman {RHO} between slow-mode ranks over all pairs of slots at {pair}, with its controls."
        yield ReportFigure(*dots, _caption(view, opening, list(dots.data["row"]), ""))


def _caption(view: View, opening: str, variants: list[str], marks: str) -> str:
    return sentences(opening, explain_variants(variants), view.uncertainty("bars"), marks, view.setting)
