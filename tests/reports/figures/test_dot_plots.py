"""The chance line of a dot plot, row by row."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import slotlens
from slotlens.analyses.columns import LINEAGE, MEASUREMENT
from slotlens.reports.style.palette import INK
from tests.reports.made_up import study_view

EDIT_SCORES = {
    "plain": 0.5,
    "target_reached": 0.7,
    "others_kept": 0.8,
    "judge_ceiling": 0.95,
    "chance": 0.02,
    "target_reached_chance": 0.1,
    "others_kept_chance": 0.6,
}


def chance_by_row(ax):
    """Read each row's label, and the level at which the dotted line crosses it."""
    [line] = [line for line in ax.lines if line.get_color() == INK and line.get_linestyle() != "-"]
    points = line.get_xydata()
    segments = points[~np.isnan(points[:, 0])].reshape(-1, 2, 2).mean(axis=1)
    levels = {round(y): x for x, y in segments}
    return {label.get_text().replace("\n", " "): levels.get(row) for row, label in enumerate(ax.get_yticklabels())}


def test_each_row_of_the_edits_has_its_own_chance_level():
    tables = study_view({"sequential": [0.9]}).results
    rows = [
        ("model", "sequential", 0, "factor_edits", variant, "E0/T0", "hue", np.nan, value, value, value, 100)
        for variant, value in EDIT_SCORES.items()
    ]
    metrics = pd.concat([tables.table("metrics"), pd.DataFrame(rows, columns=LINEAGE + MEASUREMENT)])
    lineages = tables.table("lineages").assign(task_pairs="E0/T0")
    results = slotlens.Results.of(replace(tables, tables={"metrics": metrics, "lineages": lineages}))
    results = replace(results, applied=("factor_edits",), by_task_pair=("factor_edits",))

    [ax] = slotlens.figure("factor_edits", results).axes
    expected = {"All slots": 0.02, "Target reached": 0.1, "Others kept": 0.6, "Classifiers' ceiling": None}
    assert chance_by_row(ax) == pytest.approx(expected)
