"""Training aids, which make slots bind within minutes. None uses labels, and all are off unless a recipe sets them."""

import torch
from pydantic import NonNegativeFloat, NonNegativeInt
from torch import Tensor
from torch.nn import functional as F

from slotlens.models.position import cell_centres
from slotlens.models.slot_attention import Grouping
from slotlens.settings import Settings

POSITION_SCALE = 2
EPSILON = 1e-6


class Aids(Settings):
    implicit_gradient: NonNegativeInt = 0
    """Differentiate only this many last iterations. 0 differentiates all."""
    grouping: NonNegativeFloat = 0
    soft_attention: NonNegativeFloat = 0
    """The weights of `grouping_loss` and `logit_spread`."""

    def in_use(self) -> list[str]:
        return [name.replace("_", " ") for name, value in self if value]


def aid_losses(aids: Aids, images: Tensor, grouping: Grouping) -> dict[str, Tensor]:
    """The weighted terms that are switched on, in float32."""
    losses = {}
    with torch.autocast(images.device.type, enabled=False):
        if aids.grouping:
            losses["grouping"] = aids.grouping * grouping_loss(images, grouping.attention)
        if aids.soft_attention:
            losses["soft_attention"] = aids.soft_attention * logit_spread(grouping.logits)
    return losses


def grouping_loss(images: Tensor, attention: Tensor) -> Tensor:
    """How badly the bright cells are rebuilt from their slots' means. It assumes a dark background.

    Images (images, 3, size, size) are pooled to the grid of the attention a (images, slots, cells). A cell n has
    brightness b, its largest channel, and c = (colour / b, 2 * coordinates). With m_s the mean of c under the
    weights a_s * b, the loss is the mean of b_n * (sum_s a_sn * m_s - c_n)^2.
    """
    side = round(attention.shape[2] ** 0.5)
    colours = F.avg_pool2d(images, images.shape[-1] // side).flatten(2).transpose(1, 2)
    brightness = colours.amax(dim=2, keepdim=True)
    coordinates = POSITION_SCALE * cell_centres(side, images.device).expand(len(images), -1, -1)
    cells = torch.cat([colours / (brightness + EPSILON), coordinates], dim=2)
    weights = attention * brightness.transpose(1, 2)
    means = weights @ cells / (weights.sum(dim=2, keepdim=True) + EPSILON)
    return (brightness * (attention.transpose(1, 2) @ means - cells).square()).mean()


def logit_spread(logits: Tensor) -> Tensor:
    """The variance over slots of attention logits (images, slots, cells), averaged.

    A saturated softmax passes no gradient, and two slots on one object then never part.
    """
    return (logits - logits.mean(dim=1, keepdim=True)).square().mean()
