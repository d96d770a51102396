"""Convert the usual array layouts of images and masks to slotlens's: channels last, and one id per pixel.

`source` names the data in messages.
"""

import numpy as np
import pandas as pd

from slotlens.errors import SlotlensError

CHANNEL_COUNTS = (1, 3, 4)
"""Grey, RGB and RGBA."""


def check_channel_axis(shape: tuple[int, ...], name: str, source: str) -> None:
    """Refuse an array of images, or of clips, unless its shape tells which axis holds the channels.

    They are last, or else just before the height. A side of the image could hold them too if it has their size, though
    3 channels are taken before 1 or 4. So could the frames, since video libraries keep the channels before them.
    """
    if len(shape) == 3:  # grey, unless it is a single image in colour
        is_clear = 3 not in shape[1:]
    else:
        is_last = shape[-1] in CHANNEL_COUNTS
        n_channels, *sides = shape[:-4:-1] if is_last else shape[-3:]
        rivals = (3,) if n_channels == 3 else CHANNEL_COUNTS
        may_be_frames = len(shape) == 5 and not is_last and shape[1] in (1, 3) and shape[1:3] != (1, 1)
        is_clear = n_channels in CHANNEL_COUNTS and not may_be_frames and not set(sides) & set(rivals)
    if not is_clear:
        raise SlotlensError(
            f"The shape of `{name}` in {source}, {shape}, does not tell which axis holds the channels. Save it as "
            f"({'clips, frames' if len(shape) == 5 else 'images'}, height, width, 3)."
        )


def to_channels_last(image: np.ndarray, source: str) -> np.ndarray:
    """Return an image as (height, width, 1 or 3), without alpha. Its channels may be first, last or absent."""
    if image.ndim == 2:
        image = image[..., None]
    elif image.ndim == 3 and image.shape[0] in CHANNEL_COUNTS and image.shape[2] not in CHANNEL_COUNTS:
        image = image.transpose(1, 2, 0)
        if image.shape[2] == 4 and (image[..., 3] != image[:1, :1, 3]).any():
            raise SlotlensError(
                f"An image in {source} has 4 planes, which may be RGBA or a stack of frames. Save images as (images, "
                "height, width, 3), and clips as (clips, frames, height, width, 3)."
            )
    if image.ndim != 3 or image.shape[2] not in CHANNEL_COUNTS or image.dtype.kind not in "fiub" or not image.size:
        raise SlotlensError(f"An image in {source} is {image.dtype} of shape {image.shape}. Give (height, width, 3).")
    return image[..., :3]


def to_id_mask(mask: np.ndarray, size: tuple[int, ...], source: str) -> np.ndarray:
    """Return a mask as integer ids of the shape `size`, from ids or from a stack of binary maps, background first."""
    mask = mask.squeeze()
    if mask.dtype.kind not in "fiub":
        raise SlotlensError(f"A mask in {source} has the type {mask.dtype}. Give object ids as whole numbers.")
    if mask.ndim == 3 and size in (mask.shape[1:], mask.shape[:2]):
        maps = mask if mask.shape[1:] == size else mask.transpose(2, 0, 1)
        mask = _merge_binary_maps(maps, source)
    if mask.shape != size:
        raise SlotlensError(f"A mask in {source} has the shape {mask.shape}, and its image {size}. Make them equal.")
    if mask.dtype.kind == "f" and not (np.isfinite(mask) & (mask == mask.round())).all():
        raise SlotlensError(f"A mask in {source} has fractions or NaN. Give object ids, and -1 for void.")
    if mask.dtype.kind in "fb" or not mask.dtype.isnative or mask.dtype == np.uint64:
        return mask.astype(np.int64)  # the largest uint64 is a wrapped -1, and becomes -1 again
    return mask


def _merge_binary_maps(maps: np.ndarray, source: str) -> np.ndarray:
    """Return the index of the one map, of (n_maps, height, width), that covers each pixel."""
    if ((maps > 0).sum(axis=0) != 1).any():
        raise SlotlensError(
            f"A mask in {source} has {len(maps)} maps that overlap, or leave pixels uncovered. Put a map of the "
            f"background first, or give object ids of shape {maps.shape[1:]}, with 0 for the background."
        )
    return maps.argmax(axis=0)


def unique_ids(mask: np.ndarray) -> list[int]:
    """Return a mask's distinct values, in ascending order."""
    return sorted(ids_by_first_pixel(mask.ravel(order="K")).tolist())


def ids_by_first_pixel(mask: np.ndarray) -> np.ndarray:
    """Return a mask's distinct values in order of first appearance, so that ties do not depend on the numbering."""
    pixels = mask.ravel()
    starts_run = np.ones(len(pixels), bool)  # masks have long runs of one value, and so few pixels need a look
    starts_run[1:] = pixels[1:] != pixels[:-1]
    return pd.unique(pixels[starts_run])
