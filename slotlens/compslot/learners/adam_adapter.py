"""ADAM, or APER, with adapters (Zhou et al.): tune on the first task, then SimpleCIL on both backbones' features."""

from typing import Any

import torch
from torch import Tensor

from slotlens.compslot.learners.adapters import AdaptedVit, AdapterSettings
from slotlens.compslot.learners.base import Step
from slotlens.compslot.learners.simplecil import SimpleCil
from slotlens.compslot.task_context import TaskContext
from slotlens.training.loop import Objective


class AdamAdapter(SimpleCil):
    Settings = AdapterSettings

    @classmethod
    def steps(cls, settings: Any, task: int) -> list[Step]:
        return super().steps(settings, task) if task else [Step("tuning", cls.tune, settings, is_aligned=True)]

    def build(self) -> None:
        self.adapted = AdaptedVit(self.backbone, self.settings.bottleneck, self.task_sizes[0])
        self.register_buffer("prototypes", torch.empty(0, 2 * self.backbone.width))

    def tune(self, context: TaskContext) -> Objective:
        return self.adapted.tuning(context, 0, lambda: self.add_prototypes(context))

    def features(self, images: Tensor) -> Tensor:
        return torch.cat([self.backbone.class_token(images), self.adapted(images)], dim=1)
