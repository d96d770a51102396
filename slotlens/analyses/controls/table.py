"""The table of controls: what each value of the column `variant` means, and how it is computed and shown.

A control repeats a measurement with one possible cause taken away. Most apply to two measures of a pool, the set of
slots among which neighbours are found. Purity is the share of a slot's k nearest neighbours that have its label.
Inter-task similarity is a slot's mean cosine to its k nearest slots of other task pairs. A task pair is one task's
images, seen by one checkpoint. A factor is a property of an object, such as its shape.
"""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from typing import Literal

import numpy as np
import pandas as pd

from slotlens.analyses.columns import (
    CHANCE,
    DRIFT_METRICS,
    EACH_TASK_ONCE,
    EQUAL_N,
    FACTOR_EDITS,
    LAST_ITERATION,
    LINEAR,
    MLP,
    NO_COPIES,
    NO_TWINS,
    NOISE_CEILING,
    ONE_CHECKPOINT,
    OTHER_CLIPS,
    OTHER_IMAGES,
    PAPER,
    PLAIN,
    PURITY,
    PURITY_CEILING,
    SCORES,
    SHUFFLED,
    SIMILARITY,
    SLOW_MODE_RHO,
    STANDARDISED,
)
from slotlens.analyses.controls import pools
from slotlens.store.schema import BLOCKS, FRESH_NOISE, KMEANS, TRUE_CELLS, UNTRAINED

NEIGHBOUR_METRICS = (SIMILARITY, PURITY)
PROBE_TRANSFER = "probe_transfer"
"""The entry of `Control.metrics` for the probes that are carried from one checkpoint to the next."""


class Role(Enum):
    """What a variant says about a result. Only a null control can make the answer "no"."""

    MAIN = "the value itself, in one of the forms that a report leads with"
    ATTRIBUTION = "how much of the effect is learned, or goes beyond identical objects"
    NULL = "whether there is an effect"
    REFERENCE = "what else reaches that value"


@dataclass(frozen=True)
class Control:
    """One row of the table.

    A new control needs the first four fields, and `excludes` or `pool`. It is then computed, tabulated and drawn for
    inter-task similarity and purity.
    """

    id: str
    """The `variant` in metrics.csv."""
    label: str
    description: str
    """What it changes, for captions. It is empty if the label says all."""
    role: Role

    # How the analyses compute it. A row with neither `excludes` nor `pool` names a variant that a measure gives itself.
    excludes: Callable[[pools.Pool], np.ndarray | None] | None = None
    """Maps a `SlotSet` to a key per slot, or to None if the control does not apply. Equal keys are no neighbours."""
    pool: Callable[[pools.Context], pools.Pool | None] | None = None
    """Maps an `AnalysisContext` to the `SlotSet` to measure in place of the model's, or to None. See `pools`."""
    chance: Literal["shared", "own", "zero"] = "shared"
    """Whether its chance level is that of all slots, has the row `<id>_chance`, or is 0 by definition.

    One that `excludes` always has its own. Give "own" to a `pool` that leaves slots out.
    """
    each_task_once: bool = False
    """Whether it keeps one task pair per task. If the pool has more, it then has no values by task pair."""
    matches_objects: bool = False
    """Whether it needs the checkpoints to number their images and objects alike."""
    within_task_pairs: bool = False
    """Whether its pool serves only the measures that are taken within each task pair."""
    in_studies: bool = False
    """Whether a study, which skips the other pools, computes this one."""
    is_default: bool = False
    """Whether its pool is applied to a `Measure` that names no controls."""

    # Where reports show it.
    metrics: tuple[str, ...] = NEIGHBOUR_METRICS
    """The metrics whose table of controls lists it."""
    drawn_for: tuple[str, ...] = NEIGHBOUR_METRICS
    """Those of `metrics` whose figure also draws it, unless a style file chooses the controls."""
    is_minor: bool = False
    """Whether the generic figure of a `Measure` leaves it to the table."""
    needs_tasks: bool = False
    """Whether it means something only beside another task pair, so that a table without tasks leaves it out."""
    phrase: str = ""
    """Completes "It holds ...". With one, the findings on purity say what remains of the effect under this control."""
    bears_on: Literal["any", "task_pair", "checkpoint"] = "any"
    """Limits that to purity by task pair, or further to pools of several checkpoints, if it bears only on those."""

    def __post_init__(self) -> None:
        if self.excludes is not None:
            object.__setattr__(self, "chance", "own")

    def excludes_too_few(self, pool: pools.Pool) -> bool:
        """Return whether most slots have no neighbour for it to exclude. The control then counts as not run."""
        keys = self.excludes(pool) if self.excludes and self.role is not Role.MAIN else None
        if keys is None:
            return False
        if self.id == NO_TWINS:  # an object's copies, at other checkpoints or in other frames, are not its twins
            keys = pd.DataFrame({"key": keys, "object": pool.objects}).drop_duplicates()["key"].to_numpy()
        return 2 * int((np.unique(keys, return_counts=True)[1] == 1).sum()) > len(keys)

    @property
    def is_baseline(self) -> bool:
        """Whether it measures something other than the trained model's slots. Compare it with `each_task_once`."""
        return self.each_task_once and self.id != EACH_TASK_ONCE


