"""How the same objects' slots moved from one checkpoint to the next."""

from collections.abc import Iterator

import numpy as np

from slotlens.analyses.alignment import linear_cka, mutual_knn, paired_cosine, rotate_held_out
from slotlens.analyses.intervals import half_sample_margin
from slotlens.analyses.measurements import Measurement, as_table
from slotlens.analyses.pool import Pool, same_objects
from slotlens.analyses.subject import Subject
from slotlens.store.cache import Tables
from slotlens.store.results import PLAIN, versus
from slotlens.store.schema import FRESH_NOISE


def analyse_drift(subject: Subject) -> Tables:
    again = subject.control_pool(FRESH_NOISE)
    rows: list[Measurement] = []
    for earlier, later in subject.successions():
        name, before = versus(earlier, later), subject.pool.only(earlier)
        rows += _compare(before, subject.pool.only(later), name, PLAIN, subject.headline_k)
        if again is not None:
            # Checkpoints share their noise, so only this row can be read against the ceiling.
            rows += _compare(before, again.only(later), name, FRESH_NOISE, subject.headline_k)
            rows += _compare(before, again.only(earlier), name, "noise_ceiling", subject.headline_k)
    return {"metrics": as_table(rows)}


def _compare(before: Pool, after: Pool, name: str, variant: str, k: int) -> Iterator[Measurement]:
    first, second = same_objects(before, after)
    count = len(first)
    if count < 2:
        return
    before, after = before.take(first), after.take(second)

    def measure(rows: np.ndarray, k: int) -> np.ndarray:
        if rows.sum() < 2:
            return np.full(3, np.nan)
        old, new = before.unit[rows], after.unit[rows]
        overlap = mutual_knn(old, new, k).mean() if k < len(old) else np.nan
        return np.array([paired_cosine(old, new).mean(), linear_cka(before.slots[rows], after.slots[rows]), overlap])

    values = measure(np.ones(count, dtype=bool), k)
    margins = half_sample_margin(lambda half: measure(half, (k + 1) // 2), before.images, before.tasks)
    yield Measurement("paired_cosine", variant, name, values[0], count).within(margins[0])
    yield Measurement("cka", variant, name, values[1], count).within(margins[1], floor=0)
    yield Measurement("mutual_knn", variant, name, values[2], count, k=k).within(margins[2], floor=0)

    images = before.rows["image"].to_numpy()
    if (
        variant == PLAIN
        and (turned := rotate_held_out(after.unit, images, after.unit, before.unit, images)) is not None
    ):
        yield Measurement("paired_cosine", "procrustes", name, paired_cosine(before.unit, turned).mean(), count)
