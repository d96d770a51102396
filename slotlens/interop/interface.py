"""The settings and the output type through which slotlens runs a user's module."""

from typing import NamedTuple

from torch import Tensor

from slotlens.interop.ranges import Range
from slotlens.settings import Settings


class Output(NamedTuple):
    """An adapter, `function(model, images) -> Output`, returns this to say which tensor is which."""

    masks: Tensor | None = None
    """The decoder's soft masks or their logits, (images, slots, rows, columns), on any grid."""
    reconstruction: Tensor | None = None
    """The reconstructed images, (images, 3, height, width), in the output range."""
    attention: Tensor | None = None
    """The slot module's attention, shaped like `masks`."""
    slots: Tensor | None = None
    """The slots, (images, slots, width). If they are left out, the slot module's output is used."""
    loss: Tensor | None = None
    """A loss, used only in training, where the recipe's loss function gets this Output."""


class Interface(Settings):
    """The options of `extract --model`, which are also the keys of a recipe's `[model.custom]`."""

    build: str
    adapter: str | None = None
    input_range: Range = "unit"
    output_range: Range | None = None
    """The value range of the reconstruction, if it is not that of the input."""
    slot_module: str | None = None
    slots: str | None = None
    masks: str | None = None
    attention: str | None = None
    reconstruction: str | None = None


class CustomSettings(Interface):
    loss: str
    """The loss is a `function(output, images)` that returns one number, or a dict of terms to add."""
    decoder: str | None = None
    """The path of the module that DPR tunes, or several paths with commas between them."""
    weights: str | None = None
    """A checkpoint to start from."""
    weights_hash: str = ""
    source_hash: str = ""
    """The hashes of those weights and of the functions' code are filled in when the recipe is read."""
    independent_images: bool = False
    """Whether no layer or loss mixes a batch's images, so that the batch may be split."""
