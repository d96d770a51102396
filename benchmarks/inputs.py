"""Inputs for the benchmarks: real slots, and the files that a user with a model of their own would have."""

import math
import shutil
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch

from benchmarks import patch_model
from benchmarks.commands import T0, T1
from slotlens._utils.progress import silenced
from slotlens.data.datasets.tetrominoes import TetrominoData
from slotlens.extraction.options import ExtractionOptions
from slotlens.runs.extraction import extract_files
from slotlens.store.extraction import list_extractions
from slotlens.store.slot_files import SlotFiles
from slotlens.store.slot_set import SlotSet

CHECKPOINTS = [Path(T0), Path(T1)]
SLOTS_PER_IMAGE = 12
"""Three objects in each of four task pairs."""


@cache
def real_slots(count: int) -> tuple[SlotSet, np.ndarray]:
    """Return about `count` slots, pooled over four task pairs, and their gates."""
    options = ExtractionOptions(images=math.ceil(count / SLOTS_PER_IMAGE), controls=False)
    with TemporaryDirectory() as store, silenced():
        extract_files(CHECKPOINTS, Path(store), options)
        pool = SlotSet.read(SlotFiles.pooled(list_extractions(Path(store))))
        return pool, pool.gates()


def write_model(folder: Path, checkpoints: int) -> None:
    """Copy `patch_model.py`, and write random weights as step_1.pt and so on. They fit any number of slots."""
    shutil.copy(patch_model.__file__, folder)
    for step in range(1, checkpoints + 1):
        torch.manual_seed(step)  # never that of the untrained control
        torch.save(patch_model.with_7_slots().state_dict(), folder / f"step_{step}.pt")


def write_pieces(folder: Path, images: int, frames: int = 0) -> None:
    """Write pieces.npz, with Tetrominoes of 64 px. With `frames`, each becomes a clip in which it slides sideways."""
    scenes = TetrominoData(evaluation_images=images).scenes(0, "evaluation", images)
    arrays = {"image": scenes.images, "mask": np.asarray(scenes.masks)}
    if frames:
        moving = (np.stack([np.roll(array, frame, 2) for frame in range(frames)], 1) for array in arrays.values())
        arrays = dict(zip(("video", "mask"), moving, strict=True))
    np.savez(folder / "pieces.npz", **arrays, shape=scenes.labels["shape"], color=scenes.labels["color"])
