"""What training and extraction need of a model, and the shape that slotlens's own models share."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from slotlens.interop.discovery import grus_in
from slotlens.interop.ranges import Range
from slotlens.interop.recording import record
from slotlens.models.updates import plugin_cell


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


class StepOutput(NamedTuple):
    """One training pass."""

    losses: dict[str, Tensor]
    """The model's own terms, each a mean over images."""
    decoded: Decoded
    grouping: Grouping | None = None
    """Its slots are those that the decoder got."""


class Observation(NamedTuple):
    """All that one pass shows."""

    grouping: Grouping
    decoded: Decoded
    update_gate: Tensor | None
    """(images, slots, iterations, width): the paper's z."""
    attention_by_iteration: Tensor | None = None
    """(images, slots, iterations, rows, columns), on the model's own grid; sums to 1 over slots."""


class Model(nn.Module, ABC):
    """Images are (images, 3, height, width) in [0, 1]; noise is standard normal, (images, *noise_shape).

    A model draws nothing that the noise does not decide.
    """

    noise_shape: tuple[int, ...]
    channels_last = True
    input_range: Range | None = None
    """The range that a user's module takes. None for slotlens's own models."""
    slot_module_path: str | None = None
    """The path of the slot module in `network`, where its GRU does not show it."""

    def __init__(self) -> None:
        super().__init__()
        self.doubts: dict[str, str] = {}
        """Warnings on what could not be read or loaded, by the kind of output."""

    @property
    def network(self) -> nn.Module:
        """The module whose weights a checkpoint holds."""
        return self

    @property
    def slots_output(self) -> str | None:
        """Which of the slot module's outputs holds the slots, if that was stated."""
        return None

    @property
    def mixes_images(self) -> bool:
        """Whether the images of a batch interact. Such a batch is never chunked or sharded."""
        return any(isinstance(each, nn.BatchNorm1d | nn.BatchNorm2d) for each in self.modules())

    @abstractmethod
    def forward(self, images: Tensor, noise: Tensor | None = None) -> tuple[Grouping, Decoded]:
        """The representation, and what the decoder makes of it."""

    @abstractmethod
    def training_step(self, images: Tensor, noise: Tensor, progress: float = 1) -> StepOutput:
        """`progress` is the share of the first task that has been trained."""

    @abstractmethod
    def redraw(self, other: Self, images: Tensor, noise: Tensor, slots: Tensor | None = None) -> Decoded:
        """This model's slots through the decoder of `other`. Passing the `slots` may save computing them."""

    @abstractmethod
    def decoders(self) -> list[nn.Module]:
        """The modules that come after the slots."""

    def observe(self, images: Tensor, noise: Tensor | None = None) -> Observation:
        """One forward pass, with the update gates if there is a GRU, or a plug-in's rule that returns them."""
        if cell := plugin_cell(self):
            with cell.keeping_gates() as gates:
                grouping, decoded = self(images, noise)
            return Observation(grouping, decoded, cell.stacked(gates, grouping.slots))
        if not grus_in(self):
            grouping, decoded = self(images, noise)
            return Observation(grouping, decoded, None)
        with record(self) as recording:
            grouping, decoded = self(images, noise)
        return Observation(grouping, decoded, recording.update_gate)

    def load_weights(self, weights: Mapping[str, Tensor]) -> None:
        self.load_state_dict(weights)

    def first_look(self, name: str, observed: Observation, images: Tensor) -> None:
        """A user's module says here which of its outputs were taken for what, and drops those in doubt."""

    def read_like(self, trained: Self) -> None:
        """An untrained module's outputs can look alike, so it takes over which is which from the trained one."""

    def range_doubt(self, reconstruction: Tensor, images: Tensor) -> str | None:
        """Why the reconstruction may not be in the range that was assumed for it."""
        return None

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

    def training_step(self, images: Tensor, noise: Tensor, progress: float = 1) -> StepOutput:
        return self.training_step_from(self.encoder(images), images, noise, progress)

    def training_step_from(self, features: Tensor, images: Tensor, noise: Tensor, progress: float = 1) -> StepOutput:
        """`training_step`, given the encoder's output."""
        return self.reconstruct(self.group(features, noise), images)

    def reconstruct(self, grouping: Grouping, images: Tensor) -> StepOutput:
        decoded = self.decode(grouping.slots)
        assert decoded.reconstruction is not None
        return StepOutput({"mse": F.mse_loss(decoded.reconstruction, images)}, decoded, grouping)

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
