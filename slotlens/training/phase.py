"""A phase is one run of the loop. A strategy is the phases that it goes through on each task after the first."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from torch import Tensor

from slotlens.models.base import Model
from slotlens.training.checkpoint import Checkpoint
from slotlens.training.loop import Objective
from slotlens.training.recipe import Pace, Recipe
from slotlens.training.runtime import Runtime


@dataclass(frozen=True)
class Situation:
    """What a phase may use. It offers images, and no masks or labels."""

    recipe: Recipe
    runtime: Runtime
    seed: int
    task: int
    model: Model
    history: Sequence[Checkpoint]
    """The checkpoint that ended each earlier task."""
    helper: Mapping[str, Tensor] = field(default_factory=dict)
    """The weights of the helper network that the latest phase with one left."""

    def training_images(self, task: int, count: int | None = None) -> np.ndarray:
        """(images, height, width, 3) uint8: all of them, or a random sample of up to `count`."""
        return self.recipe.data.training_images(task, count)

    def earlier_model(self, task: int) -> Model:
        """As it ended that task, in evaluation mode. Its checkpoint stands in for what was stored at the time."""
        return self.runtime.place(self.history[task].model(self.recipe)).eval()


@dataclass(frozen=True)
class Phase:
    name: str
    kind: Literal["task", "replay", "generator"]
    """Phases of one kind get the same order and noise, so that comparisons of strategies are paired."""
    objective: Callable[[Situation], Objective]
    pace: Callable[[Recipe, int], Pace]
    """Its length and learning rate at a task."""
    tables: tuple[str, ...] = ()
    """What it reads of the recipe besides the data, model, aids, optimiser and its pace. Work is known by these."""
    needs: Callable[[Recipe], set[str]] = lambda recipe: set()
    """What the model must have: a `decoder`, a `reconstruction`."""


Strategy = tuple[Phase, ...]
