"""The figure `masks`, on methods that get a known number of three squares right in each image."""

import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

import slotlens
from slotlens.analyses.results import MASKS
from slotlens.errors import SlotlensError
from slotlens.reports.figures.plotting.tinting import match_regions, tint_regions
from slotlens.reports.figures.sheets.mask_selection import with_saved_masks
from slotlens.reports.figures.sheets.method_masks import masks
from slotlens.reports.saved import load_results, save_results
from slotlens.reports.style.style import Style, figure_style
from slotlens.reports.view import View
from tests.support import ROOT

N_IMAGES = 12


def squares(seed=0, size=16):
    """A red, a green and a blue square. The first pixel says which image it is."""
    stream, half = np.random.default_rng(seed), size // 2
    image, mask = np.zeros((N_IMAGES, size, size, 3), np.uint8), np.zeros((N_IMAGES, size, size), int)
    for index in range(N_IMAGES):
        for channel, quarter in enumerate(stream.permutation(4)[:3]):
            top, left, gap = quarter // 2 * half, quarter % 2 * half, size // 16
            box = np.s_[index, top + gap : top + half - gap, left + gap : left + half - gap]
            image[(*box, channel)], mask[box] = 255, channel + 1
        image[index, 0, 0] = index
    return {"image": image, "mask": mask}


class Blind(nn.Module):
    """Gives each square a slot, in a turned order, but leaves `missed[image]` of them to the background."""

    def __init__(self, missed, turn=0, has_masks=True):
        super().__init__()
        self.register_buffer("missed", torch.tensor([missed.get(image, 0) for image in range(N_IMAGES)]))
        self.turn, self.has_masks = turn, has_masks

    def forward(self, images):
        if not self.has_masks:
            return slotlens.Output(slots=images[:, :, 2:6, 2].mT + 0.1)
        is_seen = torch.arange(3) >= self.missed[(images[:, 0, 0, 0] * 255).round().long(), None]
        logits = torch.cat([images * is_seen[..., None, None], torch.full_like(images[:, :1], 0.5)], 1)
        soft = (50 * logits).softmax(1).roll(self.turn, 1)
        slots = soft.flatten(2) @ images.flatten(2).mT / 36 + 0.1
        return slotlens.Output(slots=slots, masks=soft)


def extract(store, name, model, data=None, seed=0):
    options = {"controls": False, "input_range": "unit", "task_pair": "E0/T0", "name": name, "seed": seed}
    slotlens.extract(model, store, adapter=lambda model, x: model(x), data=data or squares(), **options)


def analyse(store):
    return slotlens.analyse(store, embedding="pca", k=1)


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    """Ours' seeds rank 0, 2, 1 from the best. At the medians, both fail image 4, and they differ most on image 7."""
    folder = tmp_path_factory.mktemp("masks") / "slots"
    for seed, missed in enumerate([{}, dict.fromkeys(range(8), 2), {4: 3, 1: 1}]):
        extract(folder, "Ours", Blind(missed, turn=1), seed=seed)
    extract(folder, "Base", Blind({**dict.fromkeys(range(N_IMAGES), 1), 4: 2, 7: 3, 9: 0}, turn=2), squares(size=32))
    return folder


@pytest.fixture(scope="module")
def results(store):
    return analyse(store)


def view_of(results, width=5.5, **choices):
    return View(results, Style.choose(width=width, file={"figures": {MASKS: choices}} if choices else None))


def draw(results, width=5.5, **choices):
    with figure_style():
        return list(masks(view_of(results, width, **choices).for_figure(MASKS)))


def tiles(display):
    return [np.asarray(image.get_array()) for image in display.figure.axes[0].images]


def test_the_default_is_a_sample_with_each_methods_median_seed(results):
    (display,), (narrow,) = draw(results), draw(results, 3.25)
    assert display.data.groupby("model")["seed"].unique().map(list).to_dict() == {"Base": [0], "Ours": [2]}
    base, ours = display.data.groupby("model")["source"].agg(list)
    assert base == ours != sorted(ours, key=int)
    assert narrow.data["source"].unique().tolist() == ours[:4]
    assert "a seeded random sample from 12." in display.caption
    assert "Median seed by mBO: 2 for Ours." in display.caption
    assert "task" not in display.caption


def test_a_slot_has_its_objects_colour_and_any_other_is_grey(results):
    (display,) = draw(results, images=["0"])
    image, truth, base, ours = tiles(display)
    data = squares(size=32)
    np.testing.assert_array_equal(image[::4, ::4], data["image"][0] / 255)
    np.testing.assert_array_equal(ours, truth)
    objects = data["mask"][0].repeat(4, 0).repeat(4, 1)
    assert len(np.unique(truth[objects > 0], axis=0)) == 3
    np.testing.assert_array_equal(base[objects > 1], truth[objects > 1])
    assert np.ptp(base[objects <= 1], axis=1).max() < 1e-9


def test_the_backgrounds_slot_does_not_take_the_colour_of_what_it_swallowed():
    truth = np.array([[0, 0, 0, 0, 1, 2, 2, -1]])
    assert match_regions(np.array([[3, 3, 3, 3, 3, 0, 0, 1]]), truth).tolist() == [[-1, -1, -1, -1, -1, 2, 2, -2]]


