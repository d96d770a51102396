"""A phase is one run of the loop. A strategy is the list of phases that it goes through on each task."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from torch import Tensor

from slotlens.models.autoencoder import SlotAutoencoder
from slotlens.training.checkpoint import Checkpoint
from slotlens.training.loop import Objective
from slotlens.training.recipe import Recipe
from slotlens.training.runtime import Runtime


@dataclass(frozen=True)
class Situation:
    """What a phase may use. It offers images, and no masks or labels."""

    recipe: Recipe
    runtime: Runtime
    seed: int
    task: int
    model: SlotAutoencoder
    history: Sequence[Checkpoint]
    """The checkpoint that ended each earlier task."""

    def training_images(self, task: int, count: int | None = None) -> Tensor:
        """(images, height, width, 3) uint8 on the device: the first `count`, which are a random sample."""
        return self.runtime.upload(self.recipe.data.scenes(task, "train", count).images)


@dataclass(frozen=True)
class Phase:
    name: str
    objective: Callable[[Situation], Objective]


Strategy = Callable[[int], list[Phase]]
