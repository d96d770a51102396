"""Slot persistence measures whether an object keeps its slot from one frame of a clip to the next."""

import numpy as np


def slot_persistence(tracks: np.ndarray, frames: np.ndarray, slots: np.ndarray) -> np.ndarray:
    """Return (rows,): 1 where the object has the same slot in the next frame, 0 where it has another, and else NaN.

    A row is one object in one frame, and all arguments are (rows,) integers: a code for that object of that clip, the
    frame's place in its clip, and the slot's number. The measure is the mean of the values that are not NaN, so an
    object that enters or leaves counts only while it is there.

    >>> slot_persistence(np.zeros(4), np.array([0, 1, 2, 4]), np.array([3, 3, 5, 5]))
    array([ 1.,  0., nan, nan])
    """
    order = np.lexsort((frames, tracks))
    now, then = order[:-1], order[1:]
    goes_on = (tracks[now] == tracks[then]) & (frames[now] + 1 == frames[then])
    kept = np.full(len(tracks), np.nan)
    kept[now[goes_on]] = (slots[now] == slots[then])[goes_on]
    return kept
