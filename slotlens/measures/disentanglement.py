"""DCI (Eastwood and Williams, 2018) and each factor's share of the variance show how slots lay out factors."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse, special
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from slotlens.measures.probes import is_label

FEWEST_IN_A_LEAF = 5


def disentanglement(importances: np.ndarray) -> float:
    """Return D = sum_i w_i (1 - H_i), for importances R of shape (dimensions, factors).

    H_i is the entropy of row i, as shares, to the base of the number of factors. w_i is the row's share of all of R.

    >>> disentanglement(np.eye(2)), disentanglement(np.ones((2, 2)))
    (1.0, 0.0)
    """
    used = importances[importances.sum(axis=1) > 0]
    if not len(used) or importances.shape[1] < 2:
        return np.nan
    totals = used.sum(axis=1)
    entropies = special.entr(used / totals[:, None]).sum(axis=1) / np.log(importances.shape[1])
    return float(np.average(1 - entropies, weights=totals))


def completeness(importances: np.ndarray) -> float:
    """Return C = sum_j w_j (1 - H_j): `disentanglement` over R's columns, with entropies to the base of the width."""
    return disentanglement(importances.T)


def grow_forest(slots: np.ndarray, targets: np.ndarray, samples: Sequence[np.ndarray]) -> list[Any]:
    """The forest has a tree for each of `samples`, which are masks of the rows of `slots` (rows, width).

    Every split may use any dimension. A random subset would lend importance to dimensions that hold nothing.
    """
    kind = DecisionTreeClassifier if is_label(targets) else DecisionTreeRegressor
    return [
        kind(min_samples_leaf=FEWEST_IN_A_LEAF, random_state=seed).fit(slots[rows], targets[rows])
        for seed, rows in enumerate(samples)
    ]


def forest_predictions(trees: Sequence[Any], slots: np.ndarray) -> np.ndarray:
    """Predict (rows,) from `slots` (rows, width): the trees' most probable label on average, or their mean value."""
    if isinstance(trees[0], DecisionTreeRegressor):
        return np.mean([tree.predict(slots) for tree in trees], axis=0)
    votes = np.zeros((len(slots), max(tree.classes_.max() for tree in trees) + 1))
    for tree in trees:
        votes[:, tree.classes_] += tree.predict_proba(slots)
    return votes.argmax(axis=1)


def variance_share(slots: np.ndarray, labels: np.ndarray) -> float:
    """Return omega^2 = (SS_between - (g - 1) MS_within) / (SS_total + MS_within), with MS_within = SS_within / (n - g).

    `slots` is (n, width), and `labels` (n,) has g values. The sums of squares are added over the dimensions. Labels
    that mean nothing score 0 on average, however many values they have, so the share can be slightly negative.

    >>> variance_share(np.array([[0.0], [0.0], [2.0], [2.0]]), np.array([0, 0, 1, 1]))
    1.0
    """
    _, codes, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    count, groups = len(codes), len(sizes)
    if not 1 < groups < count:
        return np.nan
    centred = slots - slots.mean(axis=0, dtype=np.float64)
    sums = sparse.csr_array((np.ones(count), (codes, np.arange(count)))) @ centred
    total, between = np.vdot(centred, centred), (np.square(sums).sum(axis=1) / sizes).sum()
    within = (total - between) / (count - groups)
    return float((between - (groups - 1) * within) / (total + within)) if total else np.nan
