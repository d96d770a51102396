"""The tables and figures of CompSLOT: its learners' scores, and the lens on its concept module."""

from collections.abc import Callable, Iterator

from slotlens.reports.compslot import learner_figures, lens_figures, tables
from slotlens.reports.figures.parts import ReportFigure
from slotlens.reports.tables import Table
from slotlens.reports.view import View

FIGURES: dict[str, Callable[[View], Iterator[ReportFigure]]] = {
    "accuracy": learner_figures.accuracy,
    "gains": learner_figures.gains,
    "concept-stability": lens_figures.stability,
    "class-similarity": lens_figures.class_similarity,
    "selection": lens_figures.selection,
}
CONCEPT_TABLES: dict[str, Callable[[View], Table]] = {"concepts": tables.concepts}
LEARNER_TABLES: dict[str, Callable[[View], Table]] = {
    "learners": tables.continual,
    "gains": tables.gains,
    "few-shot": tables.few_shot,
}
SECTIONS = {
    "Learners": ("learners", "gains", "few-shot", "accuracy"),
    "Concepts": ("concepts", "concept-stability", "class-similarity", "selection"),
}
