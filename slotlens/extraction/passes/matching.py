"""Match each slot to the true object that it represents, by the objects' masks or else by their positions.

Objects are numbered from 1 in each image, and a slot that is matched to 0 is background. Throughout, `soft_masks` are
(images, slots, height, width), `true_masks` are object ids (images, height, width), and `positions` are the objects'
rows and columns (images, objects, 2), with NaN for no object.

A matched slot gets its object's factors, such as shape and colour, as labels. The way of matching is saved with the
slots, in their manifest.
"""

from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd
import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from slotlens.data.preprocessing.array_layouts import ids_by_first_pixel
from slotlens.data.scenes import IGNORED, Scenes
from slotlens.interop.portable.torch_utils import full_precision
from slotlens.measures.arrays import blocks
from slotlens.measures.segmentation import overlaps
from slotlens.models.segmentation import GPU_BLOCK_CELLS, Segmentation, upload_masks
from slotlens.store.schema import BY_POSITION, CENTRE_DISTANCE, CENTRE_HITS, UNMATCHED, WHOLE_IMAGE

SPOT_DEVIATION = 0.02
"""A position is taken for a Gaussian spot with this standard deviation, as a share of the image's longer side."""

MaskSums = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]
"""One image's object ids, their areas, their products with the soft masks (slots, objects), and those masks' norms.
Objects are in the order of their first pixels, so that a tie does not depend on how they are numbered."""


def choose_matching(scenes: Scenes, mask_source: str) -> str:
    """Return a manifest's `matching` for these scenes. `mask_source` is `decoder`, `attention` or `none`."""
    if scenes.has_image_labels:
        return WHOLE_IMAGE
    if scenes.masks is not None:
        return mask_source
    return "none" if scenes.positions is None else BY_POSITION.get(mask_source, "none")


