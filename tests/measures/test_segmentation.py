import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score, jaccard_score

from slotlens.measures.segmentation import contingency, covering, foreground_ari, mean_best_overlap

DEGENERATE = [
    ([1, 1, 1, 0], [2, 2, 2, 0]),
    ([1, 1, 1, 1], [0, 1, 2, 3]),
    ([1, 2, 3, 0], [0, 1, 2, 2]),
    ([1, 2, 3, 0], [1, 1, 1, 1]),
    ([0, 0, 1, 0], [0, 1, 2, 3]),
    ([1, 1, 2, 2], [0, 1, 0, 1]),
]


def test_fg_ari_equals_scikit_learn(rng):
    true = rng.integers(4, size=(60, 9, 9))
    predicted = np.where(rng.random(true.shape) < rng.random((60, 1, 1)), true, rng.integers(5, size=true.shape))
    expected = [adjusted_rand_score(t[t > 0], p[t > 0]) for t, p in zip(true, predicted, strict=True)]
    np.testing.assert_allclose(foreground_ari(contingency(true, predicted, 3, 5)), expected, atol=1e-12)


@pytest.mark.parametrize(("true", "predicted"), DEGENERATE)
def test_fg_ari_equals_scikit_learn_in_degenerate_cases(true, predicted):
    true, predicted = np.array([true], dtype=np.uint8), np.array([predicted])
    expected = adjusted_rand_score(true[true > 0], predicted[true > 0])
    assert foreground_ari(contingency(true, predicted, 3, 4))[0] == pytest.approx(expected)


def test_covering_equals_the_best_jaccard_of_each_object(rng):
    true, predicted = rng.choice([0, 1, 3], size=(8, 50), p=[0.5, 0.1, 0.4]), rng.integers(3, size=(8, 50))
    for t, p, sc, msc in zip(true, predicted, *covering(contingency(true, predicted, 3, 3)), strict=True):
        objects = np.unique(t[t > 0])
        best = [max(jaccard_score(t == each, p == slot) for slot in range(3)) for each in objects]
        assert msc == pytest.approx(np.mean(best))
        assert sc == pytest.approx(np.average(best, weights=[(t == each).sum() for each in objects]))


@pytest.mark.parametrize("objects", [0, 2])
def test_an_image_without_foreground_has_no_score(objects):
    tables = contingency(np.zeros((1, 4), dtype=int), np.array([[0, 1, 0, 1]]), objects, 2)
    assert np.isnan([foreground_ari(tables), *covering(tables)]).all()


def literal_best_overlap(true, predicted, names):
    """Objects with one name are one target. The background is no target, and ignored pixels are in no mask."""
    targets = {}
    for number, name in enumerate(names, start=1):
        targets[name] = targets.get(name, False) | (true == number)
    proposals = [(predicted == slot) & (true != -1) for slot in np.unique(predicted)]
    best = [max((t & p).sum() / (t | p).sum() for p in proposals) for t in targets.values() if t.any()]
    return np.mean(best) if best else np.nan


def test_mbo_and_fg_ari_equal_literal_versions_with_ignored_pixels_and_empty_images(rng):
    true, predicted = rng.integers(-1, 6, size=(20, 30)), rng.integers(4, size=(20, 30))
    true[0], true[1], classes = 0, -1, rng.integers(3, size=(20, 7))
    tables = contingency(true, predicted, 5, 4)
    for given, names in ((None, [range(7)] * 20), (classes, classes)):
        expected = [literal_best_overlap(*each) for each in zip(true, predicted, names, strict=True)]
        np.testing.assert_allclose(mean_best_overlap(tables, given), expected)
    expected = [adjusted_rand_score(t[t > 0], p[t > 0]) for t, p in zip(true[2:], predicted[2:], strict=True)]
    np.testing.assert_allclose(foreground_ari(tables), [np.nan, np.nan, *expected], atol=1e-12)
