"""One pass of a model over scenes, written to an extraction as it goes."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd
from torch import Tensor

from slotlens.analyses.segmentation import foreground_ari
from slotlens.data.scenes import Scenes
from slotlens.errors import SlotlensError
from slotlens.extraction.matching import match_and_overlap, slot_rows
from slotlens.extraction.recording import record
from slotlens.models.autoencoder import Decoded, SlotAutoencoder
from slotlens.progress import Bar
from slotlens.store.extraction import ExtractionWriter
from slotlens.store.schema import EARLIER_DECODER, EARLIER_SLOTS, MAIN
from slotlens.training.evaluation import attention_masks, exact_inference, image_scores, mask_tables, scene_batches
from slotlens.training.runtime import Runtime, as_pixels

Matching = Literal["decoder", "attention"]
THUMBNAIL_SIZE = 32
EXAMPLES = 16


@dataclass(frozen=True)
class Passes:
    scenes: Scenes
    runtime: Runtime
    matching: Matching
    writer: ExtractionWriter
    bar: Bar

    def extract(self, model: SlotAutoencoder, noise_seed: int, control: str = MAIN) -> None:
        """Write slots, gates, rows and scores; the main pass also writes pictures."""
        scenes = self.scenes
        objects, ious, scores = [], [], []
        with exact_inference():
            for part, images, noise in scene_batches(scenes, model.noise_shape, self.runtime, noise_seed):
                with record(model) as recording:
                    grouping, decoded = model(images, noise)
                if not (recording.slots.isfinite().all() and decoded.masks.isfinite().all()):
                    raise SlotlensError("The model's output is not finite. Its training diverged: train it again.")
                slots = recording.slots.shape[1]
                for name, values in (("slots", recording.slots), ("update_gate", recording.update_gate)):
                    self.writer.put(
                        name, values.flatten(0, 1).numpy(), part.start * slots, len(scenes) * slots, control
                    )

                true = scenes.masks[part]
                attention = attention_masks(grouping.attention, images.shape[-1])
                masks = decoded.masks if self.matching == "decoder" else attention
                matched, iou = match_and_overlap(masks, true)
                objects.append(matched)
                ious.append(iou)
                by_attention = {"attention_fg_ari": foreground_ari(mask_tables(attention, true))}
                scores.append(pd.DataFrame(image_scores(decoded, images, true) | by_attention))
                if control == MAIN:
                    self._put_pictures(part, decoded, masks)
                self.bar.advance(len(images))
        self.writer.put_table("rows", slot_rows(np.concatenate(objects), np.concatenate(ious), scenes.labels), control)
        self.writer.put_table("scores", _by_image(scores), control)

    def stitch(self, earlier: SlotAutoencoder, later: SlotAutoencoder, noise_seed: int) -> None:
        """Score each model's slots under the other's decoder."""
        swaps = {EARLIER_DECODER: (later, earlier), EARLIER_SLOTS: (earlier, later)}
        scores: dict[str, list[pd.DataFrame]] = {swap: [] for swap in swaps}
        with exact_inference():
            for part, images, noise in scene_batches(self.scenes, later.noise_shape, self.runtime, noise_seed):
                for swap, (encoding, decoding) in swaps.items():
                    decoded = decoding.decode(encoding.group(encoding.encoder(images), noise).slots)
                    scores[swap].append(pd.DataFrame(image_scores(decoded, images, self.scenes.masks[part])))
                self.bar.advance(len(images))
        for swap, batches in scores.items():
            self.writer.put_table("scores", _by_image(batches), swap)

    def _put_pictures(self, part: slice, decoded: Decoded, matched_masks: Tensor) -> None:
        scenes = self.scenes
        step = -(-scenes.masks.shape[-1] // THUMBNAIL_SIZE)
        thumbnails = {
            "images": scenes.images[part],
            "true_masks": scenes.masks[part],
            "slot_masks": matched_masks.max(dim=1).indices.byte().cpu().numpy(),
        }
        for name, values in thumbnails.items():
            self.writer.put(name, values[:, ::step, ::step], part.start, len(scenes))
        if part.start < EXAMPLES:
            examples = {
                "example_images": scenes.images[part],
                "example_reconstructions": as_pixels(decoded.reconstruction).cpu().numpy(),
                "example_masks": (decoded.masks * 255).round().byte().cpu().numpy(),
            }
            for name, values in examples.items():
                self.writer.put(name, values[: EXAMPLES - part.start], part.start, min(EXAMPLES, len(scenes)))


def _by_image(batches: list[pd.DataFrame]) -> pd.DataFrame:
    return pd.concat(batches, ignore_index=True).rename_axis("image").reset_index()
