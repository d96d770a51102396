"""What the number of slots does to a value: purity against n, models at equal n, and values from a handful."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from slotlens.analyses.control_pools import latest_checkpoint
from slotlens.analyses.measurements import Measurement, as_table
from slotlens.analyses.neighbour_measures import NeighbourMeasures
from slotlens.analyses.pool import Pool, foreground_sizes
from slotlens.analyses.sampling import query_share
from slotlens.analyses.separation import barring
from slotlens.analyses.subject import Subject
from slotlens.store.cache import Tables
from slotlens.store.extraction import Extraction
from slotlens.store.results import (
    ALL,
    NO_COPIES,
    ONE_CHECKPOINT,
    PAPER,
    PURITY,
    SIMILARITY,
    SLOW_MODE_RHO,
    at_equal_n,
)

FEWEST = 10
"""A value needs this many slots, or for rho this many pairs."""
FROM_SLOTS = (SIMILARITY, PURITY, SLOW_MODE_RHO, "paired_cosine", "cka", "mutual_knn", "probe_accuracy", "probe_r2")
HALVINGS = 4
FEWEST_ON_A_CURVE = 50


def equal_sizes(pools: Sequence[Sequence[Extraction]]) -> list[int | None]:
    """For each pool, the size of the smallest with the same task pairs. All are None if no pool would be cut."""
    sizes = pd.Series([sum(foreground_sizes(pool)) for pool in pools])
    pairs = np.array([",".join(each.manifest.task_pair for each in pool) for pool in pools])
    smallest = sizes.groupby(pairs).transform("min")
    return [None] * len(pools) if smallest.equals(sizes) else list(smallest.tolist())


def analyse_equal_n(subject: Subject) -> Tables:
    """The values by which models are compared, from a pool that is cut to the common size."""
    if subject.equal_n is None:
        return {}
    paper = _measures(subject, subject.pool.cut_to(subject.equal_n), subject.ks)
    variants = {PAPER: paper, **barring(subject, paper)}
    if (latest := latest_checkpoint(paper.pool)) is not None:
        variants[ONE_CHECKPOINT] = replace(paper, pool=latest)
    return {"metrics": as_table(row for name, each in variants.items() for row in each.measurements(at_equal_n(name)))}


def analyse_purity_against_n(subject: Subject) -> Tables:
    """Purity among half of the slots, a quarter, and so on: by task pair as in the paper, by factor without copies."""
    rows: list[Measurement] = []
    for count in (len(subject.pool) >> halving for halving in range(HALVINGS, 0, -1)):
        if count >= max(FEWEST_ON_A_CURVE, 2 * subject.headline_k):
            paper = _measures(subject, subject.pool.cut_to(count), [subject.headline_k])
            found = [row for row in paper.measurements(PAPER) if row.by == "task_pair"]
            if no_copies := barring(subject, paper).get(NO_COPIES):
                found += (row for row in no_copies.measurements(NO_COPIES) if row.by != "task_pair")
            rows += (row._replace(n=count) for row in found if (row.metric, row.task_pair) == (PURITY, ALL))
    return {"purity_against_n": as_table(rows)} if rows else {}


def without_handfuls(metrics: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    """The table with no value that rests on fewer than `FEWEST` slots, and a note if any was emptied."""
    is_scant = metrics["metric"].isin(FROM_SLOTS) & (metrics["n"] < FEWEST) & metrics["value"].notna()
    if not is_scant.any():
        return metrics, []
    emptied = metrics.assign(**{name: metrics[name].mask(is_scant) for name in ("value", "low", "high")})
    first = metrics[is_scant].iloc[0]
    return emptied, [
        f"Values that would rest on fewer than {FEWEST} slots, or pairs of slots, are left empty: such as "
        f"{first['metric']} ({first['variant']}) of {first['model']} at {first['task_pair']}, with n = {first['n']}. "
        "metrics.csv has the n of each. More images may fill them."
    ]


def _measures(subject: Subject, pool: Pool, ks: Sequence[int]) -> NeighbourMeasures:
    return NeighbourMeasures(pool, ks, 1 if subject.exact else query_share(len(pool)), has_intervals=True)
