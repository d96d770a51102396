"""Decoder-only Post Replay (Algorithm 1): after each task, tune the decoder alone on old and current images."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F

from slotlens.training.loop import Batch, Objective
from slotlens.training.phase import Phase, Situation
from slotlens.training.replay import replay_images
from slotlens.training.runtime import as_input
from slotlens.training.strategies.sequential import TASK_TRAINING

FEATURE_CACHE_BYTES = 2**30


def replay_decoder(situation: Situation) -> Objective:
    model = situation.model
    pixels = replay_images(situation)
    features_of = _frozen_features(situation, pixels)

    def losses(batch: Batch) -> dict[str, Tensor]:
        with torch.no_grad():
            slots = model.group(features_of(batch.indices), batch.noise).slots
        return {"mse": F.mse_loss(model.decode(slots).reconstruction, as_input(pixels[batch.indices]))}

    parameters = list(model.decoder.parameters())
    return Objective(len(pixels), situation.recipe.replay, parameters, model.noise_shape, losses)


def _frozen_features(situation: Situation, pixels: Tensor) -> Callable[[Tensor], Tensor]:
    """Features by index, computed once if they fit in memory. Unlike slots they hold no noise, so this is exact."""

    @torch.no_grad()
    def encode(indices: Tensor) -> Tensor:
        with situation.runtime.autocast():
            return situation.model.encoder(as_input(pixels[indices]))

    everything = torch.arange(len(pixels), device=pixels.device)
    one = encode(everything[:1])
    if one.nbytes * len(pixels) > FEATURE_CACHE_BYTES:
        return encode
    cache = one.new_empty(len(pixels), *one.shape[1:])
    for indices in everything.split(situation.runtime.chunk):
        cache[indices] = encode(indices)
    return lambda indices: cache[indices]


DECODER_REPLAY = Phase("replay", replay_decoder)


def phases(task: int) -> list[Phase]:
    # Algorithm 1 also replays after the first task, with an empty buffer. Without that, all strategies share T0.
    return [TASK_TRAINING, DECODER_REPLAY] if task else [TASK_TRAINING]
