"""The paper's two neighbour measures, a value a slot."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from slotlens.analyses.neighbours import most_excluded, search, search_within, unit_rows
from slotlens.errors import SlotlensError


def inter_task_similarity(slots: Any, labels: Any, k: int) -> np.ndarray:
    """Eq. 1: each slot's mean cosine to its k nearest slots among those with another label.

    `slots` is (rows, width) and `labels` (rows,), as arrays, tensors or lists. Returns (rows,).

    >>> inter_task_similarity([[1, 0], [0, 1], [3, 4]], ["old", "old", "new"], k=1).round(2)
    array([0.6, 0.8, 0.8])
    """
    unit, codes = _checked(slots, labels, k)
    if not codes.any():
        raise SlotlensError("All slots have one label, so none has a neighbour with another. Give two or more.")
    if k > (most := largest_k_across(codes)):
        raise SlotlensError(
            f"k = {k} cannot be met: only {most} slots lie outside the largest group. Use a k up to {most}."
        )
    return running_means(cosines_across(unit, codes, k), [k])[:, 0]


def purity(slots: Any, labels: Any, k: int) -> np.ndarray:
    """Eq. 2: the share of each slot's k nearest other slots, by cosine, that have its label.

    `slots` is (rows, width) and `labels` (rows,), as arrays, tensors or lists. Returns (rows,). Where the k-th
    place falls among identical rows, the value is the mean over all ways to choose among them.

    >>> purity([[1, 0], [9, 1], [0, 1], [1, 9]], ["a", "a", "b", "c"], k=1)
    array([1., 1., 0., 0.])
    """
    unit, codes = _checked(slots, labels, k)
    return running_means(Neighbourhoods(unit, k).agreement(codes), [k])[:, 0]


class Neighbourhoods:
    """One search, from which purity follows for any labels. Rows that share a key are not each other's neighbours."""

    def __init__(self, unit: np.ndarray, k: int, keys: np.ndarray | None = None) -> None:
        self.keys = np.arange(len(unit)) if keys is None else keys
        self.rows = search_within(unit, k, self.keys).rows
        # Adding 0 turns -0.0 into 0.0, so that equal rows have equal bytes.
        self._copies = pd.factorize(np.array([row.tobytes() for row in unit + 0], dtype=object))[0]
        self._tied = np.nonzero((np.bincount(self._copies) > 1)[self._copies][self.rows])
        self._tied_count = self._count_copies(np.zeros(len(unit), dtype=np.int64))

    def agreement(self, labels: np.ndarray) -> np.ndarray:
        """(rows, k): whether each neighbour has the row's label, given as integer codes.

        A search picks among identical rows by their order, which would favour one label. So a neighbour with copies
        counts as the share of its eligible copies that have the label.
        """
        same = (labels[self.rows] == labels[:, None]).astype(np.float32)
        same[self._tied] = self._count_copies(labels) / self._tied_count
        return same

    def _count_copies(self, labels: np.ndarray) -> np.ndarray:
        """For each tied neighbour: its copies that have the query's label and not the query's key."""
        query, neighbour = self._tied[0], self.rows[self._tied]
        if not len(query):
            return np.ones(0)

        def count(kind: np.ndarray) -> np.ndarray:
            stride = kind.max() + 1
            present, counts = np.unique(self._copies * stride + kind, return_counts=True)
            places = pd.Index(present).get_indexer(pd.Index(self._copies[neighbour] * stride + kind[query]))
            return np.where(places >= 0, counts[places], 0)

        return count(labels) - count(joint_codes(labels, self.keys))


def cosines_across(unit: np.ndarray, groups: np.ndarray, k: int, keys: np.ndarray | None = None) -> np.ndarray:
    """(rows, k): each row's largest cosines to rows of other groups, leaving out those with its key."""
    cosines = np.empty((len(unit), k), dtype=np.float32)
    for group in np.unique(groups):
        inside = groups == group
        exclude = None if keys is None else (keys[inside], keys[~inside])
        cosines[inside] = search(unit[inside], unit[~inside], k, exclude).similarity
    return cosines


def cosines_inside(unit: np.ndarray, groups: np.ndarray, k: int) -> np.ndarray:
    """(rows, k): each row's largest cosines to other rows of its own group."""
    cosines = np.empty((len(unit), k), dtype=np.float32)
    for group in np.unique(groups):
        cosines[groups == group] = search_within(unit[groups == group], k).similarity
    return cosines


def largest_k_across(groups: np.ndarray, keys: np.ndarray | None = None) -> int:
    """The largest k that `cosines_across` can meet; 0 with a single group."""
    return min(
        int((groups != group).sum())
        - (0 if keys is None else most_excluded(keys[groups == group], keys[groups != group]))
        for group in np.unique(groups)
    )


def chance_purity(labels: np.ndarray, keys: np.ndarray | None = None) -> np.ndarray:
    """(rows,): the purity of neighbours drawn at random from the rows with another key."""
    keys = np.arange(len(labels)) if keys is None else keys
    return (_group_sizes(labels) - _group_sizes(joint_codes(labels, keys))) / (len(labels) - _group_sizes(keys))


def running_means(ranked: np.ndarray, ks: Sequence[int]) -> np.ndarray:
    """(rows, len(ks)): the mean of each row's first k values."""
    return np.stack([ranked[:, :k].mean(axis=1, dtype=np.float64) for k in ks], axis=1)


def joint_codes(*codes: np.ndarray) -> np.ndarray:
    """One code from 0 up for each combination of the given integer codes that occurs."""
    joint = np.zeros(len(codes[0]), dtype=np.int64)
    for code in codes:
        joint = np.unique(joint * (code.max() + 1) + code, return_inverse=True)[1]
    return joint


def _group_sizes(codes: np.ndarray) -> np.ndarray:
    return np.bincount(codes)[codes]


def _checked(slots: Any, labels: Any, k: int) -> tuple[np.ndarray, np.ndarray]:
    unit = unit_rows(slots)
    if not isinstance(k, Integral) or k < 1:
        raise SlotlensError(f"k must be a whole number from 1 up, not {k!r}.")
    labels = np.asarray(labels.cpu() if hasattr(labels, "cpu") else labels, dtype=object)
    if labels.shape != (len(unit),):
        raise SlotlensError(f"There are {len(unit)} slots, but labels of shape {labels.shape}. Give one label a slot.")
    codes = pd.factorize(labels)[0]
    if (codes < 0).any():
        raise SlotlensError(
            f"{(codes < 0).sum()} labels are missing (first: row {np.argmax(codes < 0)}). "
            "Remove those slots, or give them a label."
        )
    return unit, codes
