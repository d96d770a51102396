"""Slots are matched to objects by position where the data has no masks. This gives labels, and no scores."""

import numpy as np
from scipy.optimize import linear_sum_assignment

from slotlens.store.schema import CENTRE_DISTANCE, CENTRE_HITS

SPREAD = 0.02
"""An object is taken for a Gaussian spot with this standard deviation, as a share of the image's longer side."""


def match_positions(soft_masks: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Return (images, slots): each slot's object number, or 0 for a background slot.

    Soft masks (images, slots, height, width) are matched to spots at `positions` (images, objects, 2), which are rows
    and columns, or NaN for no object. As for true masks, the matching is Hungarian with cost 1 - cosine, so a slot that
    covers little else wins an object from one that covers the background.
    """
    matched = np.zeros(soft_masks.shape[:2], dtype=np.int64)
    size = soft_masks.shape[2:]
    deviation = max(SPREAD * max(size), 0.5)
    for image, (soft, points) in enumerate(zip(soft_masks, positions, strict=True)):
        shown = np.flatnonzero(~np.isnan(points[:, 0]))
        down, across = (
            np.exp(-(((np.arange(side) + 0.5 - points[shown, axis, None]) / deviation) ** 2) / 2)
            for axis, side in enumerate(size)
        )
        products = np.einsum("sro,or->so", soft @ across.T, down)
        norms = np.outer(
            np.linalg.norm(soft, axis=(1, 2)), np.linalg.norm(down, axis=1) * np.linalg.norm(across, axis=1)
        )
        slots, objects = linear_sum_assignment(products / norms.clip(np.finfo(float).tiny), maximize=True)
        matched[image, slots] = shown[objects] + 1
    return matched


def match_quality(soft_masks: np.ndarray, positions: np.ndarray, matched: np.ndarray) -> dict[str, np.ndarray]:
    """Return two arrays (images,), which are NaN for an image without objects.

    One is the share of the objects whose centre pixel is won by their own slot. The other is the mean distance from a
    matched slot's centre of mass to its object's centre, as a share of the image's longer side.
    """
    hits, distances = np.full((2, len(matched)), np.nan)
    size = soft_masks.shape[2:]
    for image, (soft, points) in enumerate(zip(soft_masks, positions, strict=True)):
        if not len(slots := np.flatnonzero(matched[image] > 0)):
            continue
        centres = points[matched[image, slots] - 1]
        rows, columns = centres.astype(int).T
        hits[image] = (soft[:, rows, columns].argmax(axis=0) == slots).sum() / (~np.isnan(points[:, 0])).sum()
        weights = soft[slots] / soft[slots].sum(axis=(1, 2), keepdims=True)
        masses = [weights.sum(axis=2 - axis) @ (np.arange(side) + 0.5) for axis, side in enumerate(size)]
        distances[image] = np.linalg.norm(np.transpose(masses) - centres, axis=1).mean() / max(size)
    return {CENTRE_HITS: hits, CENTRE_DISTANCE: distances}
