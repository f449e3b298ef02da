"""Coverage and retention of the conformal filter, over many random halves of the problems.

One half calibrates, on one solution a problem; the other is filtered, each problem counting once however many solutions
it has. Coverage is the share of solutions that keep no unsound step; retention, the share of steps known to be sound
that are kept. Every setting sees the same halves, so the differences between settings are paired.
"""

from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pprmctl.errors import PprmctlError
from pprmctl.evaluation.resampling import central_interval
from pprmctl.filtering.conformal.calibration_set import CalibrationSet, LabelledSteps
from pprmctl.filtering.conformal.risk import Level, min_calibration_size, nonconformity_score, threshold_rank
from pprmctl.filtering.settings import RiskSettings

_Array = NDArray[np.float64]
_RATES = ("coverage", "coverage_of_wrong", "retention")


class _Filtering:
    """One setting's levels as ranks in their order, so that arrays can compare (risk, hash) as `filter` does."""

    def __init__(self, examples: Sequence[LabelledSteps], settings: RiskSettings) -> None:
        scores, unsound, sound, solution_of_step = [], [], [], []
        for index, example in enumerate(examples):
            _, levels = example.steps.risks_and_levels(settings)
            scores.append(example.score(settings))
            unsound.append(Level(nonconformity_score(levels, example.sound), example.steps.tie))
            own = [Level(level, example.steps.tie) for level, good in zip(levels, example.sound, strict=True) if good]
            sound += own
            solution_of_step += [index] * len(own)
        ranks = {level: rank for rank, level in enumerate(sorted({*scores, *unsound, *sound}))}

        def entering(levels: list[Level]) -> _Array:
            return np.array([ranks[level] if level.risk < np.inf else np.inf for level in levels], dtype=float)

        self.scores = np.array([ranks[score] for score in scores])
        self._first_unsound, self._sound, self._solution_of_step = (
            entering(unsound),
            entering(sound),
            np.array(solution_of_step, dtype=int),
        )
        self._wrong = np.array([not all(example.sound) for example in examples])

    def rates(self, threshold: int, weights: _Array) -> list[float]:
        """Returns the weighted rates at a threshold, in the order of _RATES; NaN where there is nothing to count."""
        covered, kept = self._first_unsound >= threshold, self._sound < threshold
        counted = ((covered, weights), (covered, weights * self._wrong), (kept, weights[self._solution_of_step]))
        return [float(shares[hits].sum() / shares.sum()) if shares.any() else np.nan for hits, shares in counted]


def _summary(name: str, draws: _Array) -> dict[str, Any]:
    """The interval holds 95% of the halves: it is how far one calibration, tested on as many problems, may stray."""
    draws = draws[~np.isnan(draws)]
    mean, interval = (float(draws.mean()), central_interval(draws)) if len(draws) else (None, None)
    return {name: mean, f"{name}_interval": interval}


def _draw_rates(
    data: CalibrationSet, alphas: Sequence[float], settings: Sequence[RiskSettings], splits: int, seed: int
) -> _Array:
    """Shaped [setting, alpha, rate, split]."""
    sizes = np.array([len(solutions) for solutions in data.problems])
    starts, n = sizes.cumsum() - sizes, len(sizes) // 2
    filterings = [_Filtering(data.examples, each) for each in settings]
    ranks = [threshold_rank(alpha, n) - 1 for alpha in alphas]
    generator, rates = np.random.default_rng(seed), np.empty((len(settings), len(alphas), len(_RATES), splits))
    for split in range(splits):
        calibrating = generator.permutation(len(sizes))[:n]
        picked = starts[calibrating] + generator.integers(sizes[calibrating])
        shares = 1 / sizes
        shares[calibrating] = 0
        weights = shares.repeat(sizes)
        for index, filtering in enumerate(filterings):
            thresholds = np.sort(filtering.scores[picked])[ranks]
            rates[index, :, :, split] = [filtering.rates(threshold, weights) for threshold in thresholds]
    return rates


def evaluate_coverage(
    data: CalibrationSet, alphas: Sequence[float], settings: Sequence[RiskSettings], splits: int = 200, seed: int = 0
) -> dict[str, Any]:
    """Measures coverage and retention for each setting and alpha, over random calibration/test splits.

    `retention_gain` is the paired difference from the first setting, at the same alpha.
    """
    settings = [replace(each, method=data.method(each)) for each in settings]
    source, graphs, n = data.source(), [data.graph(each) for each in settings], len(data.problems) // 2
    if not threshold_rank(least := min(alphas), n):
        raise PprmctlError(
            f"alpha {least:g} needs {min_calibration_size(least):,} problems to calibrate on, so "
            f"{2 * min_calibration_size(least):,} in all, and there are {len(data.problems):,}; label more, or "
            "raise `alpha=`"
        )
    rates, results = _draw_rates(data, alphas, settings, splits, seed), []
    for index, setting in enumerate(settings):
        for position, alpha in enumerate(alphas):
            result: dict[str, Any] = {"alpha": alpha}
            for name, draws in zip(_RATES, rates[index, position], strict=True):
                result |= _summary(name, draws)
            if len(settings) > 1:
                result |= _summary("retention_gain", rates[index, position, -1] - rates[0, position, -1])
            results.append({**result, **asdict(setting), "graph": graphs[index]})
    return {
        "results": results,
        "problems": len(data.problems),
        "solutions": len(data.examples),
        "n": n,
        "splits": splits,
        "seed": seed,
        "signal": data.signal.field,
        "refined_by": data.weights and data.weights.name,
        "fitted_on": data.fitted_on,
        "truth": data.truth,
        "sources": [source] if source else [],
        "data_hash": data.data_hash,
        "problems_hash": data.problems_hash,
    }
