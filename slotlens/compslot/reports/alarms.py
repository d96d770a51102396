"""A report opens with these sentences if the teacher or a learner has failed, since no gain then means much."""

from collections.abc import Iterator

from slotlens.compslot import OTHER_SOURCES, SIMPLECIL
from slotlens.reports.text import listed, number
from slotlens.reports.view import View
from slotlens.store.schema import TRUE_CELLS

PURITY_GAP = 0.1
SHARE_OF_SIMPLECIL = 0.8


def unbound_slots(view: View) -> Iterator[str]:
    for series in view.series:
        for last in view.measured(series, "concept_purity")[-1:]:
            own, cells = (
                view.estimate(series, "concept_purity", variant, last, k=view.k).value
                for variant in (OTHER_SOURCES, f"{TRUE_CELLS}_{OTHER_SOURCES}")
            )
            if own < cells - PURITY_GAP:
                yield (
                    f"The slots of {series.label} did not bind to concepts: their purity is {number(own, 2)}, where "
                    f"the true cells give {number(cells, 2)}. Lower concepts.alpha, or raise concepts.epochs."
                )


def weak_learners(view: View) -> Iterator[str]:
    learners, weak = view.learners, dict[str, str]()
    for series in learners.series:
        own, reference = learners.estimate(series, "aa").value, learners.estimate(series, "aa", SIMPLECIL).value
        if own < SHARE_OF_SIMPLECIL * reference:
            weak.setdefault(series.model, f"{series.label} has {own:.0%} against {reference:.0%}")
    if weak:
        yield f"Final accuracy is far below that of SimpleCIL, which trains nothing: {listed(list(weak.values()))}."


ALARMS = (unbound_slots, weak_learners)
