"""Eq. 1 and Eq. 2 as the paper defines them, and every control that goes beside them."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from slotlens.analyses.control_pools import CONTROL_POOLS, SAME_AT_EVERY_CHECKPOINT
from slotlens.analyses.measurements import Measurement, as_table
from slotlens.analyses.neighbour_measures import SIMILARITY, NeighbourMeasures
from slotlens.analyses.neighbours import search
from slotlens.analyses.subject import Subject
from slotlens.seeds import random_stream
from slotlens.store.cache import Tables
from slotlens.store.results import ALL, ONE_CHECKPOINT, PAPER
from slotlens.store.schema import FRESH_NOISE

DENSITY_EDGES = np.linspace(-1, 1, 8001)


def analyse_separation(subject: Subject) -> Tables:
    paper = NeighbourMeasures(subject.pool, subject.ks)
    rows = [*paper.measurements(PAPER, intervals=True), *_references(paper), *_noise_ceiling(subject, paper)]
    if subject.pool.factors:
        no_twins = NeighbourMeasures(subject.pool, subject.ks, without_twins=True)
        rows += no_twins.measurements("no_twins", intervals=True)
        rows += no_twins.purity_rows("no_twins_chance", no_twins.chance)
    repeats_images = len({pair.evaluated for pair in subject.pairs}) < len(subject.pairs)
    for variant, make_pool in CONTROL_POOLS.items():
        if (pool := make_pool(subject)) is not None:
            measures = paper if pool is subject.pool else NeighbourMeasures(pool, subject.ks)
            # With fewer task pairs in it, such a control's task-pair values would answer another question.
            by_factor_only = repeats_images and variant in SAME_AT_EVERY_CHECKPOINT
            rows += (row for row in measures.measurements(variant) if not (by_factor_only and row.by == "task_pair"))
    similarity = paper.similarity[:, subject.ks.index(subject.headline_k)]
    return {"metrics": as_table(rows), "similarity_histogram": _histogram(similarity)}


def analyse_pooled_separation(subject: Subject) -> Tables:
    """The values over all slots, with the controls that need no further pass of the model, and no intervals."""
    paper = NeighbourMeasures(subject.pool, subject.ks)
    rows = [*paper.measurements(PAPER), *paper.purity_rows("chance", paper.chance)]
    if subject.pool.factors:
        no_twins = NeighbourMeasures(subject.pool, subject.ks, without_twins=True)
        rows += [*no_twins.measurements("no_twins"), *no_twins.purity_rows("no_twins_chance", no_twins.chance)]
    for variant in ("procrustes", ONE_CHECKPOINT):
        if (pool := CONTROL_POOLS[variant](subject)) is not None:
            rows += NeighbourMeasures(pool, subject.ks).measurements(variant)
    similarity = paper.similarity[:, subject.ks.index(subject.headline_k)]
    return {
        "metrics": as_table(row for row in rows if row.task_pair == ALL),
        "similarity_histogram": _histogram(similarity),
    }


def _references(paper: NeighbourMeasures) -> Iterator[Measurement]:
    """What the paper's values should be read against, from the same slots."""
    yield from paper.rows(SIMILARITY, "within_task", "task_pair", paper.by_pair(paper.within_task_similarity()))
    yield from paper.purity_rows("chance", paper.chance)
    headroom = np.where(paper.chance < 1, 1 - paper.chance, np.nan)
    adjusted = (paper.values[1:] - paper.chance) / headroom
    yield from paper.purity_rows("adjusted", adjusted, paper.margins[1:] / headroom, floor=-np.inf)
    order = random_stream("shuffled").permutation(len(paper.pool))
    for by, labels in paper.labels.items():
        yield from paper.rows("purity", "shuffled", by, paper.by_pair(paper.purity(labels[order])))


def _noise_ceiling(subject: Subject, paper: NeighbourMeasures) -> Iterator[Measurement]:
    """Eq. 1 towards the same task pair extracted again: its value if nothing but the noise had changed."""
    pool, again = subject.pool, subject.control_pool(FRESH_NOISE)
    if again is None:
        return
    k = min(max(subject.ks), np.bincount(again.groups).min())
    cosines = np.empty((len(pool), k), dtype=np.float32)
    for place in range(len(pool.pairs)):
        own = pool.groups == place
        cosines[own] = search(pool.unit[own], again.unit[again.groups == place], k).similarity
    yield from paper.rows(SIMILARITY, "noise_ceiling", "task_pair", paper.by_pair(paper.at_each_k(cosines)))


def _histogram(similarity: np.ndarray) -> pd.DataFrame:
    """Fine bins, so that a figure can merge them to suit its range. Empty ones are left out."""
    counts = np.histogram(similarity[~np.isnan(similarity)], DENSITY_EDGES)[0]
    table = pd.DataFrame({"left": DENSITY_EDGES[:-1], "right": DENSITY_EDGES[1:], "slots": counts})
    return table[counts > 0].reset_index(drop=True)
