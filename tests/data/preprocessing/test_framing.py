"""Masks and positions follow a resize, and a user's transform."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps

import slotlens
from slotlens._utils.user_code import register_function
from slotlens.data.datasets.photographs.loading import load_photos
from slotlens.data.preprocessing.framing import Framing
from slotlens.data.readers.photographs.annotated_set import AnnotatedSet, Photo, PhotoAnnotation
from slotlens.errors import SlotlensError
from tests.data.by_colour import ByColour


@pytest.mark.parametrize("shape", [(480, 640), (333, 500), (7, 1), (35, 35)])
@pytest.mark.parametrize("size", [(320, 320), (224, 96), (32, 32)])
def test_a_mask_is_resized_exactly_as_by_pillow(shape, size, rng):
    ids = rng.integers(-1, 300, shape, dtype=np.int16)
    expected = Image.fromarray(ids.astype(np.int32)).resize(size[::-1], Image.Resampling.NEAREST)
    resized = Framing(size, resize="stretch").mask(np.asfortranarray(ids))
    np.testing.assert_array_equal(resized, np.asarray(expected, np.int16), strict=True)


def test_resizing_cuts_the_centre_and_never_stretches():
    wide = np.arange(8, dtype=np.uint8)[None].repeat(4, axis=0)
    assert Framing.parse(8, None).mask(wide)[0].tolist() == [2, 2, 3, 3, 4, 4, 5, 5]


IDS = np.zeros((24, 48), np.uint8)
IDS[4:12, 2:10], IDS[12:20, 20:32], IDS[2:8, 40:46] = 1, 2, 3
PALETTE = np.array([(90, 90, 90), (255, 0, 0), (0, 255, 0), (0, 0, 255), (0, 0, 0)], np.uint8)  # the last is padding
PIXELS = PALETTE[IDS]
CENTRES = np.array([(8.0, 6), (16, 26), (5, 43)])
SIGNED = IDS.astype(np.int16)


def framing_with(function, size=None):
    return Framing.parse(size, None, None, register_function(function, "transform"))


def to_tensor(image):
    return torch.from_numpy(np.array(image)).permute(2, 0, 1) / 255


@pytest.mark.parametrize(
    ("resize", "mask", "points"),
    [
        ("crop", SIGNED[1::2, 13:36:2], [(np.nan, np.nan), (8, 7), (np.nan, np.nan)]),
        ("stretch", SIGNED[1::2, 2::4], CENTRES / (2, 4)),
        ("pad", np.pad(SIGNED[2::4, 2::4], ((3, 3), (0, 0)), constant_values=-1), CENTRES / 4 + (3, 0)),
    ],
)
def test_masks_and_positions_follow_each_resize(resize, mask, points):
    framing = Framing.parse(12, None, resize)
    np.testing.assert_array_equal(framing.mask(IDS), mask)
    np.testing.assert_allclose(framing.points(CENTRES, PIXELS), points)
    np.testing.assert_array_equal(framing.image(PIXELS).any(axis=2), mask >= 0)


def test_stretching_needs_a_size():
    with pytest.raises(SlotlensError, match="no size to stretch"):
        Framing.parse(None, None, "stretch")


@pytest.mark.parametrize(
    ("function", "mask", "points"),
    [
        (ImageOps.mirror, IDS[:, ::-1], CENTRES * (1, -1) + (0, 48)),
        (lambda image: to_tensor(image).transpose(1, 2), IDS.T, CENTRES[:, ::-1]),
        (lambda image: ImageOps.expand(image, 3, "red"), np.pad(SIGNED, 3, constant_values=-1), CENTRES + 3),
        (lambda image: ImageOps.invert(image.convert("L")), IDS, CENTRES),
        (lambda image: to_tensor(image)[:, :, 14:] ** 0.5, IDS[:, 14:], [(np.nan, np.nan), (16, 12), (5, 29)]),
        (lambda image: image.resize((24, 12), Image.Resampling.LANCZOS), IDS[::2, ::2], CENTRES / 2),
        (lambda image, mask: (ImageOps.flip(image), mask[::-1]), IDS[::-1], CENTRES * (-1, 1) + (24, 0)),
    ],
)
def test_masks_and_positions_follow_a_transform(function, mask, points):
    framing = framing_with(function)
    np.testing.assert_array_equal(framing.mask(IDS, PIXELS), mask)
    np.testing.assert_allclose(framing.points(CENTRES, PIXELS), points, atol=0.51)


def bright_side_first(image):
    pixels = np.asarray(image)
    return pixels if pixels[:, :24].sum() >= pixels[:, 24:].sum() else pixels[:, ::-1]


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda image: image.crop(image.getbbox()).resize((24, 24)), "masks cannot follow"),
        (bright_side_first, "masks cannot follow"),
        (lambda image: (to_tensor(image) + torch.rand(3, 24, 48)) / 2, "different results"),
        (lambda image: to_tensor(image) * 2 - 1, "--input-range"),
        (lambda image: {"image": image}, "returned a dict"),
        (lambda image, mask: (image.resize((8, 8)), mask), "Move both alike"),
        (lambda image, mask: (image, mask / 2), "nearest neighbour"),
    ],
)
def test_a_transform_that_cannot_be_followed_is_refused(function, message):
    with pytest.raises(SlotlensError, match=message):
        framing_with(function).mask(IDS, PIXELS)


def test_a_transform_that_depends_on_the_content_is_refused_on_dark_images_too():
    with pytest.raises(SlotlensError, match="masks cannot follow"):
        framing_with(bright_side_first).mask(IDS, PIXELS // 10)
    np.testing.assert_array_equal(framing_with(ImageOps.mirror).mask(IDS, PIXELS // 10), IDS[:, ::-1])


def test_normalising_is_refused_even_where_an_image_stays_in_range():
    with pytest.raises(SlotlensError, match="from -1 to 1"):
        framing_with(lambda image: to_tensor(image) * 2 - 1).image(np.full_like(PIXELS, 200))


def test_photographs_are_padded_and_transformed_with_their_masks(tmp_path):
    Image.fromarray(PIXELS).save(file := tmp_path / "a.png")
    photos = [Photo(file, frozenset("a"), lambda _: PhotoAnnotation(SIGNED, ["a"] * 3, SIGNED.clip(max=1)))]
    framing = Framing.parse(24, None, "pad", register_function(ImageOps.mirror, "transform"))
    scenes = load_photos(AnnotatedSet(photos, ["a"], {}), photos, framing, 48, None)
    expected = np.pad(SIGNED[:, ::-1], ((12, 12), (0, 0)), constant_values=-1)
    np.testing.assert_array_equal(scenes.masks[0], expected)
    np.testing.assert_array_equal(scenes.class_masks[0], expected.clip(max=1))
    assert scenes.images[0, 10, 21].tolist() == [255, 0, 0]


def test_an_extraction_is_scored_on_moved_masks_and_known_by_its_transform(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data = {"image": np.stack([PIXELS, PIXELS[::-1]]), "mask": np.stack([IDS, IDS[::-1]])}

    def extracted(transform, **options):
        (folder,) = slotlens.extract(ByColour(), data=data, task_pair="E0/T0", transform=transform, **options)
        assert slotlens.open_store("slots").scores["fg_ari"].tolist() == [1, 1]
        return json.loads((folder / "manifest.json").read_text())["data"]["transform"]

    def turning(turns):
        return lambda image: np.rot90(np.asarray(image), turns)

    Path("turn.py").write_text("def turn(image):\n    return image.transpose(0)\n")
    hashes = {extracted("turn.py:turn")}
    Path("turn.py").write_text("def turn(image):\n    return image.transpose(1)\n")
    with pytest.raises(SlotlensError, match="other data"):
        extracted("turn.py:turn")
    hashes |= {extracted(function, force=True) for function in ("turn.py:turn", turning(1), turning(3))}
    assert len(hashes) == 4
