"""What training and extraction need of a model, and the shape that slotlens's own models share."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class Grouping(NamedTuple):
    slots: Tensor
    """(images, slots, width)."""
    attention: Tensor | None = None
    """(images, slots, positions), from the last iteration; sums to 1 over slots."""
    logits: Tensor | None = None
    """The attention before its softmax."""


class Decoded(NamedTuple):
    reconstruction: Tensor | None
    """(images, 3, height, width), on the scale of [0, 1] and not clipped."""
    masks: Tensor | None = None
    """(images, slots, rows, columns), perhaps coarser than the image; sums to 1 over slots."""
    logits: Tensor | None = None
    """The masks before their softmax."""
    features: Tensor | None = None
    """(images, patches, channels), from a decoder of features."""

    @property
    def output(self) -> Tensor:
        """What the model learns to reconstruct."""
        output = self.features if self.reconstruction is None else self.reconstruction
        assert output is not None
        return output


class Attempt(NamedTuple):
    """One training pass."""

    losses: dict[str, Tensor]
    """The model's own terms, each a mean over images."""
    decoded: Decoded
    grouping: Grouping | None = None
    """Its slots are those that the decoder got."""


class Model(nn.Module, ABC):
    """Images are (images, 3, height, width) in [0, 1]; noise is standard normal, (images, *noise_shape).

    A model draws nothing that the noise does not decide.
    """

    noise_shape: tuple[int, ...]
    channels_last = True

    @property
    def mixes_images(self) -> bool:
        """Whether the images of a batch interact. Such a batch is never chunked or sharded."""
        return any(isinstance(each, nn.BatchNorm2d) for each in self.modules())

    @abstractmethod
    def forward(self, images: Tensor, noise: Tensor | None = None) -> tuple[Grouping, Decoded]:
        """The representation, and what the decoder makes of it."""

    @abstractmethod
    def attempt(self, images: Tensor, noise: Tensor, progress: float = 1) -> Attempt:
        """`progress` is the share of the first task that has been trained."""

    @abstractmethod
    def redraw(self, other: Self, images: Tensor, noise: Tensor, slots: Tensor | None = None) -> Decoded:
        """This model's slots through the decoder of `other`. Passing the `slots` may save computing them."""

    @abstractmethod
    def decoders(self) -> list[nn.Module]:
        """The modules that come after the slots."""

    def readouts(self, slots: Tensor) -> dict[str, Tensor]:
        """What else it makes of slots (images, slots, width), for `extract` to store. Each has a row an image."""
        return {}


class Autoencoder(Model):
    """An encoder that takes no noise, a grouping into slots, and a decoder of one slot at a time."""

    encoder: nn.Module
    decoder: nn.Module

    @abstractmethod
    def group(self, features: Tensor, noise: Tensor) -> Grouping: ...

    def forward(self, images: Tensor, noise: Tensor | None = None) -> tuple[Grouping, Decoded]:
        grouping = self.group(self.encoder(images), self.noise_for(images) if noise is None else noise)
        return grouping, self.decode(grouping.slots)

    def noise_for(self, images: Tensor) -> Tensor:
        return torch.randn(len(images), *self.noise_shape, device=images.device)

    def attempt(self, images: Tensor, noise: Tensor, progress: float = 1) -> Attempt:
        return self.attempt_from(self.encoder(images), images, noise, progress)

    def attempt_from(self, features: Tensor, images: Tensor, noise: Tensor, progress: float = 1) -> Attempt:
        """`attempt`, given the encoder's output."""
        return self.reconstruct(self.group(features, noise), images)

    def reconstruct(self, grouping: Grouping, images: Tensor) -> Attempt:
        decoded = self.decode(grouping.slots)
        assert decoded.reconstruction is not None
        return Attempt({"mse": F.mse_loss(decoded.reconstruction, images)}, decoded, grouping)

    def redraw(self, other: Self, images: Tensor, noise: Tensor, slots: Tensor | None = None) -> Decoded:
        return other.decode(self.group(self.encoder(images), noise).slots if slots is None else slots)

    def decoders(self) -> list[nn.Module]:
        return [self.decoder]

    def decode(self, slots: Tensor) -> Decoded:
        return mix(*self.draw(slots))

    def draw(self, slots: Tensor) -> tuple[Tensor, Tensor]:
        """Each slot's colours in [-1, 1], (images, slots, 3, height, width), and mask logits, with 1 for the 3."""
        outputs = self.decoder(slots.flatten(0, 1)).to(slots.dtype).contiguous().unflatten(0, slots.shape[:2])
        colours, logits = outputs.split([3, 1], dim=2)
        return colours, logits


def mix(colours: Tensor, logits: Tensor) -> Decoded:
    """reconstruction = sum over slots of softmax(mask logit) * colour."""
    masks = logits.softmax(dim=1)
    return Decoded(((masks * colours).sum(dim=1) + 1) / 2, masks.squeeze(2), logits.squeeze(2))


def resized(maps: Tensor, size: Sequence[int]) -> Tensor:
    """Soft masks (images, slots, rows, columns) at another size."""
    return maps if maps.shape[2:] == tuple(size) else F.interpolate(maps, size=tuple(size), mode="bilinear")
