"""Turn a batch's soft masks into each pixel's slot, at the size of the true masks, and count the overlaps.

Resizing and the argmax are most of the cost of scoring. So they are done once, on the masks' device, and for a few
images at a time: only one byte a pixel is kept of the whole batch. CUDA also counts the overlaps, so that only the
tables come back to the host.
"""

from collections.abc import Callable
from functools import cached_property, lru_cache
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from slotlens.measures.arrays import blocks
from slotlens.measures.search.products import map_on_cores
from slotlens.measures.segmentation import contingency
from slotlens.models.base import resize_masks

CPU_BLOCK_CELLS = 2**19
GPU_BLOCK_CELLS = 2**25
MAX_COARSE_SIDE, MIN_FINE_SIDE = 40, 128
BAND_ROWS = 64
MAX_THREADS = 4
"""Each holds a few resized masks, and more would only wait for the interpreter's lock."""

R = TypeVar("R")


class Segmentation:
    """Soft masks (images, slots, rows, columns) on any grid, beside the true ones (images, height, width)."""

    def __init__(self, soft_masks: Tensor, true_masks: np.ndarray) -> None:
        self.soft_masks, self.true_masks = soft_masks, true_masks
        self._winners: Tensor | None = None

    def map_resized(self, function: Callable[[Tensor, np.ndarray], R]) -> list[R]:
        """Call `function(resized soft masks, true masks)` on a few images at a time. `winners` is found on the way."""
        soft, true = self.soft_masks, self.true_masks
        n_images, n_slots = soft.shape[:2]
        size, is_on_cpu = true.shape[1:], soft.device.type == "cpu"
        is_coarse = max(soft.shape[2:]) <= MAX_COARSE_SIDE and min(size) >= MIN_FINE_SIDE
        uses_numpy = is_coarse and is_on_cpu and soft.dtype == torch.float32
        # Allocated once: small pieces between the large blocks would fragment the heap.
        winners = soft.new_empty(true.shape, dtype=torch.uint8 if n_slots <= 2**8 else torch.int32)

        def visit(block: slice) -> R:
            resized = (_enlarge if uses_numpy else resize_masks)(soft[block], size)
            _argmax_over_slots(resized, out=winners[block])
            return function(resized, true[block])

        parts = blocks(n_images, n_slots * true[0].size, CPU_BLOCK_CELLS if is_on_cpu else GPU_BLOCK_CELLS)
        # NumPy works on one core, where torch has threads of its own.
        results = map_on_cores(visit, parts, MAX_THREADS) if uses_numpy else list(map(visit, parts))
        self._winners = winners
        return results

    @property
    def winners(self) -> np.ndarray:
        """(images, height, width): each pixel's slot."""
        return self._winners_on_device().cpu().numpy()

    @property
    def tables(self) -> np.ndarray:
        """(images, 1 + objects, slots): the contingency tables."""
        return self._counts[0]

    @property
    def void(self) -> np.ndarray:
        """(images, slots): the void pixels that each slot wins."""
        return self._counts[1]

    def count(self, true_masks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return `tables` and `void` against any true masks of the same shape, such as those of other images."""
        n_objects, n_slots = int(true_masks.max(initial=0)), self.soft_masks.shape[1]
        if self.soft_masks.is_cuda:
            counts = _contingency_on_device(true_masks, self._winners_on_device(), n_objects, n_slots)
        else:
            counts = contingency(true_masks, self.winners, n_objects, n_slots, with_void=True)
        return counts[:, 1:], counts[:, 0]

    def _winners_on_device(self) -> Tensor:
        if self._winners is None:
            self.map_resized(lambda resized, true: None)
        assert self._winners is not None
        return self._winners

    @cached_property
    def _counts(self) -> tuple[np.ndarray, np.ndarray]:
        return self.count(self.true_masks)


def segment(soft_masks: Tensor | None, true_masks: np.ndarray | None) -> Segmentation | None:
    """Return the `Segmentation`, or None unless there are both kinds of mask."""
    return None if soft_masks is None or true_masks is None else Segmentation(soft_masks, true_masks)


def upload_masks(true_masks: np.ndarray, device: torch.device) -> Tensor:
    """Return true masks (images, height, width) as int32 (images, pixels) on the device."""
    return torch.from_numpy(np.require(true_masks, requirements=["C", "W"])).to(device).flatten(1).int()


def _contingency_on_device(true_masks: np.ndarray, winners: Tensor, n_objects: int, n_slots: int) -> np.ndarray:
    """Return `contingency` with its row of void pixels, (images, 2 + objects, slots), counted where `winners` lie."""
    n_images, n_rows = len(winners), n_objects + 2
    first_rows = n_rows * torch.arange(n_images, dtype=torch.int32, device=winners.device)
    rows = upload_masks(true_masks, winners.device) + 1 + first_rows[:, None]
    counts = torch.bincount((rows * n_slots + winners.flatten(1)).flatten(), minlength=n_images * n_rows * n_slots)
    return counts.cpu().numpy().reshape(n_images, n_rows, n_slots)


def _enlarge(masks: Tensor, size: tuple[int, ...]) -> Tensor:
    """Return `resize_masks` of float32 on a CPU, where torch does not vectorise it, by matrix products."""
    wide = _enlarge_rows(masks.detach().numpy().mT, size[1]).mT
    return torch.from_numpy(_enlarge_rows(wide, size[0]))


def _enlarge_rows(masks: np.ndarray, height: int) -> np.ndarray:
    # Summed from the bottom row up, the products are rounded as in torch's own kernel.
    upside_down = masks[:, :, ::-1].copy()
    enlarged = np.empty((*masks.shape[:2], height, masks.shape[3]), np.float32)
    for rows, sources, weights in _bands(masks.shape[2], height):
        np.matmul(weights, upside_down[:, :, sources], out=enlarged[:, :, rows])
    return enlarged


@lru_cache
def _bands(n_rows: int, height: int) -> list[tuple[slice, slice, np.ndarray]]:
    """Return each band of new rows, the few old rows that it mixes, counted from the bottom, and their weights."""
    identity = torch.eye(n_rows, dtype=torch.float32, device="cpu")
    weights = resize_masks(identity[None, None], (height, n_rows))[0, 0].flip(1).numpy()
    bands = []
    for rows in blocks(height, 1, BAND_ROWS):
        used = np.flatnonzero(weights[rows].any(axis=0))
        sources = slice(used[0], used[-1] + 1)
        bands.append((rows, sources, weights[rows, sources]))
    return bands


def _argmax_over_slots(masks: Tensor, out: Tensor) -> None:
    """Write `masks.argmax(dim=1)` to `out`. On a CPU, these reductions of NumPy's are many times faster."""
    last = masks.shape[1] - 1
    if masks.device.type != "cpu" or last >= 2**8:
        out.copy_(masks.argmax(dim=1))
        return
    values = masks.detach().to(torch.promote_types(masks.dtype, torch.float32)).numpy()
    priorities = (values == values.max(axis=1, keepdims=True)).view(np.uint8)
    priorities *= np.arange(last, -1, -1, dtype=np.uint8)[:, None, None]  # a tie goes to the first slot
    np.subtract(last, priorities.max(axis=1), out=out.numpy())
