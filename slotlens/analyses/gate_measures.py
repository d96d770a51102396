"""The slow-mode tables (the paper's Tables 3-4) with their controls."""

from collections.abc import Iterator
from itertools import combinations

import numpy as np
import pandas as pd

from slotlens.analyses.blocks import blocks
from slotlens.analyses.gate_pictures import gates_by_type, rho_histogram
from slotlens.analyses.homogeneity import joint_codes
from slotlens.analyses.intervals import half_sample_margin
from slotlens.analyses.measurements import Measurement, as_table
from slotlens.analyses.pool import Pool, same_objects
from slotlens.analyses.slow_modes import PairSums, pair_sums, rank_vectors, standardise, tie_share, varies
from slotlens.analyses.subject import Subject
from slotlens.seeds import random_stream
from slotlens.store.cache import Tables
from slotlens.store.results import ALL, DIFFERENT, PAPER, PLAIN, SAME, SLOW_MODE_RHO, versus
from slotlens.store.schema import FRESH_NOISE, UNTRAINED

STANDARDISED = "standardised"


def analyse_gates(subject: Subject) -> Tables:
    pool = subject.pool
    if not subject.gate_iterations or not pool.factors:
        return {}
    gates, histograms = subject.gates(), []
    rows = [*_rank_quality(pool, gates)]
    for variant, suffix in ((PAPER, ""), (STANDARDISED, f"_{STANDARDISED}")):
        ranks = gate_ranks(pool, gates, variant)
        rows += [*rho_with_intervals(pool, ranks, variant), *_one_factor(pool, ranks, f"one_factor{suffix}")]
        histograms.append(rho_histogram(pool, ranks).assign(variant=variant))
    by_type, ranks = gates_by_type(pool, gates), rank_vectors(gates)
    del gates  # as large as the ranks, and each control needs its own
    rows += _controls(subject, ranks)
    return {"metrics": as_table(rows), "rho_histogram": pd.concat(histograms), "gates_by_type": by_type}


def analyse_plain_gates(subject: Subject) -> Tables:
    if not subject.gate_iterations or not subject.pool.factors:
        return {}
    return {"metrics": as_table(plain_rho(subject.pool, subject.gates()))}


def plain_rho(pool: Pool, gates: np.ndarray, names: tuple[str, str] = (PAPER, STANDARDISED)) -> Iterator[Measurement]:
    """Rho as in the paper and standardised, under these variants' names, without intervals or further controls."""
    for variant, name in zip((PAPER, STANDARDISED), names, strict=True):
        yield from same_and_different(pool, gate_ranks(pool, gates, variant), name)


def gate_ranks(pool: Pool, gates: np.ndarray, variant: str) -> np.ndarray:
    return rank_vectors(standardise(gates, pool.groups) if variant == STANDARDISED else gates)


def same_and_different(
    pool: Pool, ranks: np.ndarray, variant: str, types: np.ndarray | None = None, among: np.ndarray | None = None
) -> list[Measurement]:
    """Mean rho over pairs with all factors equal, and over the other pairs. `among` is a mask of rows."""
    same = _sums(pool, ranks, pool.object_types if types is None else types, among)
    everything = _sums(pool, ranks, np.zeros(len(pool), dtype=np.int64), among)
    return [*_rows(pool, same, variant, SAME), *_rows(pool, everything - same, variant, DIFFERENT)]


def rho_with_intervals(pool: Pool, ranks: np.ndarray, variant: str) -> list[Measurement]:
    def on_half(half: np.ndarray) -> np.ndarray:
        return np.array([row.value for row in same_and_different(pool, ranks, variant, among=half)])

    margins = half_sample_margin(on_half, pool.images, pool.tasks)
    return [row.within(margin) for row, margin in zip(same_and_different(pool, ranks, variant), margins, strict=True)]


