"""Eq. 1 and Eq. 2 as the paper defines them, and every control that goes beside them."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from slotlens.analyses.control_pools import CONTROL_POOLS, SAME_AT_EVERY_CHECKPOINT, WITH_OWN_CHANCE
from slotlens.analyses.measurements import Measurement, as_table
from slotlens.analyses.neighbour_measures import NeighbourMeasures
from slotlens.analyses.neighbours import search
from slotlens.analyses.subject import Subject
from slotlens.seeds import random_stream
from slotlens.store.cache import Tables
from slotlens.store.results import ALL, ONE_CHECKPOINT, PAPER, PURITY, SIMILARITY
from slotlens.store.schema import FRESH_NOISE

DENSITY_EDGES = np.linspace(-1, 1, 8001)


def analyse_separation(subject: Subject) -> Tables:
    paper = NeighbourMeasures(subject.pool, subject.ks, subject.query_share)
    rows = [
        *paper.measurements(PAPER, intervals=True),
        *_references(paper),
        *_noise_ceiling(subject, paper),
        *_without_twins(paper, intervals=True),
        *_controls(subject, paper, CONTROL_POOLS),
    ]
    return {"metrics": as_table(rows), "similarity_histogram": _histogram(paper, subject.headline_k)}


def analyse_pooled_separation(subject: Subject) -> Tables:
    """The values over all slots, with the controls that need no further pass of the model, and no intervals."""
    paper = NeighbourMeasures(subject.pool, subject.ks, subject.query_share)
    rows = [
        *paper.measurements(PAPER),
        *paper.chance_rows("chance"),
        *_without_twins(paper, intervals=False),
        *_controls(subject, paper, ("procrustes", ONE_CHECKPOINT)),
    ]
    return {
        "metrics": as_table(row for row in rows if row.task_pair == ALL),
        "similarity_histogram": _histogram(paper, subject.headline_k),
    }


def _references(paper: NeighbourMeasures) -> Iterator[Measurement]:
    """What the paper's values should be read against, from the same slots."""
    yield from paper.rows(SIMILARITY, "within_task", "task_pair", paper.within_task_similarity())
    yield from paper.chance_rows("chance")
    yield from paper.adjusted_rows("adjusted")
    order = random_stream("shuffled").permutation(len(paper.pool))
    for by, labels in paper.labels.items():
        yield from paper.rows(PURITY, "shuffled", by, paper.purity(labels[order]))


def _noise_ceiling(subject: Subject, paper: NeighbourMeasures) -> Iterator[Measurement]:
    """Eq. 1 towards the same task pair extracted again: its value if nothing but the noise had changed."""
    pool, again, queries = subject.pool, subject.control_pool(FRESH_NOISE), paper.sample.rows
    if again is None:
        return
    k = min(max(subject.ks), np.bincount(again.groups).min())
    cosines = np.empty((len(queries), k), dtype=np.float32)
    for place in range(len(pool.pairs)):
        own = pool.groups[queries] == place
        cosines[own] = search(pool.unit[queries[own]], again.unit[again.groups == place], k).similarity
    yield from paper.rows(SIMILARITY, "noise_ceiling", "task_pair", paper.at_each_k(cosines, k))


def _without_twins(paper: NeighbourMeasures, intervals: bool) -> Iterator[Measurement]:
    if paper.pool.factors:
        no_twins = replace(paper, without_twins=True)
        yield from no_twins.measurements("no_twins", intervals=intervals)
        yield from no_twins.chance_rows("no_twins_chance")


def _controls(subject: Subject, paper: NeighbourMeasures, variants: Iterable[str]) -> Iterator[Measurement]:
    repeats_images = len({pair.evaluated for pair in subject.pairs}) < len(subject.pairs)
    for variant in variants:
        if (pool := CONTROL_POOLS[variant](subject)) is not None:
            measures = paper if pool is subject.pool else replace(paper, pool=pool)
            rows = list(measures.measurements(variant))
            if variant in WITH_OWN_CHANCE and len(pool) < len(subject.pool):
                rows += measures.chance_rows(f"{variant}_chance")
            del pool, measures  # before the next one is built
            # With fewer task pairs in it, such a control's task-pair values would answer another question.
            by_factor_only = repeats_images and variant in SAME_AT_EVERY_CHECKPOINT
            yield from (row for row in rows if not (by_factor_only and row.by == "task_pair"))


def _histogram(paper: NeighbourMeasures, k: int) -> pd.DataFrame:
    """Of Eq. 1, in fine bins, so that a figure can merge them to suit its range. Empty ones are left out."""
    similarity, weights = paper.similarity[:, paper.ks.index(k)], paper.sample.weights
    has_value = ~np.isnan(similarity)
    counts = np.histogram(similarity[has_value], DENSITY_EDGES, weights=weights[has_value] / weights.mean())[0]
    table = pd.DataFrame({"left": DENSITY_EDGES[:-1], "right": DENSITY_EDGES[1:], "slots": counts})
    return table[counts > 0].reset_index(drop=True)