def test_outlines_do_not_wash_out_speckled_masks():
    black, halves = np.zeros((80, 80, 3)), 1 + np.indices((80, 80))[1] // 40
    speckled = np.random.default_rng(0).integers(1, 4, (80, 80))
    assert [(tint_regions(black, ids) == 1).all(axis=2).sum() for ids in (halves, speckled)] == [80, 0]


@pytest.mark.parametrize(("images", "first"), [("best", "9"), ("worst", "4"), ("differ", "7"), ([11, "2"], "11")])
def test_the_author_picks_images(results, images, first):
    (display,) = draw(results, images=images)
    assert display.data.groupby("model")["source"].first().tolist() == [first, first]
    assert tiles(display)[0][0, 0, 0] == int(first) / 255


def test_the_author_names_seeds_and_files(results):
    table = results.table(MASKS)
    table = table.assign(source="val/" + table["source"].str.zfill(4) + ".jpg")
    named = replace(results, tables=results.tables | {MASKS: table})
    (display,) = draw(named, images=["0003.jpg", 10, "val/0001"], seeds={"Ours": 1})
    assert display.data.query("model == 'Ours'")[["seed", "image"]].to_numpy().tolist() == [[1, 3], [1, 10], [1, 1]]
    assert "Chosen seed: 1 for Ours." in display.caption
    figure = slotlens.figure("masks", results, mask_images="3,10,1", mask_seeds="Ours=1")
    np.testing.assert_array_equal(figure.axes[0].images[-1].get_array(), tiles(display)[-1])


@pytest.mark.parametrize(
    ("choices", "message"),
    [
        ({"images": ["99"]}, r"no image '99' .* Choose from: 9, 0, 1, .* and 4 more"),
        ({"seeds": {"Ours": 5}}, "Ours has no masks of seed 5. Choose from: 0, 1, 2."),
        ({"seeds": {"Our": 1}}, "no method 'Our' .* Did you mean 'Ours'"),
        ({"seeds": "median"}, "'median' is no seed"),
        ({"images": "differ", "lines": ["Ours"]}, "needs two methods"),
    ],
)
def test_a_wrong_choice_lists_the_valid_ones(results, choices, message):
    with pytest.raises(SlotlensError, match=message):
        draw(results, **choices)


def test_images_are_joined_by_their_names_and_not_by_their_order(results):
    table = results.table(MASKS)
    is_base = table["model"] == "Base"
    table = pd.concat([table[is_base].iloc[:1:-1], table[~is_base]])
    (display,), (expected,) = (
        draw(drawn, images=["7", "3"]) for drawn in (replace(results, tables=results.tables | {MASKS: table}), results)
    )
    np.testing.assert_array_equal(tiles(display), tiles(expected))
    with pytest.raises(SlotlensError, match="'1' was not extracted for Base"):
        draw(replace(results, tables=results.tables | {MASKS: table}), images=["1"])


def test_no_method_is_left_out_in_silence(store, tmp_path):
    for folder in store.glob("*_seed0_*"):
        shutil.copytree(folder, tmp_path / folder.name)
    extract(tmp_path, "Maskless", Blind({}, has_masks=False))
    extract(tmp_path, "Other", Blind({}), squares(seed=1))
    extract(tmp_path, "Unlabelled", Blind({}), {"image": squares()["image"]})
    first, second, third = displays = draw(analyse(tmp_path))
    assert [set(display.data["model"]) for display in displays] == [{"Base", "Ours"}, {"Other"}, {"Unlabelled"}]
    assert [display.name(MASKS) for display in displays] == ["masks", "masks-2", "masks-3"]
    assert "for lack of masks: Maskless." in first.caption
    assert "true masks: Other and Unlabelled." in first.caption
    assert "true masks: Base, Ours and Unlabelled." in second.caption
    assert "There are no true masks" in third.caption
    assert len(np.unique(tiles(third)[-1][8::8, 8::8].reshape(-1, 3), axis=0)) == 4


def test_a_large_report_keeps_the_pictures_that_it_is_likely_to_need(results, tmp_path, monkeypatch):
    monkeypatch.setattr("slotlens.reports.figures.sheets.mask_selection.MAX_SAVED_BYTES", 0)
    monkeypatch.setattr("slotlens.reports.figures.sheets.mask_selection.N_SAVED", 1)
    save_results(with_saved_masks(view_of(results, images=["2"])), tmp_path, "", all_pictures=False)
    saved = load_results(tmp_path)[0]
    sources = set(saved.table(MASKS).dropna(subset="predicted")["source"])
    assert sources == {"2", "9", "4", "7", draw(results)[0].data["source"][0]}
    (again,), (display,) = (draw(drawn, images=["2", "7"], seeds={"Ours": 1}) for drawn in (saved, results))
    np.testing.assert_array_equal(tiles(again), tiles(display))
    assert again.caption == display.caption
    with pytest.raises(SlotlensError, match="from the store"):
        draw(saved, images=[next(source for source in "0135" if source not in sources)])


def test_a_continual_store_of_the_first_format_shows_each_task(tmp_path):
    (display,) = draw(analyse(shutil.copytree(ROOT / "tests/promises/samples/v1/slots", tmp_path / "slots")))
    assert display.data["task_pair"].tolist() == ["E0/T0"] * 4 + ["E1/T0"] * 3
    assert ", after task 0." in display.caption
