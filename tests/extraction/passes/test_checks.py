"""Masks that score poorly give a warning, and an input range in doubt a refusal."""

import numpy as np
import pandas as pd
import pytest
import torch

import slotlens
from slotlens import SlotlensError
from slotlens.extraction.passes.checks import mask_warnings, range_warnings
from slotlens.store.extraction import list_extractions
from tests.data.by_colour import ByColour

SCORES = pd.DataFrame({"fg_ari": [0.3] * 9, "msc": 0.23, "chance_fg_ari_several_objects": 0.16, "n_objects": 3})


@pytest.mark.parametrize(("fg_ari", "msc"), [(0.5, 0.3), (0.95, 0.15)])
def test_a_range_that_clearly_helps_is_named(fg_ari, msc):
    with pytest.raises(SlotlensError, match="Give --input-range signed, or --input-range unit if"):
        range_warnings(SCORES, "E0/T0", {"signed": SCORES.assign(fg_ari=fg_ari, msc=msc)}, "unit")


def test_a_model_that_gains_from_any_contrast_is_measured_with_a_warning():
    trials = {"signed": SCORES.assign(fg_ari=0.5), "imagenet": SCORES.assign(fg_ari=0.95)}
    [warning] = range_warnings(SCORES, "", trials | {"byte": SCORES.assign(fg_ari=1.0)}, "unit")
    assert "0.30 with unit and 1.00 with byte" in warning.text
    with pytest.raises(SlotlensError, match="Give --input-range imagenet"):
        range_warnings(SCORES, "", trials | {"byte": SCORES.assign(fg_ari=0.1)}, "unit")


def test_a_range_whose_masks_only_tile_the_image_is_not_named():
    assert not range_warnings(SCORES, "E0/T0", {"signed": SCORES.assign(fg_ari=0.5, msc=0.15)}, "unit")


@pytest.mark.parametrize(
    ("gain", "has_photographs", "warns"), [(0.06, True, False), (0.005, True, True), (0.06, False, True)]
)
def test_on_photographs_a_small_but_clear_gain_over_chance_passes(gain, has_photographs, warns):
    fg_ari = 0.26 + gain + np.tile([-0.1, 0.1], 50)  # a standard error of 0.01
    scores = pd.DataFrame({"fg_ari": fg_ari, "msc": 0.25, "chance_fg_ari_several_objects": 0.26, "n_objects": 9})
    assert bool(mask_warnings(scores, "", has_photographs=has_photographs)) == warns


def test_with_one_object_the_masks_are_judged_by_their_overlap():
    a_pixel_short = SCORES.assign(fg_ari=0.0, msc=0.99, n_objects=1)
    one_mask_for_all = SCORES.assign(fg_ari=1.0, msc=0.15, chance_fg_ari_several_objects=1.0, n_objects=1)
    assert not range_warnings(a_pixel_short, "E0/T0", {"byte": one_mask_for_all}, "unit")
    assert "mSC is only 0.15" in mask_warnings(one_mask_for_all, "E0/T0")[0].text
    assert not mask_warnings(a_pixel_short, "E0/T0")
    with pytest.raises(SlotlensError, match="Give --input-range byte"):
        range_warnings(one_mask_for_all, "E0/T0", {"byte": a_pixel_short}, "unit")


def test_a_given_range_is_not_second_guessed(here):
    masks = np.zeros((8, 12, 12), np.uint8)
    masks[:, 2:5, 2:5], masks[:, 7:10, 7:10] = 1, 2
    data = {"image": np.uint8([(90, 90, 90), (255, 0, 0), (0, 255, 0)])[masks], "mask": masks}
    brightest = set()

    def takes_bytes(model, images):
        brightest.add(round(images.max().item()))
        return slotlens.Output(**{name: getattr(model(images / 255), name) for name in ("slots", "masks")})

    def fg_ari(**options):
        slotlens.extract(ByColour(), data=data, task_pair="E0/T0", adapter=takes_bytes, force=True, **options)
        return slotlens.open_store().scores["fg_ari"].mean()

    assert fg_ari(input_range="unit") == 0
    assert brightest == {1}
    with pytest.raises(SlotlensError, match='input_range="byte"'):
        fg_ari()
    assert fg_ari(input_range="byte") == 1


@pytest.mark.parametrize("contrast_helps", [False, True])
def test_a_model_at_chance_is_told_that_no_scaling_helps_only_if_none_does(tmp_path, contrast_helps):
    masks = np.zeros((8, 12, 12), np.uint8)
    masks[:, 2:5, 2:5], masks[:, 7:10, 7:10] = 1, 2
    pixels = np.uint8([(90, 90, 90), (255, 0, 0), (0, 255, 0)])[masks]

    def needs_contrast(model, images):
        sees = contrast_helps and images.max() - images.min() > 1.5
        output = model(sees * torch.tensor(pixels[: len(images)]).permute(0, 3, 1, 2) / 255)
        return slotlens.Output(slots=output.slots, masks=output.masks)

    data = {"image": pixels, "mask": masks}
    slotlens.extract(ByColour(), data=data, adapter=needs_contrast, store=tmp_path / "slots", controls=False)
    (extraction,) = list_extractions(tmp_path / "slots")
    warnings = " ".join(extraction.manifest.warnings)
    assert "no better than chance" in warnings
    assert ("The input range is in doubt" in warnings) == contrast_helps
    assert ("none helps" in warnings) != contrast_helps


def test_seeds_near_chance_get_the_same_words_so_that_a_report_warns_once():
    [first], [second] = (mask_warnings(SCORES.assign(fg_ari=fg_ari), "") for fg_ari in (0.17, 0.2))
    assert first.text == second.text
    assert "no better than chance" in first.text