def _controls(subject: Subject, ranks: np.ndarray) -> Iterator[Measurement]:
    pool = subject.pool
    yield from same_and_different(pool, ranks, "shuffled", pool.object_types[_shuffle_within(pool.groups)])
    for step in range(subject.gate_iterations):
        yield from same_and_different(pool, rank_vectors(subject.gates(iteration=step)), f"iteration_{step + 1}")
    if (other := subject.control_pool(UNTRAINED)) is not None:
        once = other.is_first_of_task  # the same at every checkpoint, so a slot would be paired with its own copy
        names = (UNTRAINED, f"{UNTRAINED}_{STANDARDISED}")
        yield from plain_rho(other.take(once), subject.gates(UNTRAINED)[once], names)
    if (other := subject.control_pool(FRESH_NOISE)) is not None:
        yield from _noise_ceiling(pool, ranks, other, rank_vectors(subject.gates(FRESH_NOISE)))


def _one_factor(pool: Pool, ranks: np.ndarray, variant: str) -> Iterator[Measurement]:
    """Pairs that differ in the named factor and agree in all others."""
    same = _sums(pool, ranks, pool.object_types)
    for factor in pool.factors:
        others = [codes for name, codes in pool.factor_codes.items() if name != factor]
        agree_in_others = _sums(pool, ranks, joint_codes(np.zeros(len(pool), dtype=np.int64), *others))
        yield from _rows(pool, agree_in_others - same, variant, factor)


def _noise_ceiling(pool: Pool, ranks: np.ndarray, again: Pool, ranks_again: np.ndarray) -> Iterator[Measurement]:
    """The very same object, from another start."""
    first, second = same_objects(pool, again, ["pair"])
    usable = varies(ranks)[first] & varies(ranks_again)[second]
    rho = np.empty(len(first))
    for block in blocks(len(first), ranks.shape[1]):
        rho[block] = np.einsum("ij,ij->i", ranks[first[block]], ranks_again[second[block]])
    for name, members in _selections(pool):
        values = rho[members[first] & usable]
        yield Measurement(
            SLOW_MODE_RHO, "noise_ceiling", name, values.mean() if len(values) else np.nan, len(values), SAME
        )


def _rank_quality(pool: Pool, gates: np.ndarray) -> Iterator[Measurement]:
    ties, constant = tie_share(gates), np.ptp(gates, axis=1) == 0
    for name, members in _selections(pool):
        yield Measurement("gate_tie_share", PLAIN, name, ties[members].mean(), members.sum())
        yield Measurement("constant_gate_rows", PLAIN, name, constant[members].sum(), members.sum())


def _sums(pool: Pool, ranks: np.ndarray, kinds: np.ndarray, among: np.ndarray | None = None) -> PairSums:
    return pair_sums(ranks, pool.groups, len(pool.pairs), kinds, among)


def _rows(pool: Pool, sums: PairSums, variant: str, by: str) -> Iterator[Measurement]:
    yield Measurement(SLOW_MODE_RHO, variant, ALL, *sums.pooled(), by=by)
    for place, pair in enumerate(pool.pairs):
        yield Measurement(SLOW_MODE_RHO, variant, str(pair), *sums.between(place, place), by=by)
    for (first, one), (second, other) in combinations(enumerate(pool.pairs), 2):
        yield Measurement(SLOW_MODE_RHO, variant, versus(one, other), *sums.between(first, second), by=by)


def _selections(pool: Pool) -> list[tuple[str, np.ndarray]]:
    each_pair = [(str(pair), pool.groups == place) for place, pair in enumerate(pool.pairs)]
    return [(ALL, np.ones(len(pool), dtype=bool)), *each_pair]


def _shuffle_within(groups: np.ndarray) -> np.ndarray:
    """A permutation that keeps each row in its group."""
    order = np.empty(len(groups), dtype=np.int64)
    order[np.argsort(groups, kind="stable")] = np.lexsort((random_stream("shuffled").random(len(groups)), groups))
    return order
