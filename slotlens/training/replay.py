"""The images that a replay phase trains on."""

import torch
from torch import Tensor

from slotlens.seeds import derive_seed
from slotlens.training.phase import Situation
from slotlens.training.runtime import as_input, as_pixels


def replay_images(situation: Situation) -> Tensor:
    """(images, height, width, 3) uint8: each earlier task's buffer, then as many current inputs as one holds."""
    buffers = [_reconstructions(situation, task) for task in range(situation.task)]
    return torch.cat([*buffers, _sample(situation, situation.task)])


def _sample(situation: Situation, task: int) -> Tensor:
    recipe = situation.recipe
    return situation.training_images(task, min(recipe.replay.buffer, recipe.data.split_size(task, "train")))


@torch.no_grad()
def _reconstructions(situation: Situation, task: int) -> Tensor:
    """A task's buffer, as drawn by the model that ended that task. Its checkpoint stands in for storing it."""
    runtime = situation.runtime
    model = runtime.place(situation.history[task].model())
    pixels = _sample(situation, task)
    generator = torch.Generator().manual_seed(derive_seed(situation.seed, "buffer", task))
    noise = torch.randn(len(pixels), *model.noise_shape, generator=generator).to(runtime.device)
    chunks = zip(pixels.split(runtime.chunk), noise.split(runtime.chunk), strict=True)
    return torch.cat([as_pixels(model(as_input(chunk), start)[1].reconstruction) for chunk, start in chunks])
