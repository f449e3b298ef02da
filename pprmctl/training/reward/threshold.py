"""Gives a reward model's rewards their meaning, from held-out problems.

Platt scaling turns a reward into a probability. The threshold, below which a step counts as wrong, has the best
ProcessBench F1.
"""

import math
from collections.abc import Iterator, Mapping

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import ndtr

from pprmctl.evaluation.processbench import harmonic_mean
from pprmctl.models.families.manifest import ScoreCalibration
from pprmctl.training.reward.examples import ProblemExamples

# The thresholds that judge one solution rightly lie above the first number and up to the second.
Window = tuple[float, float]

_CANDIDATES = 401


def _fit_soft_targets(
    features: NDArray[np.float64], offset: NDArray[np.float64], targets: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Logistic regression with soft targets and a fixed offset, neither of which scikit-learn's takes."""

    def loss(weights: NDArray[np.float64]) -> float:
        logits = features @ weights + offset
        return float(np.mean(np.logaddexp(0, logits) - targets * logits))

    return np.asarray(minimize(loss, np.zeros(features.shape[1]), jac="3-point", tol=1e-10).x)


def fit_calibration(rewards: NDArray[np.float64], good: NDArray[np.bool_]) -> ScoreCalibration | None:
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
    slope, shift = _fit_soft_targets(np.stack([(rewards - centre) / spread, ones], axis=1), 0 * ones, targets)
    if slope > 1e-6:
        return ScoreCalibration(float(slope / spread), float(shift - slope * centre / spread))
    return ScoreCalibration(1.0, float(_fit_soft_targets(ones[:, None], rewards, targets)[0]))


def solution_windows(problem: ProblemExamples, reward_of: Mapping[int, float]) -> Iterator[Window]:
    """Yields a window for each of a problem's solutions: each path to a first error, or to a last sound state.

    A threshold must lie above the wrong step's reward, if there is one, and below those of the sound steps.
    """
    paths = [[node for node in problem.tree.paths[last] if node in problem.truth] for last in problem.truth]
    continued = {node for path in paths for node in path[:-1]}
    for path in (path for path in paths if path[-1] not in continued):
        sound = [reward_of[node] for node in path if problem.truth[node]]
        yield -math.inf if problem.truth[path[-1]] else reward_of[path[-1]], min(sound, default=math.inf)


def _f1(hits: NDArray[np.float64], erroneous: NDArray[np.bool_]) -> float:
    return float(harmonic_mean(hits[erroneous].mean(), hits[~erroneous].mean()))


def best_threshold(windows: list[Window]) -> tuple[float, float] | None:
    """Returns the threshold with the best F1, and that F1. It is None if that F1 is 0 or undefined.

    The F1 of a few hundred solutions is jagged, and its highest point is partly luck. So the curve is first smoothed
    with a Gaussian kernel, whose width shrinks as solutions are added.
    """
    low, high = np.array(windows, dtype=np.float64).reshape(-1, 2).T
    erroneous = low > -np.inf
    if erroneous.all() or not erroneous.any() or np.isnan(windows).any():
        return None
    ends = np.concatenate([low[np.isfinite(low)], high[np.isfinite(high)]])
    width = 0.5 * ends.std() * len(windows) ** -0.2 or 1.0

    def smoothed(threshold: float) -> float:
        return _f1(np.maximum(ndtr((threshold - low) / width) - ndtr((threshold - high) / width), 0), erroneous)

    def exact(threshold: float) -> float:
        return _f1(((low < threshold) & (threshold <= high)).astype(np.float64), erroneous)

    candidates = np.quantile(ends, np.linspace(0, 1, _CANDIDATES))
    threshold = float(max((candidates[1:] + candidates[:-1]) / 2, key=smoothed))
    return (threshold, f1) if (f1 := exact(threshold)) else None
