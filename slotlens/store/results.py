"""What the analyses hand to the reports: tidy tables, with the settings and inputs that made them."""

import io
from dataclasses import dataclass, field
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
SCORES = ("fg_ari", "mse", "sc", "msc")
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
