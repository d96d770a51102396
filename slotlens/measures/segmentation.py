"""Segmentation scores, all from one contingency table per image.

A table has shape (images, 1 + objects, slots): entry (i, o, s) counts the pixels of image i that belong to true
object o and to slot s. Object 0 is the background. An image without foreground scores NaN, except under
`ari` and the scores `with_background`, for which the background is a segment like any other.
"""

from collections.abc import Callable, Iterable

import numpy as np
from scipy.optimize import linear_sum_assignment

from slotlens.measures.arrays import blocks

CACHED_PIXELS = 2**18
MIN_MEAN_RUN = 10


def contingency(
    true: np.ndarray, predicted: np.ndarray, objects: int, slots: int, *, with_void: bool = False
) -> np.ndarray:
    """Count the pixels that each true object shares with each slot.

    Parameters
    ----------
    true : int ndarray of shape (n_images, ...)
        Each pixel's object. Pixels with -1 are void.
    predicted : int ndarray of shape (n_images, ...)
        Each pixel's slot.
    objects, slots : int
        The numbers of foreground objects and of slots.
    with_void : bool
        Whether each table starts with a further row, for the void pixels.

    Returns
    -------
    int ndarray of shape (n_images, 1 + objects, slots)
    """
    true, predicted = true.reshape(len(true), -1), predicted.reshape(len(true), -1)
    tables = np.empty((len(true), objects + 2, slots), dtype=np.int64)
    for block in blocks(*true.shape, CACHED_PIXELS):
        tables[block] = _count_pixels(true[block], predicted[block], objects + 2, slots)
    return tables if with_void else tables[:, 1:]


def _count_pixels(true: np.ndarray, predicted: np.ndarray, n_rows: int, n_slots: int) -> np.ndarray:
    """Return the tables of masks (n_images, n_pixels). Long runs, as in large smooth masks, are counted whole."""
    n_images, n_pixels = true.shape
    images, lengths = np.arange(n_images)[:, None], None
    starts_run = np.ones(true.shape, dtype=bool)
    starts_run[:, 1:] = (true[:, 1:] != true[:, :-1]) | (predicted[:, 1:] != predicted[:, :-1])
    if np.count_nonzero(starts_run) * MIN_MEAN_RUN < true.size:
        starts = np.flatnonzero(starts_run)
        images, lengths = starts // n_pixels, np.diff(starts, append=true.size)
        true, predicted = true.take(starts), predicted.take(starts)
    cells = np.multiply(true, n_slots, dtype=np.int32, casting="unsafe")
    np.add(cells, predicted, out=cells, casting="unsafe")
    cells += ((images * n_rows + 1) * n_slots).astype(np.int32)
    return np.bincount(cells.ravel(), lengths, n_images * n_rows * n_slots).reshape(n_images, n_rows, n_slots)


def mask_scores(
    tables: np.ndarray,
    names: Iterable[str] | None = None,
    *,
    void: np.ndarray | None = None,
    empty_fg_ari: float = np.nan,
) -> dict[str, np.ndarray]:
    """Return the scores of each image's masks. For a clip's, give the sum of its frames' tables.

    Parameters
    ----------
    tables : ndarray of shape (n_images, 1 + n_objects, n_slots)
    names : iterable of str, optional
        Which to compute, of `fg_ari`, `sc`, `msc`, `mbo_i`, `mbo_with_background`, `ari`, `miou` and
        `miou_with_background`. By default all are.
    void : ndarray of shape (n_images, n_slots), optional
        Pixels of no true segment that count towards their slot's area, and so lower its IoU.
    empty_fg_ari : float
        The FG-ARI of an image without foreground.

    Returns
    -------
    dict of ndarray of shape (n_images,)
    """
    iou, areas = _iou(tables, void), tables.sum(axis=2)
    best, is_visible = iou.max(axis=2), areas > 0
    scorers: dict[str, Callable[[], np.ndarray]] = {
        "fg_ari": lambda: np.nan_to_num(foreground_ari(tables), nan=empty_fg_ari),
        "sc": lambda: _weighted_mean(best[:, 1:], areas[:, 1:]),
        "msc": lambda: _weighted_mean(best[:, 1:], is_visible[:, 1:]),
        "mbo_i": lambda: _weighted_mean(best[:, 1:], is_visible[:, 1:]),
        "mbo_with_background": lambda: _weighted_mean(best, is_visible),
        "ari": lambda: adjusted_rand_index(tables),
        "miou": lambda: _weighted_mean(_matched_iou(iou[:, 1:]), is_visible[:, 1:]),
        "miou_with_background": lambda: _weighted_mean(_matched_iou(iou), is_visible),
    }
    return {name: scorers[name]() for name in names or scorers}


