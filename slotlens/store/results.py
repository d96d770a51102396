"""What the analyses hand to the reports: tidy tables, with the settings and inputs that made them."""

import io
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from slotlens.store.schema import FactorInfo

LINEAGE = ["model", "strategy", "seed"]
MEASUREMENT = ["metric", "variant", "task_pair", "by", "k", "value", "low", "high", "n"]
ALL = "all"
"""The `task_pair` of a pooled value."""
PAPER = "paper"
PLAIN = "plain"
"""The `variant` of a measure that the paper lacks, with no control applied."""
ONE_CHECKPOINT = "one_checkpoint"
"""The `variant` that pools only the task pairs of the latest checkpoint."""
POOR_IOU = 0.5
LEARNED = 0.8
"""The FG-ARI below which a task counts as not learned."""
OTHER_SOURCES = "other_sources"
"""The `variant` in which slots that show the same source crop are not each other's neighbours."""
SCORES = ("fg_ari", "mse", "sc", "msc", "mbo_i", "mbo_c")
CONTINUAL_SCORES, SUITE_SCORES = ("aa", "ca", "ff"), ("hn", "hr", "ha", "r")


def versus(first: object, second: object) -> str:
    """The `task_pair` of a value that compares two."""
    return f"{first} vs {second}"


def pack_picture(array: np.ndarray) -> bytes:
    """An array as one cell of a table."""
    buffer = io.BytesIO()
    np.save(buffer, array, allow_pickle=False)
    return buffer.getvalue()


def unpack_picture(cell: bytes) -> np.ndarray:
    return np.load(io.BytesIO(cell))


@dataclass(frozen=True)
class Results:
    tables: dict[str, pd.DataFrame]
    """By name; each starts with the LINEAGE columns. `metrics` also has the k values that only curves need."""
    factors: dict[str, FactorInfo] = field(default_factory=dict)
    """The factors that serve as labels."""
    ks: tuple[int, ...] = ()
    headline_k: int = 0
    notes: list[str] = field(default_factory=list)
    provenance: dict[str, Any] = field(default_factory=dict)

    def table(self, name: str) -> pd.DataFrame:
        return self.tables.get(name, pd.DataFrame(columns=LINEAGE))

    @property
    def metrics(self) -> pd.DataFrame:
        return self.tables.get("metrics", pd.DataFrame(columns=LINEAGE + MEASUREMENT))

    @cached_property
    def has_categories(self) -> bool:
        """As photographs do. They are judged by mBO, and no model comes near an FG-ARI of `LEARNED` on them."""
        return bool((self.metrics["metric"] == "mbo_c").any())

    def headline_scores(self, *usual: str) -> tuple[str, ...]:
        """The `usual` ones, unless the data has categories. mBO-i is then mSC under its better-known name."""
        if not self.has_categories:
            return usual
        return ("fg_ari", "mbo_i", "mbo_c", *["mse"] * bool((self.metrics["metric"] == "mse").any()))

    def not_learned(self) -> tuple[pd.DataFrame, str]:
        """The rows of FG-ARI on a task just learned that are too low to forget from, and that rule in words."""
        rows = self.metrics[
            (self.metrics["metric"] == "fg_ari") & self.metrics["task_pair"].str.fullmatch(r"E(\d+)/T\1")
        ]
        own = rows[rows["variant"] == PAPER]
        if not self.has_categories:
            return own[own["value"] < LEARNED], f"under {LEARNED}"
        both = own.merge(rows[rows["variant"] == "chance"], on=[*LINEAGE, "task_pair"], suffixes=("", "_chance"))
        return both[~(both["low"] > both["value_chance"])], "not clearly above chance"
