"""Loops of a user's own, around the recorder and the tracker. They read the files that `inputs.py` writes."""

from pathlib import Path

import numpy as np
import torch
from torch.nn import functional as F

import slotlens
from benchmarks.patch_model import with_7_slots
from slotlens.interop.portable.recorder import Recorder

BATCH_SIZE = 50


def read_pieces(folder: Path) -> tuple[torch.Tensor, np.ndarray, dict[str, np.ndarray]]:
    """Return the images as bytes, (images, 3, height, width), their masks and their labels."""
    arrays = dict(np.load(folder / "pieces.npz"))
    return torch.from_numpy(arrays.pop("image")).permute(0, 3, 1, 2), arrays.pop("mask"), arrays


def record(folder: Path) -> None:
    model, (pixels, masks, labels) = with_7_slots().eval(), read_pieces(folder)
    with Recorder(model, folder / "recording") as recorder, torch.no_grad():
        for start in range(0, len(pixels), BATCH_SIZE):
            batch = slice(start, start + BATCH_SIZE)
            images = pixels[batch] / 255
            recorder.add(images, model(images), masks[batch], {name: values[batch] for name, values in labels.items()})


def track(folder: Path) -> None:
    model, (pixels, masks, labels) = with_7_slots(), read_pieces(folder)

    def predict_masks(images: torch.Tensor) -> torch.Tensor:
        return F.interpolate(model(images)["masks"], images.shape[2:], mode="bilinear")

    tracker = slotlens.Tracker(
        folder / "tracked.csv", model, predict_masks, images=pixels / 255, masks=masks, factors=labels
    )
    for step, checkpoint in enumerate(sorted(folder.glob("step_*.pt"))):
        model.load_state_dict(torch.load(checkpoint))
        tracker.measure(step)