def foreground_ari(tables: np.ndarray) -> np.ndarray:
    """Return FG-ARI, the adjusted Rand index over true foreground pixels.

    Parameters
    ----------
    tables : ndarray of shape (n_images, 1 + n_objects, n_slots)

    Returns
    -------
    ndarray of shape (n_images,)
    """
    return adjusted_rand_index(tables[:, 1:])


def pool_frames(frames: Iterable[np.ndarray]) -> np.ndarray:
    """Return the table of all the pixels of one clip together (Kipf et al., 2022). Its scores fall if slots swap.

    Parameters
    ----------
    frames : iterable of ndarray of shape (1 + n_objects, n_slots)
        Each frame's table. An object must keep its number through the clip. A table may end before the objects that
        its frame lacks.

    Returns
    -------
    ndarray of shape (1, 1 + n_objects, n_slots)
    """
    total = np.zeros((1, 1), dtype=np.int64)
    for table in frames:
        total = np.pad(total, [(0, max(0, new - old)) for new, old in zip(table.shape, total.shape, strict=True)])
        total[: table.shape[0], : table.shape[1]] += table
    return total[None]


def adjusted_rand_index(tables: np.ndarray) -> np.ndarray:
    """Return the adjusted Rand index over all pixels of the tables, those of the background too.

    ARI = (both - expected) / ((in_object + in_slot) / 2 - expected), counting pairs of pixels.

    Parameters
    ----------
    tables : ndarray of shape (n_images, 1 + n_objects, n_slots)

    Returns
    -------
    ndarray of shape (n_images,)
    """
    counts = tables.astype(np.float64)
    pixels = counts.sum(axis=(1, 2))
    both = _pairs(counts).sum(axis=(1, 2))
    in_object = _pairs(counts.sum(axis=2)).sum(axis=1)
    in_slot = _pairs(counts.sum(axis=1)).sum(axis=1)
    with np.errstate(invalid="ignore", divide="ignore"):
        expected = in_object * in_slot / _pairs(pixels)
        ari = (both - expected) / ((in_object + in_slot) / 2 - expected)
    # Identical partitions score 1 even where the formula gives 0/0, as in scikit-learn.
    ari[(both == in_object) & (both == in_slot)] = 1
    ari[pixels == 0] = np.nan
    return ari


def overlaps(tables: np.ndarray) -> np.ndarray:
    """Return the IoU of each foreground object with each slot's whole mask.

    Parameters
    ----------
    tables : ndarray of shape (n_images, 1 + n_objects, n_slots)

    Returns
    -------
    ndarray of shape (n_images, n_objects, n_slots)
    """
    return _iou(tables)[:, 1:]


def merge_classes(tables: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Return the tables in which an image's objects of one class count as one. Their mBO is mBO-c.

    Parameters
    ----------
    tables : ndarray of shape (n_images, 1 + n_objects, n_slots)
    classes : int ndarray of shape (n_images, n_objects or more)
        Each object's class, from 0.

    Returns
    -------
    ndarray of shape (n_images, 1 + n_classes, n_slots)
    """
    members = classes[:, None, : tables.shape[1] - 1] == np.arange(classes.max(initial=0) + 1)[:, None]
    return np.concatenate([tables[:, :1], members @ tables[:, 1:]], axis=1)


def _iou(tables: np.ndarray, void: np.ndarray | None = None) -> np.ndarray:
    slot_areas = tables.sum(axis=1) if void is None else tables.sum(axis=1) + void
    unions = tables.sum(axis=2, keepdims=True) + slot_areas[:, None] - tables
    return tables / np.maximum(unions, 1)


def _matched_iou(iou: np.ndarray) -> np.ndarray:
    """Return each segment's IoU with a slot of its own, by the Hungarian method. One without a slot has 0."""
    matched = np.zeros(iou.shape[:2])
    for image, pairwise in enumerate(iou):
        segments, slots = linear_sum_assignment(pairwise, maximize=True)
        matched[image, segments] = pairwise[segments, slots]
    return matched


def _weighted_mean(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        return (values * weights).sum(axis=1) / weights.sum(axis=1)


def _pairs(counts: np.ndarray) -> np.ndarray:
    return counts * (counts - 1) / 2
