"""Probes: how well a factor can be predicted from a slot, within each task pair.

A factor is a property of a slot's object: a label, such as its shape, or continuous, such as its position. A task pair
is one task's images, seen by one checkpoint. Each measure gets one task pair's slots, their `split` into training and
test rows, and the factor's name, `by`. It returns a score for each probe (linear, MLP and chance), or None for the
other kind of factor. `slot_set.units` numbers each slot's image, or its clip.
"""

import math
from functools import partial

import numpy as np
import pandas as pd

from slotlens.analyses.columns import CHANCE, LINEAR, MLP
from slotlens.analyses.measurements import NotMeasurableError
from slotlens.analyses.splits import Score, Split
from slotlens.measures.probes import Predictor, fit_chance, fit_linear, fit_mlp, probe_statistic
from slotlens.plugins import Measure
from slotlens.store.slot_set import SlotSet

MAX_PROBE_ROWS = 10_000


def probe_accuracy(slot_set: SlotSet, split: Split, by: str) -> dict[str, Score] | None:
    """Return the probes' accuracy for a label."""
    if not slot_set.factors:
        raise NotMeasurableError("The slots have no label.")
    return _probe_scores(slot_set, split, by) if by in slot_set.factors else None


def probe_r2(slot_set: SlotSet, split: Split, by: str) -> dict[str, Score] | None:
    """Return the probes' R^2 for a continuous factor."""
    if not slot_set.continuous_factors:
        raise NotMeasurableError("The slots have no continuous factor.")
    return None if by in slot_set.factors else _probe_scores(slot_set, split, by)


def factor_targets(slot_set: SlotSet, factor: str) -> np.ndarray:
    """Return a factor of one task pair as (rows,): integer codes for a label, and otherwise floats. It must vary."""
    column = slot_set.rows[factor]
    if column.isna().any():
        raise NotMeasurableError(f"Some objects have no {factor}.")
    if column.nunique() < 2:
        raise NotMeasurableError(f"The factor {factor} has only one value in {slot_set.rows['task_pair'].iloc[0]}.")
    return pd.factorize(column)[0] if factor in slot_set.factors else column.to_numpy(float)


def too_few_to_split(slot_set: SlotSet) -> str:
    return f"There are too few {'clips' if slot_set.has_clips else 'images'} to fit on some and test on others."


def held_out_score(predict: Predictor, slots: np.ndarray, targets: np.ndarray, split: Split) -> Score:
    """Score a fitted model on the test rows."""
    return split.score(probe_statistic(predict(slots), targets), split.is_test)


def _probe_scores(slot_set: SlotSet, split: Split, factor: str) -> dict[str, Score]:
    """Fit and score each kind of probe. An interval is over the test images or clips, for the fitted probe."""
    targets, train = factor_targets(slot_set, factor), split.train_rows(MAX_PROBE_ROWS)
    if not (len(train) and split.is_test.any()):
        raise NotMeasurableError(too_few_to_split(slot_set))
    slots = slot_set.slots.astype(np.float64)
    probes = {
        LINEAR: fit_linear(slots[train], targets[train]),
        MLP: fit_mlp(slots[train], targets[train], slot_set.units[train]),
        CHANCE: fit_chance(slots[train], targets[train]),
    }
    return {variant: held_out_score(predict, slots, targets, split) for variant, predict in probes.items()}


SPLIT_CAPTION = "Each is fitted on a random half of the images, or clips, and tested on the rest."
_PROBES = f"of a linear probe and of an MLP with one hidden layer. {SPLIT_CAPTION} Chance: always the"
_probe_measure = partial(Measure, higher_is_better=True, on_request=True)
MEASURES = {
    "probe_accuracy": _probe_measure(
        probe_accuracy, "Probe accuracy", (0, 1), caption=f"Accuracy {_PROBES} commonest label."
    ),
    "probe_r2": _probe_measure(probe_r2, "Probe R²", (-math.inf, 1), caption=f"R² {_PROBES} mean."),
}
