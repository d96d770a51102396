"""FOSTER (Wang et al.): boost the frozen model with a second backbone, then distil both into one for the next task.

The two together predict, and choose the exemplars.
"""

import copy
from typing import Any

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor
from torch.nn import functional as F

from slotlens.compslot.learners.base import Learner, Step
from slotlens.compslot.learners.heads import linear_head
from slotlens.compslot.learners.memory import Memory, MemorySettings
from slotlens.compslot.task_context import LabelledBatch, TaskContext, Terms, TrainingSet
from slotlens.training.loop import Objective

TEMPERATURE = 2


class Foster(Learner):
    class Settings(MemorySettings):
        epochs: PositiveInt = 20
        learning_rate: PositiveFloat = 1e-3
        batch_size: PositiveInt = 32
        weight_decay: NonNegativeFloat = 5e-4
        beta: NonNegativeFloat = 2
        boosting_balance: float = Field(default=0.96, ge=0, lt=1)
        """The b of the class weights (1 - b) / (1 - b^n) while the second backbone trains."""
        compression_balance: float = Field(default=0.97, ge=0, lt=1)
        """The same while the student trains."""

    @classmethod
    def steps(cls, settings: Any, task: int) -> list[Step]:
        if not task:
            return super().steps(settings, task)
        return [
            Step("boosting", cls.boost, settings, is_aligned=True),
            Step("compression", cls.compress, settings.model_copy(update={"weight_decay": 0}), is_aligned=True),
        ]

    def build(self) -> None:
        self.student, self.memory = self.backbone.trainable_copy(), Memory(self.settings)
        self.student_head = linear_head(self.backbone.width, self.task_sizes[0])

    def grow(self) -> None:
        if self.task:
            width = self.backbone.width
            self.frozen, self.booster = copy.deepcopy(self.student), copy.deepcopy(self.student)
            self.frozen_head, self.booster_head = self.student_head, linear_head(width, self.seen)
            self.head = linear_head(2 * width, self.seen, self.frozen_head)
            self.student_head = linear_head(width, self.seen, self.frozen_head)
        self.memory.grow(self.seen)

    def learn(self, context: TaskContext) -> Objective:
        training_set = context.training_set()
        return training_set.classification([self], self, 0, lambda: self.memory.remember(context, self.features))

    def boost(self, context: TaskContext) -> Objective:
        training_set = context.training_set(self.memory.exemplars())
        weights = self._class_weights(training_set, self.settings.boosting_balance)
        frozen = training_set.fixed(lambda images: [self.frozen(images)])

        def terms(batch: LabelledBatch) -> Terms:
            (old_features,), own = frozen(batch), self.booster(batch.images)
            logits, branch = self.head(torch.cat([old_features, own], dim=1)), self.booster_head(own)
            old_targets = (self.frozen_head(old_features) / TEMPERATURE).softmax(dim=1)
            losses = {
                "classes": F.cross_entropy(logits / weights, batch.labels),
                "branch": F.cross_entropy(branch, batch.labels),
                "distillation": F.cross_entropy(logits[:, : self.old] / TEMPERATURE, old_targets),
            }
            return Terms(losses, [logits, branch])

        modules = [self.booster, self.booster_head, self.head]
        return training_set.objective(modules, terms, lambda: self.memory.remember(context, self.features))

    def compress(self, context: TaskContext) -> Objective:
        training_set = context.training_set(self.memory.exemplars())
        weights = self._class_weights(training_set, self.settings.compression_balance)
        teacher = training_set.fixed(lambda images: [self(images)])

        def terms(batch: LabelledBatch) -> Terms:
            targets = F.normalize((teacher(batch)[0] / TEMPERATURE).softmax(dim=1) * weights, p=1, dim=1)
            logits = self.student_head(self.student(batch.images))
            return Terms({"distillation": F.cross_entropy(logits / TEMPERATURE, targets)}, [logits])

        return training_set.objective([self.student, self.student_head], terms)

    def features(self, images: Tensor) -> Tensor:
        return torch.cat([self.frozen(images), self.booster(images)], dim=1) if self.task else self.student(images)

    def classify(self, features: Tensor) -> Tensor:
        return (self.head if self.task else self.student_head)(features)

    def _class_weights(self, training_set: TrainingSet, balance: float) -> Tensor:
        """Return class weights u_c = (1 - b) / (1 - b^n_c), scaled to mean 1, where n_c counts the images at hand."""
        counts = training_set.context.runtime.upload(training_set.examples.labels).bincount(minlength=self.seen)
        weights = (1 - balance) / (1 - balance ** counts.clamp(min=1))
        return weights / weights.mean()
