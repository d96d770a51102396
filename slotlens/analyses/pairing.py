"""Finding the same images and objects in two sets of slots."""

from collections.abc import Sequence

import numpy as np

from slotlens.store.schema import UNMATCHED
from slotlens.store.slot_set import SlotSet


def image_folds(*pools: SlotSet) -> list[np.ndarray]:
    """For each pool, (rows,): 0 or 1, by turns through the images in the order of their numbers."""
    numbers = [pool.rows["image"].to_numpy() for pool in pools]
    everything = np.unique(np.concatenate(numbers))
    return [np.searchsorted(everything, each) % 2 for each in numbers]


def contradiction(first: SlotSet, second: SlotSet) -> str | None:
    """Why two task pairs of one task cannot be numbering the same images and objects, if their factors show that."""
    left, right = same_objects(first, second)
    for name in first.factors:
        ones, others = first.rows[name].to_numpy()[left], second.rows[name].to_numpy()[right]
        if (differs := ones != others).any():
            image, number = first.rows[["image", "object"]].to_numpy()[left[differs.argmax()]]
            return f"{differs.sum():,} objects differ in their {name}, the first being object {number} of image {image}"
    if len(left) or not first.factors:
        return None
    # Without object numbers: one side may miss objects of an image, but seldom does each show one that the other lacks.
    one, other = (pool.rows.groupby(["image", *pool.factors]).size() for pool in (first, second))
    surplus = one.sub(other, fill_value=0).groupby("image").agg(["min", "max"])
    unlike = (surplus["min"] < 0) & (surplus["max"] > 0)
    return f"{unlike.sum():,} of {len(unlike):,} images show other objects" if unlike.mean() > 0.5 else None


def same_objects(first: SlotSet, second: SlotSet, columns: Sequence[str] = ()) -> tuple[np.ndarray, np.ndarray]:
    """Row indices into each pool of the objects that both matched, in images of the same task."""
    keys = ["task", "image", "object", *columns]
    left, right = (
        pool.rows.assign(task=pool.tasks, row=np.arange(len(pool))).loc[
            pool.rows["object"] != UNMATCHED, [*keys, "row"]
        ]
        for pool in (first, second)
    )
    both = left.merge(right, on=keys)
    return both["row_x"].to_numpy(), both["row_y"].to_numpy()
