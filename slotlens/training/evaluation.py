"""Running a model on scenes for scoring: in float32, with noise that belongs to the image."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor, nn

from slotlens.analyses.segmentation import contingency, covering, foreground_ari
from slotlens.data.scenes import Scenes
from slotlens.models.base import Decoded, Model, resized
from slotlens.seeds import random_stream
from slotlens.training.runtime import Runtime, as_input


@contextmanager
def exact_inference() -> Iterator[None]:
    """No gradients, and none of the reduced-precision convolutions that CUDA uses by default."""
    with torch.no_grad(), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Exact inference in evaluation mode. Afterwards each module is in the mode that it had."""
    modes = [(module, module.training) for module in model.modules()]
    try:
        with exact_inference():
            model.eval()
            yield
    finally:
        for module, training in modes:
            module.training = training


def scene_batches(
    scenes: Scenes, noise_shape: tuple[int, ...], runtime: Runtime, seed: int
) -> Iterator[tuple[slice, Tensor, Tensor]]:
    """Yield (which scenes, images, noise). An image's noise follows from the seed and its index alone."""
    for start in range(0, len(scenes), runtime.chunk):
        part = slice(start, min(start + runtime.chunk, len(scenes)))
        streams = (random_stream(seed, index) for index in range(part.start, part.stop))
        noise = np.stack([stream.standard_normal(noise_shape, dtype=np.float32) for stream in streams])
        yield part, as_input(runtime.upload(scenes.images[part])), runtime.upload(noise)


def attention_masks(attention: Tensor, size: Sequence[int]) -> Tensor:
    """Attention over the pixels or over a square grid, (images, slots, positions), as soft masks of `size`."""
    side = round(attention.shape[2] ** 0.5)
    return resized(attention.unflatten(2, tuple(size) if attention.shape[2] == math.prod(size) else (side, side)), size)


def mask_tables(masks: Tensor, true_masks: np.ndarray) -> np.ndarray:
    """Contingency tables for the argmax of soft masks (images, slots, height, width)."""
    # max is several times faster than argmax along an outer dimension.
    winners = masks.max(dim=1).indices.cpu().numpy()
    return contingency(true_masks, winners, int(true_masks.max()), masks.shape[1])


def image_scores(decoded: Decoded, images: Tensor, true_masks: np.ndarray | None) -> dict[str, np.ndarray]:
    """FG-ARI, MSE, SC and mSC, each (images,), as far as there are masks and a reconstruction."""
    scores = {}
    if decoded.masks is not None and true_masks is not None:
        tables = mask_tables(decoded.masks, true_masks)
        scores["fg_ari"], (scores["sc"], scores["msc"]) = foreground_ari(tables), covering(tables)
    if decoded.reconstruction is not None:
        scores["mse"] = (decoded.reconstruction - images).square().mean(dim=(1, 2, 3)).cpu().double().numpy()
    return scores


def mean_scores(model: Model, scenes: Scenes, runtime: Runtime, seed: int) -> dict[str, float]:
    with evaluating(model):
        scores = [
            image_scores(model(images, noise)[1], images, scenes.true_masks(part))
            for part, images, noise in scene_batches(scenes, model.noise_shape, runtime, seed)
        ]
    return {name: float(np.nanmean(np.concatenate([batch[name] for batch in scores]))) for name in scores[0]}
