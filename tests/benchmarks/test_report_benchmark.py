"""The author's script and the report give the same values. Nothing here is timed."""

import pandas as pd
import pytest

from benchmarks.report import report


@pytest.mark.slow
def test_the_report_has_the_values_of_the_plain_script(tmp_path):
    sides = report(tmp_path, images=100)
    plain, ours = (pd.read_csv(side()) for side in (sides.baseline, sides.ours))
    both = plain.merge(ours.query("variant == 'paper' and task_pair == 'all'"), on=["metric", "by", "k"])
    assert len(both) == len(plain) == 17
    assert both["value_y"].to_numpy() == pytest.approx(both["value_x"].to_numpy(), abs=1e-3)
