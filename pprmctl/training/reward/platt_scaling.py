"""Platt scaling: fits reward -> probability on held-out problems, and measures how well the rewards rank them."""

import numpy as np
from numpy.typing import NDArray

from pprmctl.models.families.manifest import ScoreCalibration

_Array = NDArray[np.float64]


def _logistic_fit(features: _Array, offset: _Array, targets: _Array) -> _Array:
    """Newton's method, with each step halved until it lowers the loss."""

    def loss(weights: _Array) -> float:
        logits = features @ weights + offset
        return float(np.sum(np.logaddexp(0, logits) - targets * logits))

    weights = np.zeros(features.shape[1])
    for _ in range(100):
        chances = np.exp(-np.logaddexp(0, -(features @ weights + offset)))
        curvature = (features.T * (chances * (1 - chances))) @ features + 1e-9 * np.eye(len(weights))
        step = np.linalg.solve(curvature, features.T @ (chances - targets))
        while loss(weights - step) > loss(weights) and np.abs(step).max() > 1e-10:
            step /= 2
        weights = weights - step
        if np.abs(step).max() < 1e-9:
            break
    return weights


def fit_calibration(rewards: _Array, good: NDArray[np.bool_]) -> ScoreCalibration | None:
    """None unless there are both good and bad states. The scale is always positive, so scores rank as rewards do."""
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
    """The chance that a good state outranks a bad one, with ties as half."""
    bad = np.sort(rewards[~good])
    if not len(bad) or not good.any():
        return None
    beaten = np.searchsorted(bad, rewards[good], "left") + np.searchsorted(bad, rewards[good], "right")
    return float(beaten.mean() / (2 * len(bad)))
