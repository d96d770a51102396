"""Slots that a model switched off for an image, as those with an adaptive number of slots do."""

import numpy as np
from torch import Tensor

from slotlens.extraction.matching import match_and_overlap
from slotlens.store.schema import UNMATCHED


def match_slots_in_use(slots: Tensor, masks: Tensor | None, true: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """As `match_and_overlap`, for slots (images, slots, width) with or without masks.

    A slot is dropped if its vector or its mask is all zero. It stands for no object, and so counts as background.
    """
    in_use = slots.ne(0).any(dim=2).cpu()
    if masks is not None:
        in_use &= masks.flatten(2).amax(dim=2).cpu() > 0
    if masks is None or true is None:
        objects, ious = np.full(in_use.shape, UNMATCHED), np.full(in_use.shape, np.nan)
    else:
        objects, ious = match_and_overlap(masks if in_use.all() else masks * in_use.to(masks)[..., None, None], true)
    return np.where(in_use, objects, 0), np.where(in_use, ious, np.nan)
