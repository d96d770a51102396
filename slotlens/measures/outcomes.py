"""Why a segmentation scores low: what became of each true object and of each slot, from contingency tables.

A table has shape (images, 1 + objects, slots): entry (i, o, s) counts the pixels of image i that belong to true
object o and to slot s. Object 0 is the background. "Most" always means more than half. Each function tries its rules in
order and takes the first that applies, so the outcomes are exclusive.
"""

import numpy as np

from slotlens._utils.outcomes import FOUND_IOU, SIZES
from slotlens.measures.arrays import blocks
from slotlens.measures.segmentation import overlaps

EMPTY_SHARE = 0.001
NEAR_OF_SPREAD, NEAR_OF_LENGTH = 0.1, 0.02
"""Two slots are nearly the same within this share of the usual distance between slots, or of their own length."""


def object_outcomes(tables: np.ndarray) -> np.ndarray:
    """Say what became of each true object.

    1. `found`: its IoU with some slot is above `FOUND_IOU`.
    2. `split`: no slot holds most of it. Otherwise that slot is called its slot.
    3. `missed`: its slot holds most of the background, and is mostly background.
    4. `merged`: its slot also holds most of another object.
    5. The largest error decides: `loose` for the background in its slot, `merged` for other objects in its slot, and
       `split` for its own pixels in other slots. So an object in a slot that is mostly background is loose.

    Parameters
    ----------
    tables : ndarray of shape (n_images, 1 + n_objects, n_slots)

    Returns
    -------
    str ndarray of shape (n_images, n_objects)
        One of `OBJECT_OUTCOMES`, or "" for an object without pixels.

    Examples
    --------
    >>> object_outcomes(np.array([[[70, 0, 0], [0, 10, 0], [0, 0, 10], [0, 0, 10]]])).tolist()
    [['found', 'merged', 'merged']]
    """
    background, objects = tables[:, 0], tables[:, 1:]
    areas, held, slot = objects.sum(axis=2), objects.max(axis=2), objects.argmax(axis=2)

    def in_its_slot(by_slot: np.ndarray) -> np.ndarray:
        return np.take_along_axis(by_slot, slot, axis=1)

    slot_area, slot_background = in_its_slot(tables.sum(axis=1)), in_its_slot(background)
    slot_others, lost = slot_area - slot_background - held, areas - held
    rules = [
        (areas == 0, ""),
        (overlaps(tables).max(axis=2) > FOUND_IOU, "found"),
        (2 * held <= areas, "split"),
        (2 * slot_background > np.maximum(background.sum(axis=1, keepdims=True), slot_area), "missed"),
        (in_its_slot(_holds_most(objects).sum(axis=1)) > 1, "merged"),
        (slot_background >= np.maximum(slot_others, lost), "loose"),
        (slot_others >= lost, "merged"),
    ]
    return _first_that_applies(rules, default="split")


def slot_outcomes(tables: np.ndarray, is_duplicate: np.ndarray, void: np.ndarray | int = 0) -> np.ndarray:
    """Say what each slot holds.

    1. `object`: it holds most of an object, and is not mostly background.
    2. `duplicate`: it is nearly another slot of its image.
    3. `empty`: it wins under 0.1% of the image.
    4. `background`: it is mostly background, or void.
    5. `part`: it holds pieces of objects.

    Parameters
    ----------
    tables : ndarray of shape (n_images, 1 + n_objects, n_slots)
    is_duplicate : bool ndarray of shape (n_images, n_slots)
        As `duplicate_slots` returns it.
    void : ndarray of shape (n_images, n_slots), optional
        The pixels that each slot wins outside the tables.

    Returns
    -------
    str ndarray of shape (n_images, n_slots)
        One of `SLOT_OUTCOMES`.
    """
    background, areas = tables[:, 0], tables.sum(axis=1)
    won = areas + void
    rules = [
        (_holds_most(tables[:, 1:]).any(axis=1) & (2 * background <= areas), "object"),
        (is_duplicate, "duplicate"),
        (won < EMPTY_SHARE * won.sum(axis=1, keepdims=True), "empty"),
        (2 * (background + void) > won, "background"),
    ]
    return _first_that_applies(rules, default="part")


