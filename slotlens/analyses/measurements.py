"""Rows of the metrics table."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd

from slotlens.measures.intervals import mean_interval
from slotlens.store.results import MEASUREMENT


class Measurement(NamedTuple):
    metric: str
    variant: str
    task_pair: str
    value: float
    n: int
    by: str = ""
    k: int | None = None
    low: float = np.nan
    high: float = np.nan

    def within(self, margin: float, floor: float = -1, ceiling: float = 1) -> "Measurement":
        low, high = np.clip([self.value - margin, self.value + margin], floor, ceiling)
        return self._replace(low=low, high=high)


def mean_over_images(metric: str, variant: str, task_pair: str, per_image: np.ndarray) -> Measurement:
    """The mean and its interval. Images without a value are left out, and `n` counts the rest."""
    values = per_image[~np.isnan(per_image)]
    mean, low, high = mean_interval(values)
    return Measurement(metric, variant, task_pair, mean, len(values), low=low, high=high)


def as_table(measurements: Iterable[Measurement]) -> pd.DataFrame:
    table = pd.DataFrame(list(measurements), columns=list(Measurement._fields))[MEASUREMENT]
    return table.astype({"k": "Int64", "n": "int64", "value": float, "low": float, "high": float})
