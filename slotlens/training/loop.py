"""The one training loop. A strategy says what to optimise; this says how.

A step's batch and noise follow from the phase's seed and the step's number alone. So a run resumes from its
weights and optimiser state, and nothing that watches the run can disturb it.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from slotlens.seeds import derive_seed, random_stream
from slotlens.training.recipe import OptimiserSettings, Schedule
from slotlens.training.runtime import Runtime


class Batch(NamedTuple):
    indices: Tensor
    """(images,): which of the phase's examples."""
    noise: Tensor
    """(images, *noise_shape), standard normal."""


@dataclass(frozen=True)
class Objective:
    """What a phase optimises. `losses` gives named terms, each a mean over images that do not interact."""

    examples: int
    schedule: Schedule
    parameters: list[nn.Parameter]
    noise_shape: tuple[int, ...]
    losses: Callable[[Batch], dict[str, Tensor]]


class Loop:
    def __init__(self, objective: Objective, settings: OptimiserSettings, runtime: Runtime, seed: int) -> None:
        self.objective, self.settings, self.runtime, self.seed = objective, settings, runtime, seed
        self.batch_size = min(settings.batch_size, objective.examples)
        self.steps_an_epoch = math.ceil(objective.examples / self.batch_size)
        self.total_steps = objective.schedule.in_steps(self.steps_an_epoch)
        self.step = 0
        self.optimiser = torch.optim.Adam(
            objective.parameters, betas=(0.9, settings.beta2), fused=runtime.device.type != "mps"
        )

    def run(self) -> Iterator[dict[str, Tensor]]:
        """Take the remaining steps, and yield each one's losses."""
        for batch in self.batches():
            self.optimiser.zero_grad()
            losses = self.accumulate_gradients(batch)
            if self.settings.clip_norm:
                nn.utils.clip_grad_norm_(self.objective.parameters, self.settings.clip_norm)
            self.optimiser.param_groups[0]["lr"] = self.learning_rate(self.step)
            self.optimiser.step()
            self.step += 1
            yield losses

    def batches(self) -> Iterator[Batch]:
        """From the present step on. Each epoch visits every example once, in a new order."""
        device = self.runtime.device
        generator = torch.Generator(device)
        order = None
        for step in range(self.step, self.total_steps):
            epoch, place = divmod(step, self.steps_an_epoch)
            if order is None or place == 0:
                stream = random_stream(self.seed, "order", epoch)
                order = self.runtime.upload(stream.permutation(self.objective.examples))
            indices = order[place * self.batch_size : (place + 1) * self.batch_size]
            generator.manual_seed(derive_seed(self.seed, "noise", step))
            noise = torch.randn(len(indices), *self.objective.noise_shape, generator=generator, device=device)
            yield Batch(indices, noise)

    def accumulate_gradients(self, batch: Batch) -> dict[str, Tensor]:
        """Add the gradient of the batch's mean loss, a chunk at a time."""
        totals: dict[str, Tensor] = {}
        chunk = self.runtime.chunk
        for indices, noise in zip(batch.indices.split(chunk), batch.noise.split(chunk), strict=True):
            share = len(indices) / len(batch.indices)
            with self.runtime.autocast():
                losses = self.objective.losses(Batch(indices, noise))
            (share * torch.stack(list(losses.values())).sum()).backward()
            totals = {name: totals.get(name, 0) + share * loss.detach() for name, loss in losses.items()}
        return totals

    def state(self) -> dict[str, Any]:
        return {"step": self.step, "moments": self.optimiser.state_dict()["state"]}

    def restore(self, state: dict[str, Any]) -> None:
        self.step = state["step"]
        self.optimiser.load_state_dict({**self.optimiser.state_dict(), "state": state["moments"]})

    def learning_rate(self, step: int) -> float:
        """A linear warm-up, a plateau, then a linear decay."""
        rising = (step + 1) / max(self.settings.warm_up * self.total_steps, 1)
        falling = (self.total_steps - step) / max(self.settings.decay * self.total_steps, 1)
        return (self.objective.schedule.learning_rate or self.settings.learning_rate) * min(rising, 1, falling)