MAIN, ATTRIBUTION, NULL, REFERENCE = Role
_RHO = (SLOW_MODE_RHO,)
_NEIGHBOURS_AND_RHO = (*NEIGHBOUR_METRICS, SLOW_MODE_RHO)
_EQUAL_N = "each model cut to the same number of slots"
_UNTRAINED = "the same network before its first step"

# Tables list the rows in this order.
CONTROLS = [
    Control(PAPER, "All slots", "", role=MAIN, metrics=_NEIGHBOURS_AND_RHO, drawn_for=_NEIGHBOURS_AND_RHO),
    Control(PLAIN, "All slots", "", role=MAIN, metrics=DRIFT_METRICS),
    Control(
        NO_COPIES,
        "Without the same object",
        "a slot's own object, at another checkpoint or frame, is no neighbour",
        role=MAIN,
        excludes=lambda pool: pool.objects if pool.repeats_images or pool.has_clips else None,
        matches_objects=True,
        drawn_for=(PURITY,),
    ),
    Control(
        OTHER_IMAGES,
        "Other images",
        "neighbours come from other images, or from other clips",
        role=MAIN,
        excludes=lambda pool: pool.units,
        matches_objects=True,
        drawn_for=(PURITY,),
    ),
    Control(
        OTHER_CLIPS,
        "Other clips",
        "no neighbour from the slot's own clip",
        role=ATTRIBUTION,
        excludes=lambda pool: pool.units if pool.has_clips else None,
    ),
    Control(EQUAL_N, "At equal n", _EQUAL_N, role=MAIN),
    Control("plain_equal_n", "At equal n", _EQUAL_N, role=MAIN, metrics=()),
    Control("no_copies_equal_n", "Without the same object, equal n", "", role=MAIN, chance="own", drawn_for=()),
    Control("other_images_equal_n", "Other images, equal n", "", role=MAIN, chance="own", drawn_for=()),
    # Probes that are carried between checkpoints.
    Control("source", "Before", "", role=MAIN, metrics=(PROBE_TRANSFER,)),
    Control("carried", "Carried over", "", role=MAIN, metrics=(PROBE_TRANSFER,)),
    Control("refit", "Refitted", "", role=MAIN, metrics=(PROBE_TRANSFER,)),
    # Chance levels.
    Control(
        CHANCE,
        "Chance",
        "neighbours drawn at random",
        role=NULL,
        metrics=(*NEIGHBOUR_METRICS, PROBE_TRANSFER),
        drawn_for=(),
    ),
    Control("other_images_chance", "Chance, other images", "", role=NULL, drawn_for=()),
    Control(
        PURITY_CEILING,
        "Ceiling, other images",
        "the highest possible purity, which is under 1 if a label has fewer than k objects in other images",
        role=REFERENCE,
        drawn_for=(),
    ),
    Control("adjusted", "Chance-adjusted", "(purity - chance) / (1 - chance)", role=NULL, chance="zero", drawn_for=()),
    Control(
        SHUFFLED,
        "Shuffled labels",
        "the labels permuted at random",
        role=NULL,
        pool=pools.shuffled,
        within_task_pairs=True,
        metrics=_NEIGHBOURS_AND_RHO,
        drawn_for=_RHO,
    ),
    # The same slots, with other neighbours.
    Control(
        NO_TWINS,
        "Without identical objects",
        "no neighbour whose object agrees in every factor (a twin)",
        role=ATTRIBUTION,
        excludes=lambda pool: pool.object_types if pool.has_object_factors else None,
        phrase="without identical objects",
    ),
    Control("no_twins_chance", "Chance, without identical objects", "random neighbours among those", NULL, metrics=()),
    Control(
        "within_task",
        "Own task pair",
        "neighbours from the slot's own task pair",
        role=REFERENCE,
        drawn_for=(SIMILARITY,),
        needs_tasks=True,
    ),
    Control(
        FRESH_NOISE,
        "Fresh noise",
        "the later checkpoint with other noise, to be read against the ceiling",
        role=REFERENCE,
        metrics=DRIFT_METRICS,
    ),
    Control(
        NOISE_CEILING,
        "Noise ceiling",
        "the same checkpoint and images again, with fresh noise",
        role=REFERENCE,
        metrics=(*_NEIGHBOURS_AND_RHO, *DRIFT_METRICS),
        drawn_for=(SIMILARITY,),
        needs_tasks=True,
    ),
    # Other slots.
    Control(
        EACH_TASK_ONCE,
        "Earliest checkpoint",
        "each task's images at their earliest checkpoint alone, as for the untrained network and pixels",
        role=ATTRIBUTION,
        pool=pools.each_task_once,
        each_task_once=True,
        is_default=True,
        drawn_for=(PURITY,),
    ),
    Control(
        UNTRAINED,
        "Untrained network",
        _UNTRAINED,
        role=ATTRIBUTION,
        pool=pools.untrained,
        each_task_once=True,
        is_default=True,
        metrics=(*_NEIGHBOURS_AND_RHO, *SCORES),
        drawn_for=_NEIGHBOURS_AND_RHO,
    ),
    Control(
        "pixels",
        "Raw pixels",
        "the masked object, left where it lies, in place of its slot",
        role=REFERENCE,
        pool=pools.pixels,
        each_task_once=True,
    ),
    Control("each_task_once_other_images", "Earliest checkpoint, other images", "", role=ATTRIBUTION, drawn_for=()),
    Control("untrained_other_images", "Untrained, other images", "", role=ATTRIBUTION, drawn_for=()),
    Control("pixels_other_images", "Raw pixels, other images", "", role=REFERENCE, drawn_for=()),
    Control(
        "centred",
        "Centred",
        "each checkpoint's mean slot subtracted",
        role=ATTRIBUTION,
        pool=pools.centred,
        phrase="after centring",
        bears_on="task_pair",
        is_default=True,
        drawn_for=(SIMILARITY,),
    ),
    Control(
        "balanced",
        "Equal groups",
        "each task pair cut to the smallest one's size",
        role=ATTRIBUTION,
        pool=pools.balanced,
        needs_tasks=True,
        chance="own",
        drawn_for=(),
        is_minor=True,
    ),
    Control(
        "well_matched",
        "Well matched",
        f"only slots with an IoU of {pools.POOR_IOU} or more",
        role=ATTRIBUTION,
        pool=pools.well_matched,
        chance="own",
        is_default=True,
        drawn_for=(),
        is_minor=True,
    ),
    Control(
        "procrustes",
        "After Procrustes",
        "later checkpoints rotated onto the first, fitted on other images",
        role=ATTRIBUTION,
        pool=pools.procrustes,
        phrase="after Procrustes",
        bears_on="checkpoint",
        matches_objects=True,
        in_studies=True,
        metrics=(*NEIGHBOUR_METRICS, *DRIFT_METRICS),
        drawn_for=(),
    ),
    Control(
        ONE_CHECKPOINT,
        "One checkpoint",
        "only the task pairs of the latest checkpoint",
        role=ATTRIBUTION,
        pool=pools.one_checkpoint,
        phrase="within one checkpoint",
        bears_on="checkpoint",
        chance="own",
        in_studies=True,
        is_default=True,
    ),
    Control(
        "rotated",
        "Rotated",
        "the same slots after a random rotation",
        role=REFERENCE,
        pool=pools.rotated,
        within_task_pairs=True,
        metrics=(),
    ),
    # Slow modes: the dimensions of a slot that the GRU's update gate changes least. Rho correlates two slots' gates.
    Control(
        LAST_ITERATION,
        "Last iteration",
        "the gates of the last iteration in place of their mean",
        role=MAIN,
        metrics=_RHO,
        drawn_for=_RHO,
    ),
    Control("untrained_last_iteration", "Untrained, last iteration", "", role=ATTRIBUTION, metrics=_RHO),
    Control(
        STANDARDISED,
        "Standardised",
        "each gate dimension z-scored over one checkpoint's slots on one set of images, which forces different-factor "
        "\N{GREEK SMALL LETTER RHO} to about 0",
        role=ATTRIBUTION,
        metrics=_RHO,
        drawn_for=_RHO,
    ),
    Control("untrained_standardised", "Untrained, standardised", "", role=ATTRIBUTION, metrics=_RHO),
    # Probes at one checkpoint.
    Control(LINEAR, "Linear", "", role=MAIN, metrics=()),
    Control(MLP, "MLP", "", role=MAIN, metrics=()),
    Control("linear_equal_n", "Linear equal n", "", role=MAIN, metrics=()),
    Control("untrained_linear", "Untrained, linear", _UNTRAINED, role=ATTRIBUTION, metrics=()),
    Control("untrained_mlp", "Untrained, MLP", "", role=ATTRIBUTION, metrics=()),
    # Groupings that learned nothing.
    Control(
        BLOCKS,
        "Fixed blocks",
        "every image cut into the same rectangles, at most one per slot",
        role=REFERENCE,
        metrics=SCORES,
    ),
    Control(
        KMEANS,
        "k-means",
        "each image's patch features clustered, with one cluster per slot",
        role=REFERENCE,
        metrics=SCORES,
    ),
    Control(TRUE_CELLS, "True cells", "the mean patch feature of each cell of the grid", role=REFERENCE, metrics=()),
    # Factor edits: a slot is moved towards another value of a factor and decoded, and classifiers read the picture.
    Control(
        "target_reached",
        "Target reached",
        "the edited factor has its new value, whatever became of the others",
        role=ATTRIBUTION,
        chance="own",
        metrics=(FACTOR_EDITS,),
    ),
    Control(
        "others_kept",
        "Others kept",
        "the other labels are as before, whatever became of the edited one",
        role=ATTRIBUTION,
        chance="own",
        metrics=(FACTOR_EDITS,),
    ),
    Control(
        "judge_ceiling",
        "Classifiers' ceiling",
        "the share of unedited objects whose labels the classifiers all read rightly",
        role=REFERENCE,
        chance="own",  # none is computed, but that of the random moves is not its level
        metrics=(FACTOR_EDITS,),
    ),
]
