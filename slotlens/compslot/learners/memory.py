"""FOSTER, DER and MEMO keep exemplars, which are chosen by herding."""

import torch
from pydantic import PositiveInt
from torch import Tensor, nn
from torch.nn import functional as F

from slotlens.compslot.learners.base import TwoRates
from slotlens.compslot.task_context import Encoder, TaskContext

EMPTY = -1


class MemorySettings(TwoRates):
    exemplars: PositiveInt = 20
    """The number of exemplars that each class keeps."""
    memory: PositiveInt | None = None
    """If set, the total number of exemplars, which is shared evenly among the classes seen."""


def herd(features: Tensor, count: int) -> list[int]:
    """Choose rows of (images, width), each the one that brings the mean of the chosen nearest to the mean of all."""
    unit = F.normalize(features.double(), dim=1)
    chosen: list[int] = []
    for size in range(1, min(count, len(unit)) + 1):
        distances = (unit.mean(dim=0) - (unit[chosen].sum(dim=0) + unit) / size).norm(dim=1)
        distances[chosen] = torch.inf
        chosen.append(int(distances.argmin()))
    return chosen


class Memory(nn.Module):
    ids: Tensor
    """(classes, exemplars): the exemplars' indices in the training split, best first."""

    def __init__(self, settings: MemorySettings) -> None:
        super().__init__()
        self.settings, self.old = settings, 0
        self.register_buffer("ids", torch.empty(0, settings.memory or settings.exemplars, dtype=torch.int64))

    def grow(self, seen: int) -> None:
        """The earlier lists stay whole for this task's training. A fixed total cuts them afterwards."""
        earlier, self.old = self.ids, len(self.ids)
        width = self._each(self.old or seen)
        self.ids = torch.cat([earlier[:, :width], torch.full((seen - self.old, width), EMPTY)])

    def exemplars(self) -> list[int]:
        """Return the ids of the earlier tasks' exemplars."""
        return [each for each in self.ids[: self.old].flatten().tolist() if each != EMPTY]

    def remember(self, context: TaskContext, encoder: Encoder) -> None:
        features, labels = context.encode(encoder)
        for label in labels.unique():
            own = labels == label
            chosen = torch.from_numpy(context.new.ids)[own][herd(features[own], self._each(len(self.ids)))]
            self.ids[label, : len(chosen)] = chosen.to(self.ids.device)

    def _each(self, classes: int) -> int:
        return self.settings.memory // classes if self.settings.memory else self.settings.exemplars
