"""The columns of the metrics table, and the values that they take.

The table has a row for each value. `variant` names the measure's definition or a control on it, `by` is usually the
label that it is taken by, and `k` counts neighbours. A `task_pair` such as E0/T1 is the images of task 0, seen by the
model that was trained up to task 1. `low` and `high` are the ends of a 95% interval, and `n` is the sample's size.
"""

LINEAGE = ["model", "strategy", "seed"]
"""The columns that name one run's checkpoints. Every table of results starts with them."""
MEASUREMENT = ["metric", "variant", "task_pair", "by", "k", "value", "low", "high", "n"]

# Values of `metric`.
SIMILARITY = "inter_task_similarity"
PURITY = "purity"
SLOW_MODE_RHO = "slow_mode_rho"
PERSISTENCE = "slot_persistence"
VIDEO_FG_ARI = "video_fg_ari"
VIDEO_MBO = "video_mbo"
VIDEO_SCORES = {VIDEO_FG_ARI: "fg_ari", VIDEO_MBO: "mbo_i"}
"""The scores of a whole clip, each with the score that it takes of the clip's pooled pixels."""
WITH_BACKGROUND = ("mbo_with_background", "miou_with_background")
FACTOR_EDITS = "factor_edits"
SCORES = ("fg_ari", "mse", "sc", "msc", "mbo_i", "mbo_c", "ari", "miou", *WITH_BACKGROUND, *VIDEO_SCORES)
COLLAPSED = "collapsed_images"
DRIFT_METRICS = ("paired_cosine", "cka", "mutual_knn")
AGREEMENTS = ("smcc", "cka")
"""The measures whose `by` is the seeds or the model that they compare with."""
SAMPLING_ERROR = "_sampling_error"
"""The suffix of a `metric` that says how far a value from sampled queries may lie from the value for all slots."""

# The values of `variant` that code names; `controls/table.py` says what each means. `paper` is the paper's definition,
# and `plain` any other measure with no control applied.
PAPER = "paper"
PLAIN = "plain"
LINEAR = "linear"
MLP = "mlp"
OTHER_IMAGES = "other_images"
PURITY_CEILING = "other_images_ceiling"
NO_COPIES = "no_copies"
EQUAL_N = "equal_n"
LAST_ITERATION = "last_iteration"
CHANCE = "chance"
ATTENTION = "attention"
SHUFFLED = "shuffled"
NO_TWINS = "no_twins"
OTHER_CLIPS = "other_clips"
EACH_TASK_ONCE = "each_task_once"
ONE_CHECKPOINT = "one_checkpoint"
NOISE_CEILING = "noise_ceiling"
STANDARDISED = "standardised"

# Values of `by` for rho: pairs of slots with all factors equal, and the other pairs.
SAME = "same_factors"
DIFFERENT = "different_factors"

ALL = "all"
"""The `task_pair` of a pooled value."""
VERSUS = " vs "
"""Stands between the two task pairs of a value that compares them."""


def versus(first: object, second: object) -> str:
    """Return the `task_pair` of a value that compares two task pairs."""
    return f"{first}{VERSUS}{second}"


MSC_ONE_OBJECT, FG_ARI_SEVERAL_OBJECTS = "msc_one_object", "fg_ari_several_objects"
LEARNING_SCORES = {
    MSC_ONE_OBJECT: "mSC on images of one object",
    FG_ARI_SEVERAL_OBJECTS: "FG-ARI on images of several objects",
    "fg_ari": "FG-ARI",
}
"""The metrics that tell whether a task was learned, with their names. The first that a task pair has decides."""
