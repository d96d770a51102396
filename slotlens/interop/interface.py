"""How slotlens talks to a user's module."""

from typing import NamedTuple

from torch import Tensor

from slotlens.interop.ranges import Range
from slotlens.settings import Settings


class Output(NamedTuple):
    """What an adapter returns, to say which tensor is which. An adapter is `function(model, images) -> Output`."""

    masks: Tensor | None = None
    """(images, slots, rows, columns) on any grid: the decoder's soft masks, or their logits."""
    reconstruction: Tensor | None = None
    """(images, 3, height, width), in the output range."""
    attention: Tensor | None = None
    """Shaped like `masks`: the slot module's."""
    slots: Tensor | None = None
    """(images, slots, width). Left out, they are the slot module's output."""
    loss: Tensor | None = None
    """Only for training, where the recipe's loss function gets this Output."""


class Interface(Settings):
    """The options of `extract --model`, which are also the keys of a recipe's `[model.custom]`."""

    build: str
    adapter: str | None = None
    input_range: Range = "unit"
    output_range: Range | None = None
    """Of the reconstruction, if not the input's."""
    slot_module: str | None = None
    slots: str | None = None
    masks: str | None = None
    attention: str | None = None
    reconstruction: str | None = None


class CustomSettings(Interface):
    loss: str
    """`function(output, images)`: one number, or a dict of terms to add."""
    decoder: str | None = None
    """The path of the module that DPR tunes. With commas, of several."""
    weights: str | None = None
    """A checkpoint to start from."""
    weights_hash: str = ""
    source_hash: str = ""
    """The hashes of those weights and of the functions' code are filled in when the recipe is read."""
    independent_images: bool = False
    """Whether no layer or loss mixes a batch's images, so that it may be split."""
