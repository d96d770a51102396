"""Running a model on scenes for scoring: in float32, with noise that belongs to the image."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from slotlens.analyses.segmentation import contingency, covering, foreground_ari, mean_best_overlap
from slotlens.data.row_file import release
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
        release(scenes.images, scenes.masks)


def attention_masks(attention: Tensor, image_size: Sequence[int], size: Sequence[int] | None = None) -> Tensor:
    """Attention over the pixels or over a square grid, (images, slots, positions), as soft masks of `size`, or else
    of the image's."""
    grid = tuple(image_size) if attention.shape[2] == math.prod(image_size) else (round(attention.shape[2] ** 0.5),) * 2
    return resized(attention.unflatten(2, grid), size or image_size)


def mask_tables(masks: Tensor, true_masks: np.ndarray) -> np.ndarray:
    """Contingency tables for the argmax of soft masks (images, slots, rows, columns), resized to the true ones."""
    # max is several times faster than argmax along an outer dimension.
    winners = resized(masks, true_masks.shape[1:]).max(dim=1).indices.cpu().numpy()
    return contingency(true_masks, winners, int(true_masks.max(initial=0)), masks.shape[1])


def image_scores(decoded: Decoded, images: Tensor, scenes: Scenes, part: slice) -> dict[str, np.ndarray]:
    """FG-ARI, MSE, SC, mSC and mBO, each (images,), as far as there are masks, categories and a reconstruction."""
    scores, true_masks = {}, scenes.true_masks(part)
    if decoded.masks is not None and true_masks is not None:
        tables = mask_tables(decoded.masks, true_masks)
        scores["fg_ari"], (scores["sc"], scores["msc"]) = foreground_ari(tables), covering(tables)
        if (classes := scenes.classes(part)) is not None:
            scores["mbo_i"], scores["mbo_c"] = mean_best_overlap(tables), mean_best_overlap(tables, classes)
    if decoded.reconstruction is not None:
        scores["mse"] = (decoded.reconstruction - images).square().mean(dim=(1, 2, 3)).cpu().double().numpy()
    return scores


def mean_scores(model: Model, scenes: Scenes, runtime: Runtime, seed: int) -> dict[str, float]:
    with evaluating(model):
        scores = [
            image_scores(model(images, noise)[1], images, scenes, part)
            for part, images, noise in scene_batches(scenes, model.noise_shape, runtime, seed)
        ]
    return {name: float(pd.Series(np.concatenate([batch[name] for batch in scores])).mean()) for name in scores[0]}
