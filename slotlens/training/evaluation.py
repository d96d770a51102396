"""Running a model on scenes for scoring: in float32, with noise that belongs to the image."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from slotlens.analyses.segmentation import contingency, covering, foreground_ari
from slotlens.data.scenes import Scenes
from slotlens.models.autoencoder import Decoded, SlotAutoencoder
from slotlens.seeds import random_stream
from slotlens.training.runtime import Runtime, as_input


@contextmanager
def exact_inference() -> Iterator[None]:
    """No gradients, and none of the reduced-precision convolutions that CUDA uses by default."""
    with torch.no_grad(), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield


def scene_batches(
    scenes: Scenes, noise_shape: tuple[int, ...], runtime: Runtime, seed: int
) -> Iterator[tuple[slice, Tensor, Tensor]]:
    """Yield (which scenes, images, noise). An image's noise follows from the seed and its index alone."""
    for start in range(0, len(scenes), runtime.chunk):
        part = slice(start, min(start + runtime.chunk, len(scenes)))
        streams = (random_stream(seed, index) for index in range(part.start, part.stop))
        noise = np.stack([stream.standard_normal(noise_shape, dtype=np.float32) for stream in streams])
        yield part, as_input(runtime.upload(scenes.images[part])), runtime.upload(noise)


def attention_masks(attention: Tensor, size: int) -> Tensor:
    """Attention over a square grid, (images, slots, positions), as soft masks (images, slots, size, size)."""
    side = round(attention.shape[2] ** 0.5)
    return F.interpolate(attention.unflatten(2, (side, side)), size=size, mode="bilinear")


def mask_tables(masks: Tensor, true_masks: np.ndarray) -> np.ndarray:
    """Contingency tables for the argmax of soft masks (images, slots, height, width)."""
    # max is several times faster than argmax along an outer dimension.
    winners = masks.max(dim=1).indices.cpu().numpy()
    return contingency(true_masks, winners, int(true_masks.max()), masks.shape[1])


def image_scores(decoded: Decoded, images: Tensor, true_masks: np.ndarray) -> dict[str, np.ndarray]:
    """FG-ARI, MSE, SC and mSC, each (images,)."""
    tables = mask_tables(decoded.masks, true_masks)
    sc, msc = covering(tables)
    mse = (decoded.reconstruction - images).square().mean(dim=(1, 2, 3)).cpu().numpy().astype(np.float64)
    return {"fg_ari": foreground_ari(tables), "mse": mse, "sc": sc, "msc": msc}


def mean_scores(model: SlotAutoencoder, scenes: Scenes, runtime: Runtime, seed: int) -> dict[str, float]:
    with exact_inference():
        scores = [
            image_scores(model(images, noise)[1], images, scenes.masks[part])
            for part, images, noise in scene_batches(scenes, model.noise_shape, runtime, seed)
        ]
    return {name: float(np.nanmean(np.concatenate([batch[name] for batch in scores]))) for name in scores[0]}
