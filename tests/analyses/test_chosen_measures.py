"""Measures on request, in a plug-in and in a study."""

from pathlib import Path

import pandas as pd
import pytest

import slotlens
from slotlens.errors import SlotlensError
from tests.analyses.test_further import bring, labels
from tests.studies.test_study import SCALE, perform
from tests.support import pick, read_metrics

pytestmark = pytest.mark.usefixtures("here")


def test_a_plug_ins_measure_on_request_runs_only_when_asked_for(rng):
    bring(rng.normal(size=(60, 4)), labels(60))
    share = slotlens.Measure(lambda slots, by: slots.rows[by].eq("a").to_numpy(bool), on_request=True)
    options = {"plugins": slotlens.Plugin(measures={"share": share}), "figures": False, "k": 3}
    assert "share" not in set(slotlens.analyse(**options).metrics["metric"])
    metrics = slotlens.analyse(measures="share", **options).metrics
    assert pick(metrics, metric="share", variant="shuffled", task_pair="all") == 0.25


def test_a_study_measures_what_its_file_names_and_refuses_a_wrong_name_before_training():
    with pytest.raises(SlotlensError, match="Did you mean 'cka'"):
        perform(f'measures = ["ckaa"]\n{SCALE}')
    assert not Path("out").exists()
    perform(f'measures = ["cka", "variance_share"]\n{SCALE}')
    metrics = read_metrics(Path("out/report")).query(
        "strategy == 'dpr' and task_pair == 'E0/T0' and variant == 'plain'"
    )
    first, second = metrics.query("metric == 'cka' and by == 'other seeds'")["value"]
    assert 0 < first == pytest.approx(second)
    assert pd.notna(pick(metrics, metric="variance_share", by="color", seed=0))
