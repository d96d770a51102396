"""Run a model on shifted images, and store its slots, its scores, and what became of each object.

A shift is a change to each image, such as noise or an occlusion, that tests robustness. Each gets a pass: one run over
all images, whose results are saved under its name. The manifest, the record of how the slots are made, lists these
passes among its `controls`. The `PassRunner` holds the unshifted images and the writer.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from slotlens._utils.front_end import option
from slotlens._utils.messages import note
from slotlens._utils.seeds import random_stream
from slotlens.data.scenes import Scenes
from slotlens.errors import SlotlensError
from slotlens.extraction.interventions.shifts import OBJECT_SHIFTS, SHIFT_FUNCTIONS, Shifted, keeps_factor, object_ids
from slotlens.extraction.passes.matching import match_active_slots, to_nullable
from slotlens.extraction.passes.runner import PassRunner, PerImageArrays
from slotlens.interop.portable.observation import Observation
from slotlens.measures.segmentation import overlaps
from slotlens.models.base import Model
from slotlens.models.inference import exact_inference, image_scores, mask_tables, observe_batch, scene_batches
from slotlens.models.runtime import as_input
from slotlens.store.interventions import (
    BEST_IOU,
    EVERY_SHIFT,
    LABEL,
    NO_SLOT,
    SHIFTS,
    UNSHIFTED,
    pass_name,
    shifts_among,
)
from slotlens.store.pictures import N_EXAMPLES
from slotlens.store.schema import Manifest

OBJECT_COLUMNS = {
    "image": int,
    "object": int,
    "changed": bool,
    "source_image": int,
    "source_object": int,
    "slot": int,
    BEST_IOU: float,
}


def plan_shift_passes(shifts: Sequence[str], scenes: Scenes) -> list[str]:
    """Return the passes' names, for a manifest. A shift that the data does not support is an error only if named."""
    if not shifts:
        return []
    if scenes.clips:
        raise SlotlensError(
            f"The data holds clips, and a shift would change each frame in another way. Leave out {option('shifts')}, "
            "or give one frame of each clip as separate images."
        )
    unsupported = OBJECT_SHIFTS if scenes.masks is None else ()
    for shift in shifts:
        if shift in unsupported:
            raise SlotlensError(
                f"The shift {shift} changes single objects, and the data has no masks to find them by. Give data with "
                f"masks, or {option('shifts', ['crop', 'noise'])}."
            )
    if EVERY_SHIFT in shifts:
        shifts = [shift for shift in SHIFTS if shift not in unsupported]
        if unsupported:
            note(f"the data has no masks, so these shifts are left out: {', '.join(unsupported)}.")
    return [pass_name(shift) for shift in (UNSHIFTED, *shifts)]


def run_shifts(runner: PassRunner, model: Model, noise_seed: int, manifest: Manifest) -> None:
    """Run a pass for each shift in the manifest, after one on the unshifted images."""
    if shifts := shifts_among(manifest.controls):
        for shift in (UNSHIFTED, *shifts):
            _run_shift(runner, model, noise_seed, shift, manifest.pair.evaluated)


def _run_shift(runner: PassRunner, model: Model, noise_seed: int, shift: str, task: int) -> None:
    scenes, writer, name = runner.scenes, runner.writer, pass_name(shift)
    scores = PerImageArrays(len(scenes))
    object_rows: list[tuple] = []
    with exact_inference():
        for batch, _, noise in scene_batches(scenes, model.noise_shape, runner.runtime, noise_seed):
            indices = range(batch.start, batch.stop)
            # Neither the model nor its seed plays a part here, so all models see the same shifted images.
            shifted = [SHIFT_FUNCTIONS[shift](scenes, i, random_stream("shift", shift, task, i)) for i in indices]
            true_masks = None if scenes.masks is None else np.array([scene.mask for scene in shifted], dtype=np.int32)
            shifted_scenes = Scenes(
                np.stack([scene.image for scene in shifted]), true_masks, {}, {}, protocol=scenes.protocol
            )
            images = as_input(runner.runtime.upload(shifted_scenes.images))
            observation = observe_batch(model, images, noise).for_scoring()

            slots = observation.slots.flatten(0, 1).cpu().numpy()
            writer.append("slots", slots, len(scenes) * observation.slots.shape[1], name)
            scores.put(batch, image_scores(observation, images, shifted_scenes, slice(None)))
            if true_masks is not None:
                object_rows += _object_rows(observation, true_masks, shifted, indices, runner.matching == "attention")
            for array, values in (("example_images", shifted_scenes.images), ("example_true_masks", true_masks)):
                if values is not None and batch.start < N_EXAMPLES:
                    writer.append(array, values[: N_EXAMPLES - batch.start], min(N_EXAMPLES, len(scenes)), name)
            runner.bar.advance(len(indices))
    writer.put_table("scores", scores.to_frame().assign(source=scenes.source_names()), name)
    if scenes.masks is not None:
        objects = pd.DataFrame(object_rows, columns=list(OBJECT_COLUMNS)).astype(OBJECT_COLUMNS)
        writer.put_table("objects", objects.assign(**_label_columns(objects, scenes, shift)), name)


def _object_rows(
    observation: Observation, true_masks: np.ndarray, shifted: Sequence[Shifted], indices: range, by_attention: bool
) -> Iterator[tuple]:
    """Yield the `OBJECT_COLUMNS` of each visible object."""
    if observation.masks is None:
        return
    match_masks = observation.attention if by_attention else observation.masks
    matched, _ = match_active_slots(observation.slots, match_masks, true_masks)
    best_ious = overlaps(mask_tables(observation.masks, true_masks)).max(axis=2)
    for index, scene, object_of_slot, ious in zip(indices, shifted, matched.tolist(), best_ious, strict=True):
        for number in object_ids(scene.mask):
            slot = object_of_slot.index(number) if number in object_of_slot else NO_SLOT
            source_image, source_object = scene.sources.get(number, (index, number))
            yield index, number, number in scene.changed, source_image, source_object, slot, ious[number - 1]


def _label_columns(objects: pd.DataFrame, scenes: Scenes, shift: str) -> dict[str, pd.Series]:
    """Return each object's labels, left blank where the shift may have made them untrue."""
    if scenes.has_image_labels:
        return {}
    columns = {}
    for name, factor in scenes.factors.items():
        column = to_nullable(scenes.labels[name][objects["source_image"], objects["source_object"] - 1])
        columns[LABEL + name] = column if keeps_factor(shift, name, factor) else column.mask(objects["changed"])
    return columns
