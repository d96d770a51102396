"""The diagnosis of why a score is low, from a model's masks to the table, the figure and the sentence."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats
from torch import nn

import slotlens
from slotlens.reports.figures.sheets.worst_cases import worst_cases
from slotlens.reports.findings.questions import ask_segmentation
from slotlens.reports.findings.rules import Verdict
from slotlens.reports.style.style import Style
from slotlens.reports.tables.diagnosis import diagnosis_table
from slotlens.reports.view import View
from tests.support import ROOT, pick, run

N_IMAGES = 12


def scenes():
    """Red, green and blue squares of one size. In every third image, green and blue share one colour."""
    image, mask = np.zeros((N_IMAGES, 24, 24, 3), np.uint8), np.zeros((N_IMAGES, 24, 24), int)
    for index in range(N_IMAGES):
        for square in range(3):
            box = np.s_[index, index : index + 6, 8 * square + 1 : 8 * square + 7]
            image[(*box, min(square, 1) if index % 3 == 0 else square)], mask[box] = 255, square + 1
    return {"image": image, "mask": mask}


class ByColour(nn.Module):
    """A slot for each colour, and one for the background. Collapsed, all slots are one vector with one mask."""

    def __init__(self, is_collapsed):
        super().__init__()
        self.is_collapsed, self.codes = is_collapsed, nn.Parameter(torch.eye(4, 8))

    def forward(self, images):
        logits = torch.cat([images, torch.full_like(images[:, :1], 0.5)], 1)
        slots = self.codes + 0.1 * images.mean(dim=(1, 3))[:, None, 4:12]
        if self.is_collapsed:
            logits, slots = logits[:, :1].expand_as(logits), slots[:, :1].expand_as(slots)
        return slotlens.Output(slots=slots, masks=(20 * logits).softmax(1))


@pytest.fixture(scope="module")
def view(tmp_path_factory):
    store = tmp_path_factory.mktemp("diagnosis")
    for name in ("colour", "collapsed"):
        model = ByColour(name == "collapsed")
        slotlens.extract(model, adapter=ByColour.__call__, data=scenes(), name=name, store=store, controls=False)
    return View(slotlens.analyse(store, embedding="pca", k=2), Style(5.5))


def findings(view):
    return {
        series.model: finding
        for series, finding in zip(view.series, next(ask_segmentation(view)).findings, strict=True)
    }


def test_shares_count_objects_and_their_intervals_are_over_images(view):
    metrics = view.results.metrics.query("model == 'colour' and variant == 'paper' and task_pair == 'E0/T0'")
    merged = np.where(np.arange(N_IMAGES) % 3 == 0, 2 / 3, 0)
    expected = [merged.mean(), *stats.ttest_1samp(merged, 0).confidence_interval(), 3 * N_IMAGES]
    assert [pick(metrics, end, metric="objects_merged") for end in ("value", "low", "high", "n")] == pytest.approx(
        expected
    )
    assert pick(metrics, metric="slots_empty") == pytest.approx(4 / 48)
    assert pick(metrics, metric="mbo_large") == pytest.approx(pick(metrics, metric="msc"))
    assert pick(metrics, metric="fg_ari_precision") < pick(metrics, metric="fg_ari_recall") == 1
    table = diagnosis_table(view)
    row = next(row for row in table.rows if row[0].lower() == "colour")
    assert row[2:7] == ["0.78", "0.22", "0.00", "0.00", "0.00"]


def test_the_finding_names_merged_objects_and_collapsed_slots(view):
    sentences = "78% are found (IoU above 0.5) and 22% merged with another. Of the slots, 8% are empty."
    assert sentences in findings(view)["colour"].text
    assert "The slots have collapsed: in 100% of the images" in findings(view)["collapsed"].text


def test_the_worst_cases_have_the_failure_and_name_their_images(view):
    cases = pd.concat(display.data for display in worst_cases(view))
    assert cases.query("model == 'colour'")[["outcome", "source", "failed_objects"]].to_numpy().tolist() == [
        ["merged", source, 2] for source in ("0", "3", "6")
    ]
    assert set(cases.query("model == 'collapsed'")["outcome"]) == {"missed"}


def test_the_plain_models_high_fg_ari_and_low_msc_are_put_down_to_loose_masks(here):
    assert run("extract", ROOT / "models/tetrominoes-plain/T0.pt", "--images", 12, "--no-controls") == 0
    results = slotlens.analyse("slots", task_pairs="E0/T0", figures=False, k=2)
    finding = next(ask_segmentation(View(results, Style(5.5)))).findings[0]
    assert pick(results.metrics, metric="objects_loose", variant="paper") > 0.5
    msc = pick(results.metrics, metric="msc", variant="paper", task_pair="E0/T0")
    assert f"So mSC is only {msc:.3f}: the slots tell" in finding.text
    assert finding.verdict == Verdict.PARTLY
