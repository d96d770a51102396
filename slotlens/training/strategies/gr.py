"""Generative Replay (Shin et al., 2017): Experience Replay, with a VAE's samples in place of the buffer.

The VAE learns each task as it ends, mixed with its own samples so that it keeps the earlier ones.
"""

import numpy as np
import torch

from slotlens.interop.noise import global_seed
from slotlens.models.vae import Vae
from slotlens.seeds import derive_seed
from slotlens.training.images import Images
from slotlens.training.loop import Objective
from slotlens.training.objectives import whole_model
from slotlens.training.optimisers import Pace
from slotlens.training.phase import Phase, Situation
from slotlens.training.recipe import Recipe
from slotlens.training.runtime import as_pixels
from slotlens.training.strategies.sequential import task_pace


def teach_generator(situation: Situation) -> Objective:
    """On the task before this one. Coming here, and not at that task's end, leaves T0 common to all strategies."""
    generator, ended = _generator(situation), situation.task - 1
    old = [_samples(situation, generator, ended)] if ended else []
    pixels = Images([situation.training_images(ended), *old], situation.runtime)
    return Objective(
        len(pixels),
        list(generator.train().parameters()),
        generator.noise_shape,
        lambda batch: generator.attempt(pixels[batch.indices], batch.noise).losses,
        replayed=sum(map(len, old)),
        mixes_images=True,
        helper=generator,
    )


def learn_with_samples(situation: Situation) -> Objective:
    old = _samples(situation, _generator(situation), situation.task)
    return whole_model(situation, [situation.training_images(situation.task), old], replayed=len(old))


def _generator(situation: Situation) -> Vae:
    with global_seed(derive_seed(situation.seed, "generator")):
        generator = Vae(situation.recipe.model, situation.recipe.data.size)
    if situation.helper:
        generator.load_state_dict(situation.helper)
    return situation.runtime.place(generator)


@torch.no_grad()
def _samples(situation: Situation, generator: Vae, tasks: int) -> np.ndarray:
    """From the prior, as many as the buffers of that many tasks would hold."""
    stream = torch.Generator().manual_seed(derive_seed(situation.seed, "samples", tasks))
    latents = torch.randn(tasks * situation.recipe.replay.buffer, *generator.noise_shape, generator=stream)
    chunks = latents.to(situation.runtime.device).split(situation.runtime.chunk)
    return np.concatenate([as_pixels(generator.eval().generate(chunk)).cpu().numpy() for chunk in chunks])


def _generator_pace(recipe: Recipe, task: int) -> Pace:
    return recipe.generator.pace(recipe.data.split_size(task - 1, "train"), recipe.optimiser)


PHASES = (
    Phase("generator", "generator", teach_generator, _generator_pace, ("model.vae", "model.slots", "replay.buffer")),
    Phase("gr", "task", learn_with_samples, task_pace, ("replay.buffer",)),
)
