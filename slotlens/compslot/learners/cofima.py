"""CoFiMA (Marouf et al.): fine-tune, merge with the last task's backbone by Fisher information, retrain the heads."""

import copy
from dataclasses import replace
from typing import Any, Literal

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from slotlens.compslot.learners.base import Learner, LearnerSettings, Step
from slotlens.compslot.learners.heads import Heads
from slotlens.compslot.task_context import TaskContext, TrainingSet, train_only
from slotlens.training.loop import Batch, Objective
from slotlens.training.optimisers import Fit

FISHER_CAP, FISHER_FLOOR = 1e-4, 1e-20
COVARIANCE_FLOOR = 1e-4
DRAWS = 256
"""This many Gaussian features are drawn for each class and epoch, and make a batch."""
LOGIT_NORM = 0.1


class CoFiMa(Learner):
    class Settings(LearnerSettings):
        epochs: PositiveInt = 20
        learning_rate: PositiveFloat = 0.01
        weight_decay: NonNegativeFloat = 5e-4
        schedule: Literal["cosine", "quarter-cosine", "constant", "drop"] = "drop"
        tau_a: PositiveFloat = 0.001
        backbone_learning_rate: PositiveFloat = 1e-4
        """The backbone's learning rate. `learning_rate` is that of the heads."""
        new_weight: float = Field(default=0.4, ge=0, le=1)
        """The new backbone's weight in the merge, which is CoFiMA's lambda."""
        calibration_epochs: PositiveInt = 3
        """The number of epochs in which the heads train on Gaussian features."""
        calibration_learning_rate: PositiveFloat = 0.01
        """The learning rate of those epochs."""

    fisher: Tensor
    means: Tensor
    factors: Tensor
    """(classes, width, width): the Cholesky factor of each class's covariance."""

    @classmethod
    def steps(cls, settings: Any, task: int) -> list[Step]:
        fit = Fit(
            epochs=settings.calibration_epochs,
            learning_rate=settings.calibration_learning_rate,
            batch_size=DRAWS,
            weight_decay=settings.weight_decay,
        )
        steps = super().steps(settings, task)
        return [*steps, Step("calibration", cls.calibrate, fit)] if task else steps

    def build(self) -> None:
        width, self.vit, self.heads = self.backbone.width, self.backbone.trainable_copy(), Heads()
        self.register_buffer("fisher", torch.zeros(sum(each.numel() for each in self.vit.parameters())))
        self.register_buffer("means", torch.empty(0, width))
        self.register_buffer("factors", torch.empty(0, width, width))

    def grow(self) -> None:
        head = nn.Linear(self.backbone.width, self.new)
        nn.init.trunc_normal_(head.weight, std=0.02)
        nn.init.zeros_(head.bias)
        # Only a copy of the heads is retrained, and it predicts. The next task goes on from the originals.
        self.calibrated = copy.deepcopy(self.heads.append(head))
        self.means = F.pad(self.means, (0, 0, 0, self.new))
        self.factors = F.pad(self.factors, (0, 0, 0, 0, 0, self.new))

    def learn(self, context: TaskContext) -> Objective:
        training_set, before = context.training_set(), parameters_to_vector(self.vit.parameters()).detach()

        def finish() -> None:
            fisher = self.measure_fisher(training_set)
            if self.task:
                tuned = parameters_to_vector(self.vit.parameters()).detach()
                merged = merge(tuned, fisher, before, self.fisher, self.settings.new_weight)
                vector_to_parameters(merged, self.vit.parameters())
            self.fisher.copy_(fisher)
            self._describe_classes(context)
            self.calibrated.load_state_dict(self.heads.state_dict())

        own_rate = (list(self.vit.parameters()), self.settings.backbone_learning_rate / self.settings.learning_rate)
        modules = [self.vit, self.heads[-1]]
        objective = training_set.classification(modules, nn.Sequential(*modules), self.old, finish)
        return replace(objective, own_rate=own_rate)

    def measure_fisher(self, training_set: TrainingSet) -> Tensor:
        """Return the mean over batches of the squared gradient of the loss over all classes seen, capped."""

        total, batches = torch.zeros_like(self.fisher), 0
        objective = training_set.classification([self.vit], nn.Sequential(self.vit, self.heads))
        for _ in training_set.gradients(objective, self.settings):
            total += parameters_to_vector(each.grad for each in self.vit.parameters() if each.grad is not None) ** 2
            batches += 1
        return (total / batches).clamp(max=FISHER_CAP)

    def calibrate(self, context: TaskContext) -> Objective:
        """Retrain the heads on features drawn from each class's Gaussian. Older classes' means are shrunk."""
        tasks, means = self.task + 1, self.means.clone()
        for task in range(tasks):
            means[self.classes_of(task)] *= 0.9 + 0.1 * (task + 1) / tasks

        def losses(batch: Batch) -> dict[str, Tensor]:
            labels, features = batch.indices // DRAWS, torch.empty_like(batch.noise)
            for label in labels.unique():
                features[labels == label] = means[label] + batch.noise[labels == label] @ self.factors[label].T
            blocks = [head(features) for head in self.calibrated]
            norm = torch.stack([block.norm(dim=1, keepdim=True) for block in blocks]).mean(dim=0)
            return {"classes": F.cross_entropy(torch.cat(blocks, dim=1) / (LOGIT_NORM * norm + 1e-8), labels)}

        parameters = train_only(self, [self.calibrated])
        return Objective(DRAWS * self.seen, parameters, (self.backbone.width,), losses, mixes_images=True)

    def features(self, images: Tensor) -> Tensor:
        return self.vit(images)

    def classify(self, features: Tensor) -> Tensor:
        return self.calibrated(features)

    def _describe_classes(self, context: TaskContext) -> None:
        features, labels = context.encode(self.features)
        for label in labels.unique():
            own = features[labels == label].double()
            covariance = torch.cov(own.T, correction=int(len(own) > 1)) + COVARIANCE_FLOOR * torch.eye(own.shape[1])
            self.means[label].copy_(own.mean(dim=0))
            self.factors[label].copy_(torch.linalg.cholesky(covariance))


def merge(new: Tensor, new_fisher: Tensor, old: Tensor, old_fisher: Tensor, new_weight: float) -> Tensor:
    """Return (l F_t theta_t + (1 - l) F_old theta_old) / (l F_t + (1 - l) F_old), element by element."""
    ours, theirs = new_weight * (new_fisher + FISHER_FLOOR), (1 - new_weight) * (old_fisher + FISHER_FLOOR)
    return torch.lerp(old, new, ours / (ours + theirs))
