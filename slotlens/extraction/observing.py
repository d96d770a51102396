"""All that extraction takes from one forward pass, whoever wrote the model."""

from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

from slotlens.errors import SlotlensError
from slotlens.interop.discovery import grus_in
from slotlens.interop.foreign import ForeignModel
from slotlens.interop.recording import record
from slotlens.models.base import Decoded, Model, resized
from slotlens.training.evaluation import attention_masks


class Seen(NamedTuple):
    slots: Tensor
    """(images, slots, width)."""
    update_gate: Tensor | None
    """(images, slots, iterations, width)."""
    decoded: Decoded
    attention: Tensor | None
    """(images, slots, height, width)."""

    @property
    def scored(self) -> Decoded:
        """With the attention for masks, if the decoder has none."""
        return self.decoded._replace(masks=self.attention) if self.decoded.masks is None else self.decoded


def observe(model: Model, images: Tensor, noise: Tensor, mask_size: Sequence[int] | None = None) -> Seen:
    """The attention and the decoder's masks come at `mask_size`, or else at the images'."""
    if isinstance(model, ForeignModel):
        grouping, decoded, gates = model.observe(images, noise)
    elif grus_in(model):
        with record(model) as recording:
            grouping, decoded = model(images, noise)
        gates = recording.update_gate
    else:
        (grouping, decoded), gates = model(images, noise), None
    attention = None if grouping.attention is None else attention_masks(grouping.attention, images.shape[2:], mask_size)
    if decoded.masks is not None:
        decoded = decoded._replace(masks=resized(decoded.masks, mask_size or images.shape[2:]))
    outputs = {
        "slots": grouping.slots,
        "masks": decoded.masks,
        "reconstruction": decoded.reconstruction,
        "attention": attention,
    }
    for name, values in outputs.items():
        if values is not None and not values.isfinite().all():
            raise SlotlensError(
                f"The model's output is not finite: there is NaN or infinity in its {name}. Its training may have "
                "diverged: train it again."
            )
    return Seen(grouping.slots, gates, decoded, attention)
