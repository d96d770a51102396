"""What the analyses hand to the reports: tidy tables, with the settings and inputs that made them."""

import io
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from slotlens.factors import Factor
from slotlens.plugins import LoadedPlugin, Measure

LINEAGE = ["model", "strategy", "seed"]
MEASUREMENT = ["metric", "variant", "task_pair", "by", "k", "value", "low", "high", "n"]
ALL = "all"
"""The `task_pair` of a pooled value."""
PAPER = "paper"
PLAIN = "plain"
"""The `variant` of a measure that the paper lacks, with no control applied."""
SIMILARITY, PURITY, SLOW_MODE_RHO = "inter_task_similarity", "purity", "slow_mode_rho"
SAME, DIFFERENT = "same_factors", "different_factors"
"""The `by` of rho."""
ONE_CHECKPOINT = "one_checkpoint"
"""The `variant` that pools only the task pairs of the latest checkpoint."""
NO_COPIES = "no_copies"
"""The `variant` in which a slot's own object, as another checkpoint saw it, is no neighbour."""
EACH_TASK_ONCE = "each_task_once"
"""The `variant` that keeps each task's earliest task pair alone, as the untrained and pixel controls do."""
LAST_ITERATION = "last_iteration"
"""The `variant` of rho that ranks the gates of the last iteration, where `paper` ranks their mean."""
EQUAL_N = "equal_n"
"""The `variant`, or its ending, of a value from a pool that was cut to the size of the smallest model's."""
SAMPLING_ERROR = "_sampling_error"
"""Ends the `metric` that says how far another may lie from its value for all slots, where a sample was searched."""
GALLERY_SLOTS = 4
"""Unless an author chooses others, a gallery shows the neighbours of this many of the first embedded slots."""
POOR_IOU = 0.5
LEARNED = 0.8
"""The FG-ARI below which a task counts as not learned."""
OTHER_CLIPS = "other_clips"
"""The `variant` in which slots of one clip are not each other's neighbours."""
CHANCE, LINEAR, MLP = "chance", "linear", "mlp"
VIDEO_FG_ARI, PERSISTENCE = "video_fg_ari", "slot_persistence"
AGREEMENTS = ("smcc", "cka")
"""The measures whose `by` is the seeds or the model that they compare with."""
SCORES = ("fg_ari", "mse", "sc", "msc", "mbo_i", "mbo_c", "ari", "miou", VIDEO_FG_ARI)


def versus(first: object, second: object) -> str:
    """The `task_pair` of a value that compares two."""
    return f"{first} vs {second}"


def at_equal_n(variant: str) -> str:
    return EQUAL_N if variant == PAPER else f"{variant}_{EQUAL_N}"


def compared_variant(metrics: pd.DataFrame, variant: str) -> str:
    """The variant under which the models in `metrics` can be compared: at equal n, if their pools differ in size."""
    return at_equal_n(variant) if (metrics["variant"] == EQUAL_N).any() else variant


def pack_picture(array: np.ndarray) -> bytes:
    """An array as one cell of a table."""
    buffer = io.BytesIO()
    np.save(buffer, array, allow_pickle=False)
    return buffer.getvalue()


def unpack_picture(cell: bytes) -> np.ndarray:
    return np.load(io.BytesIO(cell))


@dataclass(frozen=True, eq=False)
class ResultTables:
    tables: dict[str, pd.DataFrame]
    """By name; each starts with the LINEAGE columns. `metrics` also has the k values that only curves need."""
    factors: dict[str, Factor] = field(default_factory=dict)
    """The factors that serve as labels."""
    ks: tuple[int, ...] = ()
    headline_k: int = 0
    notes: list[str] = field(default_factory=list)
    provenance: dict[str, Any] = field(default_factory=dict)
    measures: dict[str, Measure] = field(default_factory=dict)
    """The label, range and direction of each, by its `metric`."""
    applied: tuple[str, ...] = ()
    """The measures that reports give a table and a figure of the general kind."""
    plugins: tuple[LoadedPlugin, ...] = ()
    by_task_pair: tuple[str, ...] = ()
    """Those of `applied` that are measured within each task pair, so that their `all` is only a mean over those."""

    @property
    def kinds(self) -> set[str]:
        """These are the kinds of extraction that the results come from."""
        return {kind for name in ("lineages", "learners") for kind in self.table(name).get("kind", ())}

    def table(self, name: str) -> pd.DataFrame:
        return self.tables.get(name, pd.DataFrame(columns=LINEAGE))

    @property
    def metrics(self) -> pd.DataFrame:
        """The table that a report writes as `metrics.csv`. Where that has an empty `by`, this has an empty string."""
        rows = self.measurements
        shown = rows.loc[rows["k"].isna() | rows["k"].isin(self.ks), LINEAGE + MEASUREMENT]
        return shown.astype({"k": float}).reset_index(drop=True)

    @property
    def measurements(self) -> pd.DataFrame:
        return self.tables.get("metrics", pd.DataFrame(columns=LINEAGE + MEASUREMENT))

    @cached_property
    def has_photographs(self) -> bool:
        return bool(_photographed(self.table("lineages")))

    def headline_scores(self, *usual: str) -> tuple[str, ...]:
        """The `usual` ones, with mBO for models on data with categories. mBO-i is mSC under its better-known name."""
        having = {score: set(rows["model"]) for score, rows in self.measurements.groupby("metric")}
        if "mbo_c" not in having:
            return usual
        left = [
            score for score in usual[1:] if having.get(score, set()) - (having["mbo_c"] if score == "msc" else set())
        ]
        return (usual[0], "mbo_i", "mbo_c", *left)

    @cached_property
    def not_learned(self) -> pd.DataFrame:
        return not_learned(self.measurements, self.table("lineages"))

    @property
    def learning_rule(self) -> str:
        """The rule of `not_learned`, in words."""
        if self.has_photographs:
            return f"under {LEARNED} (on photographs, not clearly above chance)"
        return f"under {LEARNED}"

    @property
    def units(self) -> str:
        """What the intervals resample, in words."""
        has_clips = self.table("lineages").get("has_clips", pd.Series([False]))
        if not has_clips.any():
            return "images"
        return "clips" if has_clips.all() else "images or clips"


def sampling_errors(metrics: pd.DataFrame) -> pd.DataFrame:
    """Empty if every slot was a query."""
    return metrics[metrics["metric"].str.endswith(SAMPLING_ERROR)]


def not_learned(metrics: pd.DataFrame, lineages: pd.DataFrame) -> pd.DataFrame:
    """The rows of FG-ARI on a task just learned that are too low to forget from.

    No model comes near `LEARNED` on photographs, so there a score fails only if its interval reaches down to chance.
    """
    rows = metrics[(metrics["metric"] == "fg_ari") & metrics["task_pair"].str.fullmatch(r"E(\d+)/T\1")]
    key = [*LINEAGE, "task_pair"]
    chance = rows.loc[rows["variant"] == "chance", [*key, "value"]].rename(columns={"value": "chance"})
    own = rows[rows["variant"] == PAPER].merge(chance, "left", key)
    is_photographed = own["model"].isin(_photographed(lineages))
    return own[(is_photographed & ~(own["low"] > own["chance"])) | (~is_photographed & (own["value"] < LEARNED))]


def _photographed(lineages: pd.DataFrame) -> set[str]:
    return set(lineages.loc[lineages["photographs"], "model"]) if "photographs" in lineages else set()
