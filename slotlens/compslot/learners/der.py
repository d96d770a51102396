"""DER (Yan et al.), without pruning: a whole new backbone a task, under one head, with exemplars."""

import copy
from collections.abc import Iterable
from typing import Any, ClassVar, Literal

import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn import functional as F

from slotlens.compslot.learners.base import Learner, LearnerSettings, Step
from slotlens.compslot.learners.heads import linear_head
from slotlens.compslot.learners.memory import Memory, MemorySettings
from slotlens.compslot.task_context import LabelledBatch, TaskContext, Terms, TrainingSet
from slotlens.training.loop import Objective


class DerSettings(MemorySettings):
    learning_rate: PositiveFloat = 1e-3
    schedule: Literal["cosine", "quarter-cosine", "constant", "drop"] = "constant"
    weight_decay: NonNegativeFloat = 5e-4
    beta: NonNegativeFloat = 7
    tau_a: PositiveFloat = 0.01
    later_weight_decay: NonNegativeFloat = 2e-4
    """The weight decay on the tasks after the first."""
    later_epochs: PositiveInt | None = None
    """The number of epochs on those tasks, in place of `epochs`."""


class Der(Learner):
    Settings: ClassVar[type[LearnerSettings]] = DerSettings

    @classmethod
    def steps(cls, settings: Any, task: int) -> list[Step]:
        later = {"weight_decay": settings.later_weight_decay, "epochs": settings.later_epochs or settings.epochs}
        return super().steps(settings.model_copy(update=later) if task else settings, task)

    def build(self) -> None:
        self.branches, self.memory = nn.ModuleList([self.backbone.trainable_copy()]), Memory(self.settings)

    def grow(self) -> None:
        width = self.backbone.width
        if self.task:
            self.branches.append(copy.deepcopy(self.branches[-1]))
            self.auxiliary = linear_head(width, self.new + 1)
        self.head: nn.Linear = linear_head(width * (self.task + 1), self.seen, self.head if self.task else None)
        self.memory.grow(self.seen)

    def learn(self, context: TaskContext) -> Objective:
        training_set = context.training_set(self.memory.exemplars())
        if self.task:
            return self._expand(training_set)
        return training_set.classification([self], self, 0, lambda: self.memory.remember(context, self.features))

    def shared(self, images: Tensor) -> Tensor:
        """Return the input of the branches."""
        return images

    def features(self, images: Tensor) -> Tensor:
        return _side_by_side(self.branches, self.shared(images))

    def classify(self, features: Tensor) -> Tensor:
        return self.head(features)

    def _expand(self, training_set: TrainingSet) -> Objective:
        """The auxiliary head reads the newest branch alone, and has one output for all old classes."""
        *earlier, newest = self.branches

        def frozen_part(images: Tensor) -> tuple[Tensor, Tensor]:
            inputs = self.shared(images)
            return inputs, _side_by_side(earlier, inputs)

        frozen = training_set.fixed(frozen_part)

        def terms(batch: LabelledBatch) -> Terms:
            inputs, old_features = frozen(batch)
            own = newest(inputs)
            logits, auxiliary = self.head(torch.cat([old_features, own], dim=1)), self.auxiliary(own)
            losses = {
                "classes": F.cross_entropy(logits, batch.labels),
                "auxiliary": F.cross_entropy(auxiliary, (batch.labels - self.old + 1).clamp(min=0)),
            }
            return Terms(losses, [logits, auxiliary])

        modules = [newest, self.head, self.auxiliary]
        return training_set.objective(modules, terms, lambda: self.memory.remember(training_set.context, self.features))


def _side_by_side(branches: Iterable[nn.Module], inputs: Tensor) -> Tensor:
    return torch.cat([branch(inputs) for branch in branches], dim=1)
