"""Make a photograph square as torchvision's `Resize` and `CenterCrop` do: resize its shorter side, and then crop."""

from dataclasses import dataclass

import numpy as np
from PIL import Image
from scipy.sparse import csr_array

from slotlens.data.preprocessing.framing import Framing, resize_array

CUBIC_SLOPE = -0.75
"""The parameter of PyTorch's bicubic kernel. Pillow's differs, and always antialiases."""


@dataclass(frozen=True)
class ShorterSideFraming(Framing):
    """A framing that takes only a square `size`."""

    is_bicubic: bool = False
    """Whether images are resized as `torch.nn.functional.interpolate` does in its mode `bicubic`."""

    def _crop_and_resize(self, array: np.ndarray, resampling: Image.Resampling, padding: int) -> np.ndarray:
        assert self.size is not None
        side = self.size[0]
        height, width = (int(side * length / min(array.shape[:2])) for length in array.shape[:2])
        if self.is_bicubic and resampling != Image.Resampling.NEAREST:
            array = _resize_bicubically(array, height, width)
        else:
            array = resize_array(array, (height, width), resampling)
        top, left = round((height - side) / 2), round((width - side) / 2)
        return array[top : top + side, left : left + side]


def _resize_bicubically(pixels: np.ndarray, height: int, width: int) -> np.ndarray:
    """Resize (rows, columns, 3) bytes, one axis after the other."""
    for length in (height, width):
        resized = _cubic_weights(len(pixels), length) @ pixels.reshape(len(pixels), -1)
        pixels = resized.reshape(length, -1, 3).swapaxes(0, 1)
    return pixels.clip(0, 255).round().astype(np.uint8)


def _cubic_weights(n_source: int, n_target: int) -> csr_array:
    """Return the matrix (n_target, n_source) of Keys's cubic convolution. Beyond the edge, its last pixel repeats."""
    centres = (np.arange(n_target)[:, None] + 0.5) * n_source / n_target - 0.5
    taps = np.floor(centres).astype(int) + np.arange(-1, 3)
    distances = np.abs(taps - centres)
    near = ((CUBIC_SLOPE + 2) * distances - (CUBIC_SLOPE + 3)) * distances**2 + 1
    far = CUBIC_SLOPE * (distances - 1) * (distances - 2) ** 2
    weights = np.where(distances <= 1, near, far).astype(np.float32)
    cells = np.arange(n_target).repeat(4), taps.clip(0, n_source - 1).ravel()
    return csr_array((weights.ravel(), cells), shape=(n_target, n_source))
