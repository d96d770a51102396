"""The built-in figures of slot models, by kind. A report's layout picks the groups that its results support.

To add a figure, write a `FigureFactory` (see `display.py`), give it a line here, and name it in a section of the page.
One that belongs in an appendix also goes into `ON_REQUEST`.

A factory takes a `View`, the analysed results, and yields a `Display` for each figure. A series is one model under one
training strategy. A store is a folder of saved slots, and a study a grid of runs, of which only some are overlaid, or
drawn together. "The paper" is *Factor-wise Homogeneity of Slot-Attention for Continual Object-Centric Learning*.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace

from slotlens.analyses.columns import CHANCE
from slotlens.reports.captions import details, sentences
from slotlens.reports.compared_series import failed_seeds_warning, select_overlaid, unchanged_slots_warning
from slotlens.reports.figures import (
    controls,
    drift_and_shifts,
    embedding,
    emergence,
    homogeneity,
    scores,
    slow_modes,
    summary,
)
from slotlens.reports.figures.comparisons import curves, differences, recovery, sweeps
from slotlens.reports.figures.display import Display, FigureFactory
from slotlens.reports.figures.sheets import masks, method_masks, slot_pictures, worst_cases
from slotlens.reports.view import View


def _with_warnings(figure: FigureFactory, *warnings: Callable[[View], str]) -> FigureFactory:
    """Add warnings to a figure's caption, since it goes into a paper without those of the page."""

    def displays(view: View) -> Iterator[Display]:
        text = sentences(*(warning(view) for warning in warnings))
        return (replace(display, caption=sentences(display.caption, text)) for display in figure(view))

    return displays


def _failed_seeds(view: View) -> str:
    """Say that some seeds did not learn, and leave their counts to the appendix."""
    warning = failed_seeds_warning(view)
    return sentences("Seeds that failed to learn task 0 are included.", details(warning)) if warning else ""


def _overlaid_homogeneity(view: View) -> Iterator[Display]:
    """Draw the homogeneity of all overlaid series in one figure (the paper's Figures 11 and 12)."""
    overlaid = select_overlaid(view)
    if overlaid.series:
        yield from homogeneity.homogeneity(overlaid, controls=[CHANCE])


def _overlaid_embeddings(view: View) -> Iterator[Display]:
    """Draw the embeddings of all overlaid series side by side (the paper's Figure 14)."""
    return embedding.embedding_by_task_pair(select_overlaid(view))


DETAIL_FIGURES: dict[str, FigureFactory] = {
    "summary": summary.summary,
    "embedding-task-pairs": embedding.embedding_by_task_pair,
    "embedding-factors": embedding.embedding_by_factor,
    "embedding-slots": embedding.unlabelled_embedding,
    "homogeneity": homogeneity.homogeneity,
    "sample-size": homogeneity.sample_size,
    "purity-controls": controls.purity_controls,
    "gates": slow_modes.gates,
    "rho-controls": slow_modes.rho_controls,
    "scores": scores.scores,
    "masks": method_masks.masks,
    "reconstructions": masks.reconstructions,
    "worst-cases": worst_cases.worst_cases,
    "clips": masks.clips,
    slot_pictures.NEAREST_NEIGHBOURS: slot_pictures.nearest_neighbours,
    "attention-iterations": masks.attention_iterations,
    "edit-examples": slot_pictures.edit_examples,
    "drift": drift_and_shifts.drift,
    "probes": drift_and_shifts.probes,
    "stitching": drift_and_shifts.stitching,
    "robustness": drift_and_shifts.robustness,
    "emergence": emergence.emergence,
}
"""For results that have the detail of each series, as a store's do."""

COMPARISON_FIGURES: dict[str, FigureFactory] = {
    "curves": _with_warnings(curves.curves, _failed_seeds),
    "sweeps": _with_warnings(sweeps.sweeps, _failed_seeds),
    "differences": _with_warnings(differences.differences, _failed_seeds),
    "recovery": recovery.recovery,
}
"""For results that hold paired differences between series."""

BRIEF_FIGURES: dict[str, FigureFactory] = {
    "reconstructions": masks.reconstructions,
    "homogeneity": _with_warnings(_overlaid_homogeneity, _failed_seeds, unchanged_slots_warning),
    "embeddings": _with_warnings(_overlaid_embeddings, _failed_seeds, unchanged_slots_warning),
}
"""In place of `DETAIL_FIGURES`, for the many series of a study."""

ON_REQUEST = {
    "reconstructions": "reconstructions, and each slot's part of them",
    "worst-cases": "the images in which objects are merged, split or missed",
    "curves": "scores averaged over the tasks seen",
    "differences": "paired differences between methods",
    "recovery": "what replay wins back, against homogeneity",
    "sample-size": "purity against the number of slots",
    "gates": "the update gates of each kind of object",
    "rho-controls": "the slow modes beside their controls",
    slot_pictures.NEAREST_NEIGHBOURS: "a few slots with their nearest neighbours",
    "attention-iterations": "the attention at each iteration",
    "drift": "how far slots move between checkpoints",
    "probes": "whether factors can still be read after later tasks",
    "stitching": "one checkpoint's slots under another's decoder",
}
"""The figures for an appendix, with what each shows. A report draws them only if asked."""
STUDY_FIGURES = ("reconstructions", "curves", "differences")
"""Those of them that a study draws unasked, since it lacks the figures of each series."""
