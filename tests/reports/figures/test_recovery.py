"""The figure of purity against recovered forgetting."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from slotlens.analyses.columns import LINEAGE, MEASUREMENT
from slotlens.analyses.differences import recovery_points
from slotlens.reports.figures.comparisons.recovery import MIN_DRAWN_SHARE, recovery
from slotlens.reports.view import View
from tests.reports.made_up import study_view


def models_view(first_task, recovered=None):
    """`first_task` gives each model's FG-ARI at E0/T0 for each seed, and `recovered` the share that DPR wins back."""
    rows, parts = [], []
    for index, (model, scores) in enumerate(first_task.items()):
        view = study_view({"sequential": scores, "dpr": scores})
        parts.append({name: table.assign(model=model) for name, table in view.results.tables.items()})
        for seed, score in enumerate(scores):
            share = (recovered or {}).get(model, 1)
            for strategy, *key, value in (
                ("sequential", "fg_ari", "paper", "E0/T0", "", np.nan, score),
                ("sequential", "purity", "paper", "all", "task_pair", 10, index / 10),
                ("dpr", "fg_ari_recovered", "plain", "E0/T1", "", np.nan, share),
            ):
                rows.append((model, strategy, seed, *key, value, np.nan, np.nan, 100))
    tables = {name: pd.concat(part[name] for part in parts) for name in parts[0]}
    tables["metrics"] = pd.concat([tables["metrics"], pd.DataFrame(rows, columns=LINEAGE + MEASUREMENT)])
    points = recovery_points(tables["metrics"], tables["lineages"], 10, [])
    tables |= dict(zip(("recovery", "recovery_correlations"), points, strict=True))
    return View(replace(view.results, tables=tables), view.style)


@pytest.mark.parametrize(("lowest", "drawn_at"), [(-0.1, -0.1), (-7, MIN_DRAWN_SHARE)])
def test_a_share_far_below_zero_is_drawn_at_the_floor_and_the_caption_says_so(lowest, drawn_at):
    [display] = recovery(models_view(dict.fromkeys("abc", (0.9,)), {"a": lowest}))
    assert sorted(line.get_ydata()[0] for line in display.figure.axes[0].lines) == [drawn_at, 1, 1]
    assert ("are drawn there" in display.caption) == (lowest != drawn_at)
