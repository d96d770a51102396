"""Every figure. A drawing function yields none where the results lack what it shows."""

from collections.abc import Callable, Iterator

from slotlens.reports.figures import (
    clips,
    controls,
    drift,
    edits,
    embedding,
    emergence,
    gallery,
    gates,
    homogeneity,
    iterations,
    overlays,
    reconstructions,
    rho,
    robustness,
    sample_size,
    scores,
    summary,
)
from slotlens.reports.figures.parts import ReportFigure
from slotlens.reports.view import View

FIGURES: dict[str, Callable[[View], Iterator[ReportFigure]]] = {
    "summary": summary.draw,
    "embedding-task-pairs": embedding.by_task_pair,
    "embedding-factors": embedding.by_factor,
    "homogeneity": homogeneity.draw,
    "sample-size": sample_size.draw,
    "purity-controls": controls.purity,
    "similarity-controls": controls.similarity,
    "gates": gates.draw,
    "rho-controls": rho.draw,
    "scores": scores.draw,
    "reconstructions": reconstructions.draw,
    "overlays": overlays.draw,
    "clips": clips.draw,
    gallery.KIND: gallery.draw,
    "attention-iterations": iterations.draw,
    "edit-examples": edits.draw,
    "drift": drift.movement,
    "probes": drift.probes,
    "stitching": drift.stitching,
    "robustness": robustness.draw,
    "emergence": emergence.draw,
}
