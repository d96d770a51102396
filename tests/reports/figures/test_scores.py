"""A study's scores over the tasks seen."""

import numpy as np
import pytest

from slotlens.reports.figures.comparisons.curves import curves
from tests.reports.made_up import study_view


def test_two_tasks_get_bars_that_span_the_seeds():
    scores = {"sequential": [0.6, 0.7, 0.62], "dpr": [0.9, 0.93, 0.99]}
    view = study_view(scores)
    view.results.tables["lines"] = view.results.tables["lines"].assign(swept_key="")
    [display] = curves(view)
    [ax] = display.figure.axes
    assert [bar.get_height() for bar in ax.patches] == pytest.approx([np.mean(values) for values in scores.values()])
    spans = [tuple(lines.get_segments()[0][:, 1]) for lines in ax.collections]
    assert spans == [(0.6, 0.7), (0.9, 0.99)]
    assert "error bars span the seeds" in display.caption
