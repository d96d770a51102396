"""Linear probes carried from one checkpoint to the next, which tell lost information from moved information."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from slotlens.analyses.measurements import Measurement, as_table
from slotlens.analyses.pool import Pool
from slotlens.analyses.subject import Subject
from slotlens.store.cache import Tables
from slotlens.store.results import versus

MOST_ROWS = 10_000


def analyse_probes(subject: Subject) -> Tables:
    rows = [
        row
        for earlier, later in subject.successions()
        for factor in subject.factors
        for row in probe(subject.pool.only(earlier), subject.pool.only(later), factor, versus(earlier, later))
    ]
    return {"metrics": as_table(rows)}


def probe(before: Pool, after: Pool, factor: str, name: str) -> Iterator[Measurement]:
    """Accuracy for a label, or R^2 for a continuous factor. Probes are fitted on even images and tested on odd ones."""
    is_label = factor in before.factors
    (old_fit, old_test), (new_fit, new_test) = (_split(pool, factor, is_label) for pool in (before, after))
    if min(len(np.unique(part[1])) for part in (old_fit, old_test, new_fit, new_test)) < 2:
        return
    old, new = (
        make_pipeline(StandardScaler(), LogisticRegression(max_iter=2000) if is_label else Ridge()).fit(*part)
        for part in (old_fit, new_fit)
    )
    guess = (DummyClassifier() if is_label else DummyRegressor()).fit(*new_fit)
    trials = {
        "source": (old, old_test),
        "carried": (old, new_test),
        "refit": (new, new_test),
        "chance": (guess, new_test),
    }
    for variant, (model, test) in trials.items():
        yield Measurement(
            "probe_accuracy" if is_label else "probe_r2", variant, name, model.score(*test), len(test[1]), factor
        )


def _split(pool: Pool, factor: str, is_label: bool) -> list[tuple[np.ndarray, np.ndarray]]:
    column: pd.Series = pool.rows[factor]
    targets = column.to_numpy(dtype=str if is_label else float)
    parts = (np.flatnonzero(pool.rows["image"] % 2 == parity)[:MOST_ROWS] for parity in (0, 1))
    return [(pool.slots[rows].astype(np.float64), targets[rows]) for rows in parts]
