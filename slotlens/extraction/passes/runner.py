"""Run a model over scenes, batch by batch, and write the results to an extraction as they come.

An extraction is the folder of results for one checkpoint on one task's scenes: images with their true objects. A pass
is one run over them. The main pass uses the trained model; controls repeat it with, say, untrained weights or fresh
noise; interventions change the images or slots. Gates are the GRU's update gates, and `rows` says what each slot holds.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from slotlens._utils.messages import note
from slotlens._utils.progress import ProgressBar
from slotlens.analyses.notes import describe_match
from slotlens.data.scenes import Scenes
from slotlens.errors import SlotlensError
from slotlens.extraction.passes.checks import crowding_notes
from slotlens.extraction.passes.matching import count_objects, match_active_slots, position_match_quality, slot_rows
from slotlens.extraction.passes.pictures import ExampleAttention, PictureWriter
from slotlens.extraction.passes.scores import MaskScorer, draw_partners, segment_maps, with_source_columns
from slotlens.interop.portable.observation import Observation
from slotlens.interop.portable.reader import GATES_LEFT_OUT
from slotlens.models.base import Model, resize_maps
from slotlens.models.inference import exact_inference, observe_batch, reconstruction_scores, scene_batches
from slotlens.models.runtime import Runtime
from slotlens.models.segmentation import segment
from slotlens.store.schema import BY_POSITION, EARLIER_DECODER, EARLIER_SLOTS, MAIN, UNMATCHED
from slotlens.store.writing import ExtractionWriter


class GatesLostError(SlotlensError):
    """A pass has written gates, and cannot follow those of a later batch. It must start again without any."""


@dataclass(frozen=True)
class PassRunner:
    """What all passes of one extraction share: the main pass, the controls and the interventions."""

    scenes: Scenes
    runtime: Runtime
    matching: str
    """The manifest's `matching`, which says how slots are matched to objects."""
    writer: ExtractionWriter
    bar: ProgressBar
    task_pair: str
    """As messages name it, which is empty without tasks."""

    def extract(self, model: Model, noise_seed: int, control: str = MAIN) -> pd.DataFrame:
        """Write one pass's slots, gates, rows and scores under the name `control`, and return the scores.

        The main pass also writes pictures and the model's readouts, and returns each image's `n_objects` too.
        """
        scenes = self.scenes
        matches, scores = PerImageArrays(len(scenes)), PerImageArrays(len(scenes))
        scorer = MaskScorer(scenes, None if scenes.masks is None else self._partners)
        example_attention = ExampleAttention()
        object_counts: list[int] = []
        had_gates = False
        match_by_attention = self.matching in ("attention", BY_POSITION["attention"])
        with exact_inference(), PictureWriter(self.writer, scenes) as pictures:
            for batch, images, noise in scene_batches(scenes, model.noise_shape, self.runtime, noise_seed):
                true_masks = scenes.true_masks(batch)
                positions = None if scenes.positions is None else scenes.positions[batch]
                observation = observe_batch(model, images, noise).for_scoring()
                if true_masks is None and positions is not None:  # which are in the images' pixels
                    observation = resize_maps(observation, images.shape[2:])
                if had_gates and observation.update_gate is None:
                    raise GatesLostError(GATES_LEFT_OUT)
                had_gates = observation.update_gate is not None
                self._write_slots_and_gates(observation, control)

                match_masks = observation.attention if match_by_attention else observation.masks
                masks, attention = segment_maps(observation, true_masks)
                matched = attention if match_by_attention else masks
                objects, ious = match_active_slots(observation.slots, match_masks, true_masks, positions, matched)
                matches.put(batch, {"object": objects, "iou": ious})
                scores.put(batch, scorer.score(batch, masks, attention) | reconstruction_scores(observation, images))
                if match_masks is not None and positions is not None:
                    scores.put(batch, position_match_quality(match_masks.float().cpu().numpy(), positions, objects))

                if control == MAIN:
                    if match_masks is not None:
                        object_counts += count_objects(matched, positions)
                    pictures.add(batch, observation, match_masks, (masks, attention))
                    example_attention.add(batch, observation)
                    for name, values in model.readouts(observation.slots).items():
                        self.writer.append(name, values.cpu().numpy(), len(scenes))
                self.bar.advance(len(observation.slots))

        example_attention.write(self.writer)
        objects, ious = matches.arrays["object"], matches.arrays["iou"]
        if object_counts:
            self.writer.messages += crowding_notes(np.array(object_counts), objects, self.task_pair)
        labels = {} if self.matching == "none" else scenes.labels
        rows = slot_rows(objects, ious, labels, scenes.original_ids(objects))
        self.writer.put_table("rows", with_source_columns(rows, scenes), control)
        score_table = scorer.merge_into(scores.to_frame())
        if control == MAIN and scenes.n_lost_objects is not None and scenes.n_lost_objects.any():
            score_table["objects_left_out"] = scenes.n_lost_objects
        for name, table in {"scores": score_table, **scorer.contingency_tables()}.items():
            self.writer.put_table(name, table, control)
        if control == MAIN and self.matching in BY_POSITION.values():
            where = f" at {self.task_pair}" if self.task_pair else ""
            note(f"slots{where} are matched by position. {describe_match(score_table)}.")
        return score_table.assign(n_objects=object_counts or 0)

    def stitch(self, earlier: Model, later: Model, noise_seed: int) -> None:
        """Score each model's slots under the other's decoder."""
        swaps = {EARLIER_DECODER: (later, earlier), EARLIER_SLOTS: (earlier, later)}
        scores = {swap: PerImageArrays(len(self.scenes)) for swap in swaps}
        scorers = {swap: MaskScorer(self.scenes) for swap in swaps}
        with exact_inference():
            for batch, images, noise in scene_batches(self.scenes, later.noise_shape, self.runtime, noise_seed):
                for swap, (slot_model, decoder_model) in swaps.items():
                    decoded = slot_model.redraw(decoder_model, images, noise)
                    masks = segment(decoded.masks, self.scenes.true_masks(batch))
                    scores[swap].put(batch, scorers[swap].score(batch, masks) | reconstruction_scores(decoded, images))
                self.bar.advance(len(images))
        for swap in swaps:
            self.writer.put_table("scores", scorers[swap].merge_into(scores[swap].to_frame()), swap)

    @cached_property
    def _partners(self) -> np.ndarray:
        """(images, partners): the other images whose objects give each image's chance level."""
        return draw_partners(self.scenes)

    def _write_slots_and_gates(self, observation: Observation, control: str) -> None:
        n_rows = len(self.scenes) * observation.slots.shape[1]
        for name, values in (("slots", observation.slots), ("update_gate", observation.update_gate)):
            if values is not None:
                self.writer.append(name, values.flatten(0, 1).cpu().numpy(), n_rows, control)


class PerImageArrays:
    """Arrays with one row per image, each allocated once: small pieces from every batch would fragment the heap."""

    def __init__(self, n_images: int) -> None:
        self.arrays: dict[str, np.ndarray] = {}
        self._n_images = n_images

    def put(self, batch: slice, values: dict[str, np.ndarray]) -> None:
        for name, rows in values.items():
            if name not in self.arrays:
                blank = np.nan if rows.dtype.kind == "f" else UNMATCHED
                self.arrays[name] = np.full((self._n_images, *rows.shape[1:]), blank, rows.dtype)
            self.arrays[name][batch] = rows

    def to_frame(self) -> pd.DataFrame:
        return pd.DataFrame({"image": np.arange(self._n_images), **self.arrays})