def match_active_slots(
    slots: Tensor,
    soft_masks: Tensor | None,
    true_masks: np.ndarray | None,
    positions: np.ndarray | None = None,
    segmentation: Segmentation | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Return each slot's object and its IoU, both (images, slots), from true masks, positions or neither.

    A model with an adaptive number of slots switches some off for an image: their vector or their mask is all zero.
    These represent no object, and so count as background. With nothing to match by, the others are `UNMATCHED`.
    A caller that also scores these masks gives their `segmentation`, so that they are resized once for both.
    """
    is_active = slots.ne(0).any(dim=2).cpu()
    objects, ious = np.full(is_active.shape, UNMATCHED), np.full(is_active.shape, np.nan)
    if soft_masks is not None:
        is_active &= soft_masks.flatten(2).amax(dim=2).cpu() > 0
        if not is_active.all():
            soft_masks, segmentation = soft_masks * is_active.to(soft_masks)[..., None, None], None
        if true_masks is not None:
            objects, ious = match_with_iou(segmentation or Segmentation(soft_masks, true_masks))
        elif positions is not None:
            objects = match_positions(soft_masks.float().cpu().numpy(), positions)
    return np.where(is_active, objects, 0), np.where(is_active, ious, np.nan)


def match_slots(soft_masks: np.ndarray | Tensor, true_masks: np.ndarray) -> np.ndarray:
    """Return each slot's object, (images, slots), by Hungarian matching with cost 1 - cosine(true mask, soft mask).

    Only foreground objects are matched. Ignored pixels count for neither mask.
    """
    matched = np.zeros(soft_masks.shape[:2], dtype=np.int64)
    sums = _sums_on_device(soft_masks, true_masks) if isinstance(soft_masks, Tensor) else _sums(soft_masks, true_masks)
    for image, (ids, areas, products, norms) in enumerate(sums):
        cosines = products / np.maximum(norms[:, None] * np.sqrt(areas), np.finfo(products.dtype).tiny)
        slots, objects = linear_sum_assignment(cosines, maximize=True)
        matched[image, slots] = ids[objects]
    return matched


def _sums(soft_masks: np.ndarray, true_masks: np.ndarray) -> Iterator[MaskSums]:
    for soft, true in zip(soft_masks, true_masks, strict=True):
        soft, true = soft.reshape(len(soft), -1), np.asarray(true).ravel()
        counted = soft * (true != IGNORED).astype(soft.dtype) if true.min() == IGNORED else soft
        ids = ids_by_first_pixel(true)
        ids = ids[ids > 0]
        inside = (true == ids[:, None]).astype(soft.dtype)
        # With so few rows, separate dot products are faster than a matrix product.
        products, norms = np.vecdot(soft[:, None], inside), np.sqrt(np.vecdot(counted, counted))
        yield ids, np.vecdot(inside, inside), products, norms


def _sums_on_device(soft_masks: Tensor, true_masks: np.ndarray) -> Iterator[MaskSums]:
    """Yield the `_sums` of masks that stay on their device, where many images are summed at once."""
    device = soft_masks.device
    ids = torch.arange(1, int(true_masks.max(initial=1)) + 1, dtype=torch.int32, device=device)
    for block in blocks(len(true_masks), len(ids) * true_masks[0].size, GPU_BLOCK_CELLS):
        true = upload_masks(true_masks[block], device)[:, None]
        soft, inside = soft_masks[block].flatten(2) * (true != IGNORED), (true == ids[:, None]).to(soft_masks.dtype)
        with full_precision(), torch.autocast(device.type, enabled=False):
            sums = inside.argmax(dim=2), inside.sum(dim=2), soft @ inside.mT, soft.norm(dim=2)
        for first_pixels, areas, products, norms in zip(*(values.cpu().numpy() for values in sums), strict=True):
            order = np.argsort(first_pixels)
            order = order[areas[order] > 0]
            yield order + 1, areas[order], products[:, order], norms


def match_with_iou(segmentation: Segmentation) -> tuple[np.ndarray, np.ndarray]:
    """Return each slot's object, and the IoU of its argmax mask with that object (NaN without one)."""

    def match(resized: Tensor, true_masks: np.ndarray) -> np.ndarray:
        return match_slots(resized.float() if resized.is_cuda else resized.float().cpu().numpy(), true_masks)

    matched = np.concatenate(segmentation.map_resized(match))
    ious = overlaps(segmentation.tables)
    ious = np.pad(ious, ((0, 0), (1, 0), (0, 0)), constant_values=np.nan)  # a row for the background
    return matched, np.take_along_axis(ious, matched[:, None], axis=1)[:, 0]


def match_positions(soft_masks: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Return each slot's object, (images, slots), by matching its mask to Gaussian spots at the objects' positions.

    As for true masks, the matching is Hungarian with cost 1 - cosine, so a slot that covers little else wins an object
    from one that covers the background. This gives labels, and no scores.
    """
    matched = np.zeros(soft_masks.shape[:2], dtype=np.int64)
    size = soft_masks.shape[2:]
    deviation = max(SPOT_DEVIATION * max(size), 0.5)
    for image, (soft, points) in enumerate(zip(soft_masks, positions, strict=True)):
        present = np.flatnonzero(~np.isnan(points[:, 0]))
        # A spot is the outer product of its profiles down and across the image.
        down, across = (
            np.exp(-(((np.arange(side) + 0.5 - points[present, axis, None]) / deviation) ** 2) / 2)
            for axis, side in enumerate(size)
        )
        products = np.einsum("sro,or->so", soft @ across.T, down)
        spot_norms = np.linalg.norm(down, axis=1) * np.linalg.norm(across, axis=1)
        norms = np.outer(np.linalg.norm(soft, axis=(1, 2)), spot_norms)
        slots, objects = linear_sum_assignment(products / norms.clip(np.finfo(float).tiny), maximize=True)
        matched[image, slots] = present[objects] + 1
    return matched


def position_match_quality(soft_masks: np.ndarray, positions: np.ndarray, matched: np.ndarray) -> dict[str, np.ndarray]:
    """Return two scores (images,) of a matching by position, which are NaN for an image without objects.

    One is the share of the objects whose centre pixel is won by their own slot. The other is the mean distance from a
    matched slot's centre of mass to its object's centre, as a share of the image's longer side.
    """
    hits, distances = np.full((2, len(matched)), np.nan)
    size = soft_masks.shape[2:]
    for image, (soft, points) in enumerate(zip(soft_masks, positions, strict=True)):
        slots = np.flatnonzero(matched[image] > 0)
        if not len(slots):
            continue
        centres = points[matched[image, slots] - 1]
        rows, columns = centres.astype(int).T
        hits[image] = (soft[:, rows, columns].argmax(axis=0) == slots).sum() / (~np.isnan(points[:, 0])).sum()
        weights = soft[slots] / soft[slots].sum(axis=(1, 2), keepdims=True)
        centres_of_mass = [weights.sum(axis=2 - axis) @ (np.arange(side) + 0.5) for axis, side in enumerate(size)]
        distances[image] = np.linalg.norm(np.transpose(centres_of_mass) - centres, axis=1).mean() / max(size)
    return {CENTRE_HITS: hits, CENTRE_DISTANCE: distances}


def count_objects(segmentation: Segmentation | None, positions: np.ndarray | None) -> list[int]:
    """Return the number of visible objects in each image, or nothing if the data has neither masks nor positions."""
    if segmentation:
        return segmentation.tables[:, 1:].any(axis=2).sum(axis=1).tolist()
    return [] if positions is None else np.isfinite(positions[..., 0]).sum(axis=1).tolist()


def slot_rows(
    objects: np.ndarray, ious: np.ndarray, labels: Mapping[str, np.ndarray], ids: np.ndarray | None = None
) -> pd.DataFrame:
    """Make one row per slot, from matches (images, slots) and labels (images, objects). Background has no factors.

    `ids` (images, slots) are the matches as the data set numbers them, if that differs. Where slots are unmatched, the
    labels are those of whole images, (images, 1).
    """
    image, slot = np.indices(objects.shape).reshape(2, -1)
    matched = objects.ravel()
    background = matched == 0
    factors = {
        name: to_nullable(values[image, matched.clip(1) - 1]).mask(background) for name, values in labels.items()
    }
    stored_ids = matched if ids is None else ids.ravel()
    columns = {"image": image, "slot": slot, "object": stored_ids, "iou": ious.ravel(), "background": background}
    return pd.DataFrame(columns | factors)


def to_nullable(values: np.ndarray) -> pd.Series:
    """Return labels in a pandas type that can also hold missing values."""
    return pd.Series(pd.array(values.tolist() if values.dtype == object else values))
