"""Fitted models are not swamped by units that were nearly dead in training."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import r2_score
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from slotlens.measures import arrays
from slotlens.measures.alignment import fit_affine
from slotlens.measures.probes import fit_linear, fit_mlp

FITS = {
    "linear": fit_linear,
    "mlp": lambda slots, x: fit_mlp(slots, x, np.arange(len(x)) // 3),
    "affine": lambda slots, x: fit_affine(slots, x[:, None]),
}


@pytest.mark.parametrize("fit", FITS.values(), ids=FITS)
@pytest.mark.parametrize(("seed", "rest"), [(0, 1e-5), (1, 0), (2, 1e-3), (3, 1e-9)])
def test_a_factor_that_one_dimension_holds_is_read_beside_nearly_dead_units(fit, seed, rest):
    rng = np.random.default_rng(seed)
    x = rng.uniform(-1, 1, 600)
    nearly_dead = np.where(rng.random((600, 16)) < 0.003, 5, rest * rng.lognormal(0, 0.5, (600, 16)))
    slots = np.c_[x + rng.normal(0, 0.02, 600), rng.normal(size=(600, 7)), nearly_dead]
    assert r2_score(x[300:], fit(slots[:300], x[:300])(slots[300:])) > 0.9


def test_ordinary_slots_of_any_scale_give_scikit_learns_predictions(rng):
    slots = rng.normal(size=(200, 3)) * [1e-6, 1, 1e3]
    x = slots[:, 0] * 1e6
    expected = make_pipeline(StandardScaler(), Ridge()).fit(slots[:100], x[:100]).predict(slots[100:])
    np.testing.assert_array_equal(fit_linear(slots[:100], x[:100])(slots[100:]), expected)


@pytest.mark.parametrize(("name", "classifier"), [("linear", LogisticRegression), ("mlp", MLPClassifier)])
def test_a_probe_predicts_a_block_of_rows_at_a_time(name, classifier, rng, monkeypatch):
    labels = np.arange(90) % 5
    slots = 10 * np.eye(5)[labels] + rng.normal(size=(90, 5))
    probe, sizes, predict = FITS[name](slots, labels), [], classifier.predict
    monkeypatch.setattr(arrays, "BLOCK_CELLS", 5 * 40)
    monkeypatch.setattr(classifier, "predict", lambda self, rows: sizes.append(len(rows)) or predict(self, rows))
    np.testing.assert_array_equal(probe(slots), labels)
    assert sizes == [40, 40, 10]
