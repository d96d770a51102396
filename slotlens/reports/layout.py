"""The layout of a report: its figures, tables, rules and sections. They follow from what the results hold.

A `View` of the analysed results goes in. The `Layout` that comes out maps names to the functions that draw or tabulate
that view, for the folder, the page and the terminal. Rules are the functions that word findings and warnings. A series
is one model under one strategy; results are brief when, as in a study, there are too many to detail each.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from slotlens import plugins
from slotlens.errors import SlotlensError, suggest
from slotlens.reports.figures.display import Display, FigureFactory
from slotlens.reports.figures.further_measures import further_figures
from slotlens.reports.figures.registry import (
    BRIEF_FIGURES,
    COMPARISON_FIGURES,
    DETAIL_FIGURES,
    ON_REQUEST,
    STUDY_FIGURES,
)
from slotlens.reports.figures.single_panel import SHORT_NAMES
from slotlens.reports.findings.messages import MESSAGE_RULES
from slotlens.reports.findings.questions import QUESTION_RULES
from slotlens.reports.findings.ranking import MODEL_RANKING_RULES, rank_models
from slotlens.reports.findings.rules import Rule
from slotlens.reports.findings.winners import WHO_WINS
from slotlens.reports.generic_measure import generic_tables
from slotlens.reports.methods.comparison import opens_with_winners
from slotlens.reports.tables import comparison, diagnosis, differences, drift, homogeneity, robustness, scores
from slotlens.reports.tables.cells import Table, build_by_series
from slotlens.reports.tables.main import main_table
from slotlens.reports.tables.ranking import ranking_table
from slotlens.reports.view import View

DEFAULT_TITLE = "slotlens report"
TableBuilders = Mapping[str, Callable[[View], Table]]

SPANNING_TABLES: TableBuilders = {"main": main_table}
"""The tables that are built once, and read `View.datasets`. All others are built for each data set in turn."""
SPANNING_FIGURES = ("emergence",)
"""The figures that belong to no data set, and are drawn once."""
COMMON_TABLES: TableBuilders = {
    "scores": scores.scores_table,
    "baselines": scores.baselines_table,
    "forgetting": scores.forgetting_table,
    "controls": homogeneity.controls_table,
}
DETAIL_TABLES: TableBuilders = {
    "homogeneity": homogeneity.task_pairs_table,
    "purity": homogeneity.purity_table,
    "slow-modes": homogeneity.slow_modes_table,
    "diagnosis": diagnosis.diagnosis_table,
    "matching": scores.matching_table,
    "drift": drift.drift_table,
    "probes": drift.probes_table,
    "stitching": drift.stitching_table,
    "robustness": robustness.scores_table,
    "robustness-probes": robustness.probes_table,
}
FINAL_SCORES = ("fg-ari", "mbo-i", "mbo-c", "msc", "mse")
COMPARISON_TABLES: TableBuilders = {"differences": differences.strategy_differences_table}
BRIEF_TABLES: TableBuilders = {
    "ranking": lambda view: ranking_table(rank_models(view)),
    **{name: partial(comparison.final_scores_table, name.replace("-", "_")) for name in FINAL_SCORES},
    "arm-differences": differences.model_differences_table,
    "homogeneity": comparison.homogeneity_overview_table,
}

FURTHER_MEASURES = "Further measures"
SECTIONS = {
    "Scores": (
        "main",
        "masks",
        *FINAL_SCORES,
        "curves",
        "sweeps",
        "scores",
        "baselines",
        "forgetting",
        "clips",
        "reconstructions",
        "matching",
    ),
    "Why a score is low": ("diagnosis", "worst-cases"),
    "Paired differences": ("differences", "arm-differences"),
    "Homogeneity": (
        "embedding-task-pairs",
        "embedding-factors",
        "embedding-slots",
        "purity",
        "homogeneity",
        "embeddings",
        "recovery",
        "sample-size",
        "purity-controls",
        "controls",
    ),
    "Slow modes": ("gates", "rho-controls", "slow-modes"),
    "Looking inside": ("nearest-neighbours", "attention-iterations", "edit-examples"),
    "Between checkpoints": ("drift", "probes", "stitching"),
    "Robustness": ("robustness", "robustness-probes"),
    FURTHER_MEASURES: (),
    "During training": ("emergence",),
}


@dataclass(frozen=True)
class Layout:
    figures: Mapping[str, FigureFactory]
    tables: TableBuilders
    rules: Sequence[Rule]
    sections: Mapping[str, Sequence[str]]
    """The names of the figures and tables under each heading of the page. All others go under `FURTHER_MEASURES`."""
    main_tables: Sequence[str]
    """Names of tables. The terminal shows the first that has a row for every series."""
    further_printed_tables: Sequence[str] = ()
    """Names of tables that the terminal shows after that one."""
    title: str = DEFAULT_TITLE
    table_kinds: Mapping[str, str] = field(default_factory=dict)
    """The name under which `sections` know each table whose own name ends in a data set's."""
    is_joined: bool = False
    """Whether it joins the layouts of several data sets, each of which applies the style to its figures."""
    on_request: Sequence[str] = ()
    """The kinds of figure that a report draws only if asked."""
    undrawn: Mapping[str, str] = field(default_factory=dict)
    """After `choose_figures`, the kinds that the option `draw` could add, each with what it shows."""

    def draw(self, kind: str, view: View) -> Iterator[Display]:
        """Yield the figures of one kind, with the choices of the style. The caller holds `figure_style` open."""
        if self.is_joined:
            yield from self.figures[kind](view)
            return
        figure_view = view.for_figure(kind)
        try:
            yield from self.figures[kind](figure_view)
        except SlotlensError as error:
            if key := view.style_key(kind):
                error.args = (f"The style's figures.{key}: {error}",)
            raise

    def check_style(self, view: View) -> None:
        """Refuse a style that has choices for a figure which the report lacks."""
        suffixes = [part.suffix for part in view.datasets.values() if part.results.dataset]
        known = {*self.figures, *(f"{kind}-{suffix}" for kind in self.figures for suffix in suffixes)}
        for key in view.style.names.figures:
            if key not in known:
                hint = suggest(key, self.figures)
                raise SlotlensError(f"The style file names the figure {key!r}, which the report lacks. {hint}")

    def build_tables(self, view: View) -> dict[str, Table]:
        """Build the tables, and keep those that have something to show."""
        tables = {name: build(view) for name, build in self.tables.items()}
        return {name: table for name, table in tables.items() if table.rows}


