"""CODA-Prompt (Smith et al.): each early block gets a prefix, mixed from components that tasks add."""

from typing import Literal

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn import functional as F

from slotlens.compslot.learners.base import Learner, SeparateHeads
from slotlens.compslot.learners.heads import Heads, linear_head
from slotlens.compslot.task_context import LabelledBatch, TaskContext, Terms
from slotlens.errors import SlotlensError
from slotlens.training.loop import Objective

PARTS = ("prompt", "key", "attention")


class CodaPrompt(Learner):
    class Settings(SeparateHeads):
        optimiser: Literal["sgd", "adam"] = "adam"
        schedule: Literal["cosine", "quarter-cosine", "constant", "drop"] = "quarter-cosine"
        epochs: PositiveInt = 20
        learning_rate: PositiveFloat = 1e-3
        batch_size: PositiveInt = 128
        blocks: PositiveInt = 5
        """The number of blocks, from the first, that get a prefix."""
        components: PositiveInt = 100
        """The number of prompt components in each block, shared evenly among the tasks."""
        length: int = Field(default=8, gt=0, multiple_of=2)
        """The length of a prompt, half of which joins the keys and half the values."""
        orthogonality: NonNegativeFloat = 0
        """The weight of the penalty on components that overlap."""

    def build(self) -> None:
        tasks, width = len(self.task_sizes), self.backbone.width
        if not tasks <= self.settings.components <= width or self.settings.blocks > self.backbone.depth:
            raise SlotlensError(
                f"CODA-Prompt needs from {tasks} to {width} components here, and at most {self.backbone.depth} blocks. "
                "Change them in learners.coda-prompt."
            )
        self.components, self.heads = nn.ModuleList(), Heads()

    def grow(self) -> None:
        settings, width = self.settings, self.backbone.width
        count, fresh = settings.components // len(self.task_sizes), nn.ParameterDict()
        for part, size in zip(PARTS, (settings.length * width, width, width), strict=True):
            rows = torch.cat([*self._of_each_task(part), torch.randn(settings.blocks, count, size)], dim=1).detach()
            # QR is Gram-Schmidt: its last columns are orthonormal, and orthogonal to all earlier rows.
            fresh[part] = nn.Parameter(torch.linalg.qr(rows.mT).Q.mT[:, -count:].contiguous())
        self.components.append(fresh)
        self.heads.append(linear_head(width, self.new, gain=self.settings.head_gain))

    def learn(self, context: TaskContext) -> Objective:
        def terms(batch: LabelledBatch) -> Terms:
            logits = self.heads[-1](self.features(batch.images))
            losses = {"classes": F.cross_entropy(logits, batch.labels - self.old)}
            if weight := self.settings.orthogonality:
                losses["orthogonality"] = weight * torch.stack([_overlap(self.all_of(part)) for part in PARTS]).sum()
            return Terms(losses, [logits])

        return context.training_set().objective([self.components[-1], self.heads[-1]], terms)

    def all_of(self, part: str) -> Tensor:
        """Return every task's prompts, keys or attention vectors, as (blocks, components so far, size)."""
        return torch.cat(self._of_each_task(part), dim=1)

    def prefixes(self, queries: Tensor) -> Tensor:
        """Return (blocks, images, length, width): the prompts' sum, weighted by cos(query * attention, key)."""
        prompts, keys, attention = map(self.all_of, PARTS)
        weights = F.cosine_similarity(queries[:, None] * attention[:, None], keys[:, None], dim=3)
        return (weights @ prompts).unflatten(2, (self.settings.length, -1))

    def features(self, images: Tensor) -> Tensor:
        return self.backbone.on(images.device)(images, prefixes=list(self.prefixes(self.backbone.class_token(images))))

    def classify(self, features: Tensor) -> Tensor:
        return self.heads(features)

    def _of_each_task(self, part: str) -> list[Tensor]:
        return [each.get_parameter(part) for each in self.components]


def _overlap(rows: Tensor) -> Tensor:
    """Return the sum over blocks of mean((M M' - I)^2)."""
    return (rows @ rows.mT - torch.eye(rows.shape[1], device=rows.device)).square().mean(dim=(1, 2)).sum()
