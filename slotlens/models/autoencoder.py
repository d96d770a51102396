"""The slot autoencoder, and the `[model]` table of a recipe that describes it."""

from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn

from slotlens.models.decoders import DECODERS, DecoderSettings
from slotlens.models.encoders import ConvEncoder, EncoderSettings
from slotlens.models.initialisers import GaussianStart
from slotlens.models.slot_attention import Grouping, SlotAttention, SlotSettings
from slotlens.settings import Settings


class ModelSettings(Settings):
    name: Literal["slot-attention"] = "slot-attention"
    encoder: EncoderSettings = EncoderSettings()
    slots: SlotSettings = SlotSettings()
    decoder: DecoderSettings = DecoderSettings()


class Decoded(NamedTuple):
    reconstruction: Tensor
    """(images, 3, height, width), on the scale of [0, 1] and not clipped."""
    masks: Tensor
    """(images, slots, height, width); sums to 1 over slots."""
    logits: Tensor
    """The masks before their softmax."""


class SlotAutoencoder(nn.Module):
    """Encoder, start, slot module and decoder. Autocast reaches only the encoder and the decoder's layers."""

    def __init__(self, settings: ModelSettings, image_size: int, tracked_iterations: int | None = None) -> None:
        super().__init__()
        self.noise_shape = (settings.slots.count, settings.slots.width)
        self.encoder = ConvEncoder(settings.encoder, image_size)
        self.start = GaussianStart(settings.slots.width, settings.slots.start)
        self.slot_module = SlotAttention(settings.slots, settings.encoder.features, tracked_iterations)
        self.decoder = DECODERS[settings.decoder.kind](settings.decoder, settings.slots.width, image_size)

    def forward(self, images: Tensor, noise: Tensor | None = None) -> tuple[Grouping, Decoded]:
        """Images (images, 3, height, width) in [0, 1], and the start's standard normal (images, slots, width)."""
        if noise is None:
            noise = torch.randn(len(images), *self.noise_shape, device=images.device)
        grouping = self.group(self.encoder(images), noise)
        return grouping, self.decode(grouping.slots)

    def group(self, features: Tensor, noise: Tensor) -> Grouping:
        with torch.autocast(features.device.type, enabled=False):
            return self.slot_module(features.to(noise.dtype), self.start(noise))

    def decode(self, slots: Tensor) -> Decoded:
        """reconstruction = sum over slots of softmax(mask logit) * colour."""
        outputs = self.decoder(slots.flatten(0, 1)).to(slots.dtype).contiguous().unflatten(0, slots.shape[:2])
        colours, logits = outputs.split([3, 1], dim=2)
        masks = logits.softmax(dim=1)
        return Decoded(((masks * colours).sum(dim=1) + 1) / 2, masks.squeeze(2), logits.squeeze(2))
