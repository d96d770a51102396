"""How the slots of one task pair lay out the factors: DCI, and each factor's share of the variance.

A factor is a property of a slot's object, such as its shape or position, and a task pair is one task's images seen by
one checkpoint. DCI stands for disentanglement, completeness and informativeness, which come from forests that predict
each factor. A `Split` marks the test rows, and the random halves of the images that give a `Score` its interval.
"""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from slotlens.analyses.applying import score_task_pairs
from slotlens.analyses.columns import PLAIN, SHUFFLED
from slotlens.analyses.context import Analysis, AnalysisContext
from slotlens.analyses.controls import get_control
from slotlens.analyses.measurements import LeftOut, NotMeasurableError
from slotlens.analyses.measures.probes import SPLIT_CAPTION, factor_targets, held_out_score, too_few_to_split
from slotlens.analyses.splits import Score, Split, mean_score, tabulate_scores
from slotlens.measures.disentanglement import completeness, disentanglement, fit_forest, omega_squared, predict_forest
from slotlens.measures.probes import in_blocks, is_label
from slotlens.plugins import Measure
from slotlens.store.cache import Tables
from slotlens.store.schema import UNTRAINED
from slotlens.store.slot_set import SlotSet

MAX_FOREST_ROWS = 2_000
N_BINS = 10
DCI_METRICS = DISENTANGLEMENT, COMPLETENESS, INFORMATIVENESS = (
    "dci_disentanglement",
    "dci_completeness",
    "dci_informativeness",
)


def variance_share(slot_set: SlotSet, split: Split, by: str) -> Score:
    """Return a factor's omega^2 over all slots. A continuous factor is cut into ten bins of equal counts."""
    labels = factor_targets(slot_set, by)
    if not is_label(labels) and len(np.unique(labels)) > N_BINS:
        labels = np.searchsorted(np.quantile(labels, np.arange(1, N_BINS) / N_BINS), labels)
    return split.score(lambda rows: omega_squared(slot_set.slots[rows], labels[rows]))


def analyse_dci(context: AnalysisContext) -> Tables:
    """Compute the three DCI scores, which share their forests."""
    controls = [get_control(variant) for variant in (UNTRAINED, SHUFFLED, "rotated")]
    # A forest's trees share the cores, of which a few task pairs would leave most idle.
    return tabulate_scores(score_task_pairs(_dci_scores, controls, context, parallel=False))


def _dci_scores(slot_set: SlotSet, split: Split) -> Iterator[Score | LeftOut]:
    """Yield the DCI scores. Each of a factor's 16 trees grows on half of the images, which also gives the intervals."""
    from sklearn.preprocessing import StandardScaler

    factors = [*slot_set.factors, *slot_set.continuous_factors]
    if not factors:
        yield from _left_out("The slots have no factor.")
    all_targets = []
    for factor in factors:
        try:
            all_targets.append(factor_targets(slot_set, factor))
        except NotMeasurableError as error:
            yield from _left_out(str(error))
    if not all_targets:
        return
    train = split.train_rows(MAX_FOREST_ROWS)
    samples = [half[train] == side for side in (True, False) for half in split.halves]
    if not (split.is_test.any() and all(sample.any() for sample in samples)):
        yield from _left_out(too_few_to_split(slot_set))
        return

    # Trees take values that differ by under 1e-7 as equal, so the scale of slots and factors must not reach them.
    slots = StandardScaler().fit(slot_set.slots[train]).transform(slot_set.slots)
    train_slots = slots[train]
    importances, test_scores = [], []
    for targets in all_targets:
        scaled = targets if is_label(targets) else (targets - targets.mean()) / targets.std()
        trees = fit_forest(train_slots, scaled[train], samples)
        importances.append([tree.feature_importances_ for tree in trees])
        test_scores.append(held_out_score(in_blocks(partial(predict_forest, trees), scaled), slots, scaled, split))
    by_tree = np.transpose(importances, (1, 2, 0)).clip(0)  # (trees, width, factors)
    for metric, compute in ((DISENTANGLEMENT, disentanglement), (COMPLETENESS, completeness)):
        if metric == DISENTANGLEMENT and len(all_targets) < 2:
            yield LeftOut(metric, "It needs two factors that vary, and there is one.")
            continue
        first, second = np.split(np.array([compute(tree) for tree in by_tree]), 2)
        yield Score(compute(by_tree.mean(axis=0)), first - second, len(train), metric)
    floor = 0 if all(map(is_label, all_targets)) else -math.inf
    yield mean_score(test_scores).named(INFORMATIVENESS, PLAIN, floor=floor)


def _left_out(reason: str) -> list[LeftOut]:
    return [LeftOut(metric, reason) for metric in DCI_METRICS]


_FOREST = "from a random forest for each factor."
_dci_measure = partial(
    Measure, Analysis("DCI", analyse_dci, ("equal_n",), by_task_pair=True), higher_is_better=True, on_request=True
)
MEASURES = {
    DISENTANGLEMENT: _dci_measure(
        "DCI disentanglement", (0, 1), caption=f"How far each dimension serves one factor alone, {_FOREST}"
    ),
    COMPLETENESS: _dci_measure(
        "DCI completeness", (0, 1), caption=f"How far each factor lies in one dimension alone, {_FOREST}"
    ),
    INFORMATIVENESS: _dci_measure(
        "DCI informativeness",
        (-math.inf, 1),
        caption="The mean over factors of a random forest's accuracy, or for a continuous factor its R². "
        + SPLIT_CAPTION,
    ),
    "variance_share": Measure(
        variance_share,
        "Variance share",
        (-1, 1),
        controls=(UNTRAINED, SHUFFLED),
        on_request=True,
        caption="The share of the slots' variance that a factor's group means explain, as omega squared.",
    ),
}
