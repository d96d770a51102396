"""Every value of one small report. A change that moves one must say why, and pin it again with SLOTLENS_REPIN=1."""

import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd

PINNED = Path(__file__).with_name("pinned_metrics.csv")
NUMBERS = ["value", "low", "high"]


def test_the_shipped_checkpoints_give_the_pinned_metrics(report):
    if os.environ.get("SLOTLENS_REPIN"):
        shutil.copy(report / "metrics.csv", PINNED)
    pinned, now = pd.read_csv(PINNED), pd.read_csv(report / "metrics.csv")
    pd.testing.assert_frame_equal(now.drop(columns=NUMBERS), pinned.drop(columns=NUMBERS))
    # Another CPU rounds differently, which can swap two neighbours or one prediction. That moves a few values a little.
    np.testing.assert_allclose(now["value"], pinned["value"], atol=0.015)
    np.testing.assert_allclose(now[NUMBERS], pinned[NUMBERS], atol=0.03)  # an end moves with the value and its margin
    has_moved = (now[NUMBERS] - pinned[NUMBERS]).abs().max(axis=1) > 1e-4
    assert has_moved.mean() < 0.02, now[has_moved]
