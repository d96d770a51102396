"""The scores and contingency tables that a pass stores."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import slotlens
from slotlens.models import segmentation
from slotlens.store.contingency import ATTENTION_CONTINGENCY, CONTINGENCY, read_contingency
from slotlens.store.extraction import list_extractions
from slotlens.store.pictures import Pictures, decode_image
from tests.measures.test_segmentation import literal_scores


class CoarseMasks(nn.Module):
    """Four slots, whose masks and attention follow the colours on two coarse grids."""

    def __init__(self):
        super().__init__()
        self.scale = nn.Parameter(torch.tensor(30.0))

    def forward(self, images):
        logits = self.scale * torch.cat([images, images.mean(dim=1, keepdim=True).roll(3, dims=3)], dim=1)
        masks, attention = (F.adaptive_avg_pool2d(logits, side).softmax(dim=1) for side in (7, 5))
        return slotlens.Output(slots=masks.flatten(2)[:, :, :6] + 1, masks=masks, attention=attention)


def literal_winners(images, field, size):
    maps = getattr(CoarseMasks()(torch.tensor(np.array(images)).permute(0, 3, 1, 2) / 255), field)
    return F.interpolate(maps, size, mode="bilinear").argmax(dim=1).numpy()


def extract(store, data, **options):
    options = {"adapter": lambda model, images: model(images), "input_range": "unit", "controls": False} | options
    slotlens.extract(CoarseMasks(), data=data, task_pair="E0/T0", store=store, **options)
    return list_extractions(store)[0]


def test_the_stored_tables_and_scores_of_both_kinds_of_mask_equal_literal_ones(tmp_path, rng):
    images = rng.integers(256, size=(5, 16, 16, 3), dtype=np.uint8)
    true = rng.choice([-1, 0, 7, 300], (5, 4, 4)).repeat(4, axis=1).repeat(4, axis=2)
    true[1][true[1] == 7], true[2] = 0, 0
    stored = extract(tmp_path, {"image": images, "mask": true}, batch_size=2, background=0)
    for name, field, prefix in ((CONTINGENCY, "masks", ""), (ATTENTION_CONTINGENCY, "attention", "attention_")):
        tables, winners = read_contingency(stored, name), literal_winners(images, field, 16)
        assert tables.ids[:3].tolist() == [[0, 7, 300], [0, 300, 0], [0, 0, 0]]
        for image, scores in stored.table("scores").iterrows():
            ids = [-1, 0, *np.unique(true[image][true[image] > 0]), None, None][:4]
            counts = [np.bincount(winners[image][true[image] == number], minlength=4) for number in ids]
            np.testing.assert_array_equal([tables.void[image], *tables.counts[image]], counts)
            expected = literal_scores(true[image], winners[image])
            assert {score: scores[prefix + score] for score in expected} == pytest.approx(expected, nan_ok=True)


@pytest.mark.parametrize("n_slots", [1, 3, 256, 300])
def test_the_winners_are_torchs_argmax_also_in_ties(n_slots, rng, monkeypatch):
    monkeypatch.setattr(segmentation, "CPU_BLOCK_CELLS", 2 * n_slots * 64)
    masks = torch.tensor(rng.integers(n_slots + 1, size=(5, n_slots, 8, 8))).float()
    winners = segmentation.Segmentation(masks, np.zeros((5, 8, 8), int)).winners
    np.testing.assert_array_equal(winners, masks.argmax(dim=1))


@pytest.mark.parametrize("grid", [(1, 1), (14, 14), (9, 20), (40, 33)])
def test_coarse_masks_are_enlarged_as_by_torch_also_under_autocast(grid, rng, monkeypatch):
    monkeypatch.setattr(segmentation, "CPU_BLOCK_CELLS", 1)
    soft = torch.from_numpy(rng.random((2, 5, *grid), np.float32))
    with torch.autocast("cpu"):
        blocks = segmentation.Segmentation(soft, np.zeros((2, 130, 150))).map_resized(lambda resized, _: resized)
    torch.testing.assert_close(torch.cat(blocks), F.interpolate(soft, (130, 150), mode="bilinear"), rtol=0, atol=3e-7)


def test_without_ground_truth_the_masks_are_stored_on_the_models_grid(tmp_path, rng):
    images = rng.integers(256, size=(3, 28, 28, 3), dtype=np.uint8)
    np.savez(tmp_path / "plain.npz", image=images)
    slotlens.extract(CoarseMasks().eval(), data=tmp_path / "plain.npz", store=tmp_path / "slots", controls=False)
    (extraction,) = list_extractions(tmp_path / "slots")
    assert decode_image(extraction.table("pictures")["soft_masks"][0]).shape == (4 * 7, 7)
    np.testing.assert_array_equal(Pictures(extraction).predicted(2), literal_winners(images, "masks", 28)[2])
