"""EASE (Zhou et al.): a fresh set of adapters a task, with old classes' prototypes synthesised in the new sets."""

import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn import functional as F

from slotlens.compslot.learners.adapters import AdaptedVit, AdapterSettings
from slotlens.compslot.learners.base import Learner
from slotlens.compslot.learners.heads import class_means, cosines
from slotlens.compslot.task_context import TaskContext
from slotlens.training.loop import Objective


class Ease(Learner):
    class Settings(AdapterSettings):
        epochs: PositiveInt = 20
        tau_a: PositiveFloat = 0.1
        others_weight: NonNegativeFloat = 0.1
        """The adapter sets that were not tuned on a class's own task share this weight."""

    prototypes: Tensor
    """(classes, sets, width): each class's mean feature under each set of adapters."""

    def build(self) -> None:
        self.sets = nn.ModuleList()
        self.register_buffer("prototypes", torch.empty(0, 0, self.backbone.width))

    def grow(self) -> None:
        self.sets.append(AdaptedVit(self.backbone, self.settings.bottleneck, self.new))
        self.prototypes = F.pad(self.prototypes, (0, 0, 0, 1, 0, self.new))

    def learn(self, context: TaskContext) -> Objective:
        def finish() -> None:
            self.prototypes[self.old :].flatten(1).copy_(class_means(*context.encode(self.features)))
            self._synthesise()

        *_, newest = self.sets
        assert isinstance(newest, AdaptedVit)
        return newest.tuning(context, self.old, finish)

    def features(self, images: Tensor) -> Tensor:
        return torch.cat([each(images) for each in self.sets], dim=1)

    def classify(self, features: Tensor) -> Tensor:
        """A logit is the cosine in its own task's set, plus others_weight times the mean cosine in the other sets."""
        sets = range(self.task + 1)
        parts = features.chunk(len(sets), dim=1)
        by_set = torch.stack([cosines(parts[each], self.prototypes[:, each]) for each in sets], dim=2)
        weights = torch.full_like(by_set[0], self.settings.others_weight / max(self.task, 1))
        for task in sets:
            weights[self.classes_of(task), task] = 1
        return (by_set * weights).sum(dim=2)

    def _synthesise(self) -> None:
        """p_j(c) = sum over e of softmax(cos(p_i(c), p_i(e))) p_j(e), for c of task i < j and e of task j or later."""
        for later in range(1, self.task + 1):
            donors = self.prototypes[self.classes_of(later).start :]
            for own in range(later):
                classes = self.classes_of(own)
                weights = cosines(self.prototypes[classes, own], donors[:, own]).softmax(dim=1)
                self.prototypes[classes, later] = weights @ donors[:, later]
