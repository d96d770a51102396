"""The pictures that an extraction stores."""

import numpy as np
import pytest
import torch

import slotlens
from slotlens.extraction.passes import pictures
from slotlens.extraction.passes.pictures import ExampleAttention
from slotlens.interop.portable.observation import Observation
from slotlens.store.extraction import list_extractions
from slotlens.store.pictures import N_EXAMPLES, Pictures
from slotlens.store.writing import ExtractionWriter
from tests.data.by_colour import ByColour

COLOURS = np.uint8([(90, 90, 90), (0, 0, 255), (255, 0, 0), (0, 255, 0)])
"""Those of `ByColour`'s slots."""


def extract_large_pictures(store, rng):
    """Extract more batches than may wait for the threads, and return the true masks."""
    masks = rng.integers(4, size=(20, 6, 6)).repeat(12, axis=1).repeat(12, axis=2)
    data = {"image": COLOURS[masks], "mask": masks}
    slotlens.extract(ByColour(), data=data, store=store, background=0, batch_size=3, controls=False)
    return masks


def test_pictures_that_threads_encode_are_stored_in_order(tmp_path, rng):
    masks = extract_large_pictures(tmp_path / "slots", rng)
    (extraction,) = list_extractions(tmp_path / "slots")
    stored = Pictures(extraction)
    for image, mask in enumerate(masks):
        np.testing.assert_array_equal(stored.pixels(image), COLOURS[mask])
        np.testing.assert_array_equal([stored.truth(image), stored.predicted(image)], [mask, mask])
        assert (stored.soft_masks(image) is not None) == (image < N_EXAMPLES)
    np.testing.assert_array_equal(extraction.array("slot_masks"), masks[:, ::3, ::3])


def test_a_failure_on_a_thread_leaves_no_extraction(tmp_path, rng, monkeypatch):
    def fail(_):
        raise MemoryError

    monkeypatch.setattr(pictures, "encode_mask", fail)
    with pytest.raises(MemoryError):
        extract_large_pictures(tmp_path / "slots", rng)
    assert not list(tmp_path.glob("slots/*"))


def test_attention_that_one_batch_lacks_is_not_stored(tmp_path):
    attention, slots = ExampleAttention(), torch.zeros(8, 2, 5)
    attention.add(slice(0, 8), Observation(slots, attention_by_iteration=torch.ones(8, 2, 3, 4, 4)))
    attention.add(slice(8, 16), Observation(slots))
    attention.write(ExtractionWriter(tmp_path, []))
    assert not list(tmp_path.iterdir())
