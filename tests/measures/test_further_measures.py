"""The plain functions behind the further measures, against independent answers."""

from itertools import permutations

import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import adjusted_rand_score

from slotlens.measures.alignment import fit_affine, mean_correlation
from slotlens.measures.disentanglement import completeness, disentanglement, variance_share
from slotlens.measures.intervals import clip_margin, mean_interval
from slotlens.measures.persistence import slot_persistence
from slotlens.measures.segmentation import (
    adjusted_rand_index,
    contingency,
    foreground_ari,
    mean_iou,
    video_foreground_ari,
)


@pytest.mark.parametrize("slots", [2, 5])
def test_ari_equals_scikit_learns_and_miou_the_best_of_all_matchings(rng, slots):
    true, predicted = rng.integers(-1, 4, (6, 40)), rng.integers(slots, size=(6, 40))
    true[0], true[1][true[1] == 2], predicted[2] = 0, 1, 0
    tables = contingency(true, predicted, 3, slots)
    for ids, own, ari, miou in zip(true, predicted, adjusted_rand_index(tables), mean_iou(tables), strict=True):
        ids, own = ids[ids >= 0], own[ids >= 0]
        iou = [[((ids == t) & (own == s)).sum() / ((ids == t) | (own == s)).sum() for s in range(5)] for t in set(ids)]
        best = max(np.mean([row[s] for row, s in zip(iou, order, strict=False)]) for order in permutations(range(5)))
        assert (ari, miou) == pytest.approx((adjusted_rand_score(ids, own), best))


def test_a_swap_halfway_lowers_the_video_measures_by_the_amounts_worked_out_by_hand():
    true = np.tile([0, 1, 1, 2, 2], (4, 1))
    swapped = np.vstack([true[:2], np.array([0, 2, 1])[true[2:]]])
    kept, lost = (contingency(true, each, 2, 3) for each in (true, swapped))
    assert (foreground_ari(lost) == 1).all()
    assert video_foreground_ari(kept) == 1
    # 16 pixels make 120 pairs: 56 within an object, 56 within a slot, and 4 * 6 within both.
    assert video_foreground_ari(lost) == pytest.approx((24 - 56**2 / 120) / (56 - 56**2 / 120))
    tracks, frames = np.tile([0, 1], 4), np.repeat(range(4), 2)
    assert np.nanmean(slot_persistence(tracks, frames, swapped[:, [1, 3]].ravel())) == pytest.approx(4 / 6)


def test_video_fg_ari_takes_frames_that_lack_objects(rng):
    true, predicted = rng.integers(0, [[2], [5], [1], [3]], (4, 30)), rng.integers(3, size=(4, 30))
    frames = (contingency(ids[None], own[None], ids.max(), 3)[0] for ids, own in zip(true, predicted, strict=True))
    assert video_foreground_ari(frames) == pytest.approx(adjusted_rand_score(true[true > 0], predicted[true > 0]))


def test_dci_follows_from_the_entropies_of_the_importances(rng):
    matrix = np.vstack([rng.random((5, 3)), np.zeros(3)])
    rows, columns = 1 - stats.entropy(matrix[:5].T, base=3), 1 - stats.entropy(matrix, base=6)
    assert disentanglement(matrix) == pytest.approx(rows @ matrix[:5].sum(axis=1) / matrix.sum())
    assert completeness(matrix) == pytest.approx(columns @ matrix.sum(axis=0) / matrix.sum())


def test_variance_share_is_omega_squared_and_is_zero_for_many_random_labels(rng):
    labels = rng.integers(4, size=50)
    values = labels + rng.normal(size=50)
    excess = 3 * (stats.f_oneway(*(values[labels == each] for each in range(4))).statistic - 1)
    assert variance_share(values[:, None], labels) == pytest.approx(excess / (excess + 50))
    assert variance_share(rng.normal(size=(400, 32)), rng.integers(150, size=400)) == pytest.approx(0, abs=0.03)


def test_smcc_is_the_mean_of_pearsons_r_and_survives_dead_and_dependent_dimensions(rng):
    source = rng.normal(size=(200, 4))
    target = source @ rng.normal(size=(4, 3)) + rng.normal(size=(200, 3))
    design = np.c_[source, np.ones(200)]
    predicted = design[100:] @ np.linalg.pinv(design[:100]) @ target[:100]
    wide = np.c_[source, np.full(200, 0.1), source.sum(axis=1)].astype(np.float32)
    found = mean_correlation(fit_affine(wide[:100], target[:100])(wide[100:]), target[100:])
    assert found == pytest.approx(stats.pearsonr(predicted, target[100:]).statistic.mean(), abs=1e-5)


def test_the_interval_over_clips_of_one_length_is_students_for_their_means(rng):
    values = rng.normal(size=(7, 5))
    mean, _, high = mean_interval(values.mean(axis=1))
    assert clip_margin(values.ravel(), np.repeat(range(7), 5)) == pytest.approx(high - mean)
