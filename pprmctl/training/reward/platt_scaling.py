"""Platt scaling: fits reward -> probability on held-out problems, and measures how well the rewards rank them."""

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize

from pprmctl.models.families.manifest import ScoreCalibration

_Array = NDArray[np.float64]


def _logistic_fit(features: _Array, offset: _Array, targets: _Array) -> _Array:
    """Logistic regression with soft targets and a fixed offset, neither of which scikit-learn's takes."""

    def loss(weights: _Array) -> float:
        logits = features @ weights + offset
        return float(np.mean(np.logaddexp(0, logits) - targets * logits))

    return np.asarray(minimize(loss, np.zeros(features.shape[1]), jac="3-point", tol=1e-10).x)


def fit_calibration(rewards: _Array, good: NDArray[np.bool_]) -> ScoreCalibration | None:
    """Fits a sigmoid from a reward to the probability that the state is good; None unless both classes occur.

    The scale is always positive, so scores rank as rewards do.
    """
    positives, negatives = int(good.sum()), int((~good).sum())
    if not positives or not negatives:
        return None
    # Platt's softened targets keep the fit finite when the two classes separate.
    targets = np.where(good, (positives + 1) / (positives + 2), 1 / (negatives + 2))
    centre, spread = rewards.mean(), rewards.std() or 1.0
    ones = np.ones(len(rewards))
    slope, shift = _logistic_fit(np.stack([(rewards - centre) / spread, ones], axis=1), 0 * ones, targets)
    if slope > 1e-6:
        return ScoreCalibration(float(slope / spread), float(shift - slope * centre / spread))
    return ScoreCalibration(1.0, float(_logistic_fit(ones[:, None], rewards, targets)[0]))


def area_under_curve(rewards: _Array, good: NDArray[np.bool_]) -> float | None:
    """Computes the ROC AUC: the chance that a good state outranks a bad one. None unless both classes occur."""
    from scipy.stats import mannwhitneyu  # slow to import; unlike roc_auc_score, it takes a diverged model's NaN

    pairs = int(good.sum() * (~good).sum())
    return float(mannwhitneyu(rewards[good], rewards[~good], method="asymptotic").statistic) / pairs if pairs else None