def duplicate_slots(slots: np.ndarray, areas: np.ndarray) -> np.ndarray:
    """Mark each slot that is nearly the same vector as one of its image's that wins more pixels.

    A cosine would not do, since a shared offset raises them all. So the distance must be under a tenth of the root mean
    square distance between any two slots. If all slots of all images have collapsed, that is tiny too, so a distance
    under 2% of the slot's length also counts.

    Parameters
    ----------
    slots : ndarray of shape (n_images, n_slots, width)
        A slot of zeros is unused, and no duplicate.
    areas : ndarray of shape (n_images, n_slots)
        The pixels that each wins. Among equals, the first is the original.

    Returns
    -------
    bool ndarray of shape (n_images, n_slots)
    """
    n_images, n_slots, width = slots.shape
    nearest, squares, total = np.empty((n_images, n_slots)), np.empty((n_images, n_slots)), np.zeros(width)
    ranks = np.argsort(-areas, axis=1, kind="stable").argsort(axis=1)
    for block in blocks(n_images, n_slots * max(n_slots, width)):
        vectors = slots[block].astype(np.float64)
        products = vectors @ vectors.swapaxes(1, 2)
        squares[block], total = products.diagonal(axis1=1, axis2=2), total + vectors.sum(axis=(0, 1))
        distances = squares[block, :, None] + squares[block, None] - 2 * products
        nearest[block] = np.where(ranks[block, None] < ranks[block, :, None], distances, np.inf).min(axis=2)
    n_used = max(int(np.count_nonzero(squares)), 1)
    spread = 2 * (squares.sum() / n_used - np.square(total / n_used).sum())
    return (squares > 0) & (nearest < np.maximum(NEAR_OF_SPREAD**2 * spread, NEAR_OF_LENGTH**2 * squares))


def object_sizes(tables: np.ndarray) -> np.ndarray:
    """Call each object small, medium or large, by its share of the image's pixels.

    Parameters
    ----------
    tables : ndarray of shape (n_images, 1 + n_objects, n_slots)

    Returns
    -------
    str ndarray of shape (n_images, n_objects)
        One of `SIZES`, or "" for an object without pixels.
    """
    areas, pixels = tables[:, 1:].sum(axis=2), tables.sum(axis=(1, 2))[:, None]
    rules = [(areas >= share * pixels, size) for size, share in reversed(SIZES.items())]
    return _first_that_applies([(areas == 0, ""), *rules], default="")


def rand_precision_recall(tables: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the adjusted Rand precision and recall (Zimmermann et al., 2023). ARI is their harmonic mean.

    Of the pairs of pixels that share a slot, precision counts those that share an object, so merging lowers it. Of the
    pairs that share an object, recall counts those that share a slot, so splitting lowers it. Both are adjusted for
    chance as ARI is. Precision is 1 where there is nothing to merge, and recall is 1 where nothing is apart.

    Parameters
    ----------
    tables : ndarray of shape (n_images, n_segments, n_slots)
        Without the background's row, for those of FG-ARI.

    Returns
    -------
    precision, recall : ndarray of shape (n_images,)
        NaN for an image without pixels.
    """

    def pairs(counts: np.ndarray) -> np.ndarray:
        counts = counts.reshape(len(tables), -1).astype(np.float64)
        return (counts * (counts - 1) / 2).sum(axis=1)

    pixels = tables.sum(axis=(1, 2))
    in_both, in_slot, in_object, total = map(pairs, (tables, tables.sum(axis=1), tables.sum(axis=2), pixels))

    def adjusted(counted: np.ndarray, agreeing: np.ndarray) -> np.ndarray:
        """Return the adjusted share of the `counted` pairs that are among the `agreeing` ones."""
        with np.errstate(divide="ignore", invalid="ignore"):
            chance = agreeing / total
            values = (in_both / counted - chance) / (1 - chance)
        return np.where(pixels == 0, np.nan, np.where(in_both == counted, 1, values))

    return adjusted(in_slot, in_object), adjusted(in_object, in_slot)


def _holds_most(objects: np.ndarray) -> np.ndarray:
    return 2 * objects > objects.sum(axis=2, keepdims=True)


def _first_that_applies(rules: list[tuple[np.ndarray, str]], default: str) -> np.ndarray:
    return np.select([applies for applies, _ in rules], [outcome for _, outcome in rules], default)
