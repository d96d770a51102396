"""Probes: small models that predict a factor from slots (Dittadi et al., 2022).

Each `fit_` function sees only the training rows, and returns a function from slots to predictions. Each imports
scikit-learn itself, since that is slow and many reports fit nothing.
"""

import copy
from collections.abc import Callable

import numpy as np

from slotlens._utils.seeds import random_stream
from slotlens.measures.arrays import blocks, fit_clipper

Predictor = Callable[[np.ndarray], np.ndarray]
HIDDEN_UNITS, LEARNING_RATE, BATCH_SIZE = 256, 3e-3, 128
STEPS_PER_ROUND, MAX_ROUNDS, PATIENCE = 25, 40, 6
VALIDATION_SHARE = 0.2


def is_label(targets: np.ndarray) -> bool:
    """Return whether the targets are the integer codes of a label, and not a continuous factor.

    Parameters
    ----------
    targets : ndarray of shape (n_slots,)

    Returns
    -------
    bool
    """
    return targets.dtype.kind != "f"


def probe_score(predicted: np.ndarray, targets: np.ndarray) -> float:
    """Return the accuracy for a label, and otherwise R^2 = 1 - sum (y - prediction)^2 / sum (y - mean y)^2.

    Parameters
    ----------
    predicted : ndarray of shape (n_slots,)
    targets : ndarray of shape (n_slots,)
        Integer codes for a label, or floats for a continuous factor.

    Returns
    -------
    float
        NaN for fewer than two rows, and for a continuous factor that does not vary.
    """
    if len(targets) < 2:
        return np.nan
    if is_label(targets):
        return float((predicted == targets).mean())
    return float(1 - np.square(targets - predicted).mean() / targets.var()) if np.ptp(targets) else np.nan


def probe_statistic(predicted: np.ndarray, targets: np.ndarray) -> Callable[[np.ndarray], float]:
    """Return `probe_score` as a function of the rows to score, as intervals need it.

    Parameters
    ----------
    predicted, targets : ndarray of shape (n_slots,)

    Returns
    -------
    callable
        Maps a mask of shape (n_slots,) to the score on those rows.
    """
    return lambda rows: probe_score(predicted[rows], targets[rows])


def in_blocks(predict: Predictor, targets: np.ndarray) -> Predictor:
    """Return `predict` for a block of rows at a time, since a classifier holds a number for each row and label.

    Parameters
    ----------
    predict : callable
    targets : ndarray of shape (n_slots,)
        Those that it was fitted on.

    Returns
    -------
    callable
        Maps slots of shape (n, width) to predictions of shape (n,).
    """
    n_outputs = len(np.unique(targets)) if is_label(targets) else 1
    return lambda slots: np.concatenate([predict(slots[block]) for block in blocks(len(slots), n_outputs)])


def fit_chance(slots: np.ndarray, targets: np.ndarray) -> Predictor:
    """Fit the chance level, which ignores the slots: it predicts the commonest label, or the mean.

    Parameters
    ----------
    slots : ndarray of shape (n_slots, width)
    targets : ndarray of shape (n_slots,)
        Integer codes for a label, or floats for a continuous factor.

    Returns
    -------
    callable
        Maps slots of shape (n, width) to predictions of shape (n,).
    """
    from sklearn.dummy import DummyClassifier, DummyRegressor

    return (DummyClassifier() if is_label(targets) else DummyRegressor()).fit(slots, targets).predict


def fit_linear(slots: np.ndarray, targets: np.ndarray, *, clip_outliers: bool = True) -> Predictor:
    """Fit logistic or ridge regression to standardised slots, with scikit-learn's default penalty. Nothing is tuned.

    Parameters
    ----------
    slots : ndarray of shape (n_slots, width)
    targets : ndarray of shape (n_slots,)
        Integer codes for a label, or floats for a continuous factor.
    clip_outliers : bool
        Whether new slots go through `fit_clipper` of these. Turn it off for slots that may have moved as a whole, since
        clipping would move them back.

    Returns
    -------
    callable
        Maps slots of shape (n, width) to predictions of shape (n,).
    """
    from sklearn.linear_model import LogisticRegression, Ridge
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    if not np.ptp(targets):
        return fit_chance(slots, targets)
    model = LogisticRegression(max_iter=2000) if is_label(targets) else Ridge()
    pipeline, clip = make_pipeline(StandardScaler(), model).fit(slots, targets), fit_clipper(slots)
    return in_blocks(lambda new_slots: pipeline.predict(clip(new_slots) if clip_outliers else new_slots), targets)


def fit_mlp(slots: np.ndarray, targets: np.ndarray, units: np.ndarray) -> Predictor:
    """Fit an MLP with one hidden layer of 256 ReLUs to standardised slots, with Adam for at most 1,000 steps.

    A fifth of the units is held back to choose the step at which to stop. scikit-learn's own early stopping would
    split an image's slots, and fails on rare labels.

    Parameters
    ----------
    slots : ndarray of shape (n_slots, width)
    targets : ndarray of shape (n_slots,)
        Integer codes for a label, or floats for a continuous factor.
    units : ndarray of shape (n_slots,)
        Each slot's image, or clip.

    Returns
    -------
    callable
        Maps slots of shape (n, width) to predictions of shape (n,).
    """
    from sklearn.neural_network import MLPClassifier, MLPRegressor
    from sklearn.preprocessing import StandardScaler

    stream, unique_units = random_stream("mlp probe"), np.unique(units)
    if not np.ptp(targets):
        return fit_chance(slots, targets)
    is_validation = np.isin(units, stream.permutation(unique_units)[: round(VALIDATION_SHARE * len(unique_units))])
    train_rows = np.flatnonzero(~is_validation)
    if np.isnan(probe_score(targets[is_validation], targets[is_validation])):  # too few to choose by
        is_validation, train_rows = np.ones(len(units), dtype=bool), np.arange(len(units))
    scaler, clip = StandardScaler().fit(slots), fit_clipper(slots)
    inputs = scaler.transform(slots).astype(np.float32)
    if is_label(targets):
        mean, scale = 0, 1
        model_class, scaled_targets, options = MLPClassifier, targets, {"classes": np.unique(targets)}
    else:
        mean, scale = targets.mean(), targets.std()
        model_class, scaled_targets, options = MLPRegressor, ((targets - mean) / scale).astype(np.float32), {}
    model = model_class(
        hidden_layer_sizes=[HIDDEN_UNITS], learning_rate_init=LEARNING_RATE, batch_size=BATCH_SIZE, random_state=0
    )
    best, scores = model, list[float]()
    while len(scores) < MAX_ROUNDS:
        rows = stream.choice(train_rows, STEPS_PER_ROUND * BATCH_SIZE)
        model.partial_fit(inputs[rows], scaled_targets[rows], **options)
        scores.append(probe_score(model.predict(inputs[is_validation]), scaled_targets[is_validation]))
        if scores[-1] == max(scores):
            best = copy.deepcopy(model)
        if len(scores) - np.argmax(scores) > PATIENCE:
            break

    def predict(new_slots: np.ndarray) -> np.ndarray:
        return best.predict(scaler.transform(clip(new_slots)).astype(np.float32)) * scale + mean

    return in_blocks(predict, targets)