def build_layout(view: View, title: str = "", extension: Layout | None = None) -> Layout:
    """Choose the parts of the report for these results.

    All results get the common tables. Brief ones leave out the detail of each series. Those that hold a comparison
    add its paired differences, and if they are also brief, a ranking and overviews in place of the detail.
    `extension` holds the parts for another kind of extraction, whose sections come first.
    """
    figures: dict[str, FigureFactory] = {}
    tables = {**SPANNING_TABLES, **_by_series(COMMON_TABLES)}
    rules = [WHO_WINS] if opens_with_winners(view) else []
    rules += [*QUESTION_RULES, *MESSAGE_RULES]
    main_tables = []
    if not view.is_brief:
        figures |= DETAIL_FIGURES
        tables |= _by_series(DETAIL_TABLES)
    if view.is_comparison:
        figures |= COMPARISON_FIGURES
        tables |= COMPARISON_TABLES
    if view.is_comparison and view.is_brief:
        figures |= BRIEF_FIGURES
        tables |= BRIEF_TABLES
        rules += MODEL_RANKING_RULES
        main_tables = ["fg-ari", "mse"]
    _check_plugin_names({*figures, *tables, *SHORT_NAMES})

    figures |= further_figures(view)
    tables |= _by_series(generic_tables(view))
    if not view.series:  # the results hold only learners or tracked measures
        tables = dict(SPANNING_TABLES)
    on_request = [kind for kind in ON_REQUEST if not (view.is_brief and kind in STUDY_FIGURES)]
    layout = Layout(figures, tables, rules, SECTIONS, main_tables, title=title or DEFAULT_TITLE, on_request=on_request)
    if extension is not None:
        _check_plugin_names({*extension.figures, *extension.tables})
        layout = _extend(layout, extension)
    return layout


def _by_series(builders: TableBuilders) -> TableBuilders:
    return {name: partial(build_by_series, build) for name, build in builders.items()}


def _extend(layout: Layout, extension: Layout) -> Layout:
    return replace(
        layout,
        figures={**layout.figures, **extension.figures},
        tables={**layout.tables, **extension.tables},
        rules=[*layout.rules, *extension.rules],
        sections={**extension.sections, **layout.sections},
        main_tables=[*extension.main_tables, *layout.main_tables],
        further_printed_tables=extension.further_printed_tables,
    )


def _check_plugin_names(taken: set[str]) -> None:
    """Refuse a plug-in's figure or measure whose files would replace built-in ones."""
    plugins.extended("figures", {}, taken.__contains__)
    plugins.extended("measures", {}, taken.__contains__)
