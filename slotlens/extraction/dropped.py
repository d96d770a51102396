"""A model with an adaptive number of slots switches some off for an image. These are matched to no object."""

import numpy as np
from torch import Tensor

from slotlens.extraction.matching import match_and_overlap
from slotlens.extraction.positions import match_positions
from slotlens.store.schema import UNMATCHED


def match_slots_in_use(
    slots: Tensor, masks: Tensor | None, true: np.ndarray | None, positions: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Do as `match_and_overlap` for slots (images, slots, width), with true masks, with positions or with neither.

    A slot is dropped if its vector or its mask is all zero. It stands for no object, and so counts as background.
    """
    in_use = slots.ne(0).any(dim=2).cpu()
    objects, ious = np.full(in_use.shape, UNMATCHED), np.full(in_use.shape, np.nan)
    if masks is not None:
        in_use &= masks.flatten(2).amax(dim=2).cpu() > 0
        masks = masks if in_use.all() else masks * in_use.to(masks)[..., None, None]
        if true is not None:
            objects, ious = match_and_overlap(masks, true)
        elif positions is not None:
            objects = match_positions(masks.float().cpu().numpy(), positions)
    return np.where(in_use, objects, 0), np.where(in_use, ious, np.nan)
