"""Refuses solutions for which a calibration's guarantee clearly fails.

Evidence must be both significant and large. So solutions of the calibration's own kind are refused at most once in a
hundred times, unless their labels prove that it was an unlucky one. A difference that is too small to matter is not
refused, however many solutions show it.

A solution *misses* if it keeps a step that is labelled wrong, or is kept whole with a wrong answer. The misses must
exceed alpha by half of it or by 0.05. A trait must differ for a tenth of the solutions, and in a permutation test.
"""

import heapq
import math

from pprmctl.errors import PprmctlError, RecordError
from pprmctl.filtering.conformal.calibration import Calibration
from pprmctl.filtering.conformal.calibration_set import picking_order
from pprmctl.filtering.conformal.traits import KNOWN_WRONG, TRAITS, Facts, Outcome, histograms
from pprmctl.filtering.conformal.two_samples import chance_of_misses, differ, widest_gap
from pprmctl.hashing import digest
from pprmctl.pipeline.grouping import DistinctIds
from pprmctl.records.fields import Record, is_independent

# The significance level of the misses, and that of all the traits together.
_LEVEL = 0.005
# The loss of coverage that must not go unnoticed. Moving this share of the solutions could cause it.
_TOLERANCE = 0.1
# More problems would add nothing to the evidence.
_MOST_PROBLEMS = 5000
_MOST_TRAITS_NAMED = 3


class GuaranteeCheck:
    """Samples one solution of each problem, as calibration does, and tests them against the calibration."""

    def __init__(self, calibration: Calibration) -> None:
        self._calibration, self._added, self._distinct = calibration, 0, DistinctIds()
        self._picked: dict[str, tuple[str, Outcome]] = {}
        # Past `_MOST_PROBLEMS`, the sample holds those with the lowest hashes, so that sorted input cannot bias it.
        self._highest_problem = "f" * 16

    def add(self, record: Record) -> None:
        """Takes in a solution. Raises `RecordError` if the calibration cannot apply to it."""
        if not is_independent(record):
            raise RecordError(
                "the solution has a `branch`, so a search chose its first steps, and the guarantee is for independent "
                "samples only; `guarantee=False` applies the threshold without one"
            )
        if record.get("id") is not None:  # it breaks ties, which must fall independently
            record = self._distinct(record)
        steps, facts = self._calibration.check(record), Facts.of(record, self._calibration.truth)
        self._added += 1
        own = self._added if record.get("id") is None else str(record["id"])
        of_problem = record.get("problem_id"), record.get("problem")
        problem = digest(own if of_problem == (None, None) else of_problem)
        order = picking_order(own, record)
        if problem <= self._highest_problem and (problem not in self._picked or order < self._picked[problem][0]):
            self._picked[problem] = order, facts.outcome(steps.values, self._calibration.kept_of(steps))
        if len(self._picked) > 2 * _MOST_PROBLEMS:
            self._picked = dict(heapq.nsmallest(_MOST_PROBLEMS, self._picked.items()))
            self._highest_problem = max(self._picked)

    def _too_many_misses(self, outcomes: list[Outcome]) -> list[str]:
        calibration, known = self._calibration, [each.missed for each in outcomes if each.missed is not None]
        # If its own grades showed more misses than its truth did, new solutions may show as many.
        rank = min(max(calibration.rank, (calibration.misses or 0) + 1), calibration.n)
        rate, misses = max(calibration.alpha, rank / (calibration.n + 1)), sum(known)
        if misses <= len(known) * (rate + min(rate, _TOLERANCE) / 2):
            return []
        if chance_of_misses(misses, len(known), rank, calibration.n, rate + _TOLERANCE) > _LEVEL:
            return []
        return [
            f"by their labels or grades, {misses:,} of {len(known):,} ({misses / len(known):.0%}) would keep an "
            f"unsound step, where alpha is {calibration.alpha:g}"
        ]

    def _keeps_too_much(self, outcomes: list[Outcome]) -> list[str]:
        """The one test of unlabelled solutions that a calibration without traits allows.

        Of solutions like its own, it keeps the share `retention` of the sound steps, and unsound ones only in a share
        alpha of them. The margin is Hoeffding's.
        """
        calibration, steps = self._calibration, sum(each.traits["steps"] for each in outcomes)
        if calibration.traits is not None or calibration.retention is None or not steps:
            return []
        share = sum(each.traits["steps"] * each.traits["share_kept"] for each in outcomes) / steps
        margin = math.sqrt(-math.log(_LEVEL) / 2 * (1 / calibration.n + 1 / len(outcomes)))
        if share <= calibration.retention + calibration.alpha + margin:
            return []
        return [f"{share:.0%} of all steps would be kept, against {calibration.retention:.0%} of its own sound steps"]

    def _differences(self, outcomes: list[Outcome]) -> list[str]:
        before, now, found = self._calibration.traits or {}, histograms(outcomes), []
        shared = [name for name in now if name in before]
        gaps = {name: widest_gap(before[name], now[name], TRAITS[name].slack, TRAITS[name].ratio) for name in shared}
        for name in sorted(shared, key=lambda name: -gaps[name].size):
            size, value, (theirs, own) = gaps[name]
            if name == KNOWN_WRONG and own > theirs:  # as it is for any solutions without labels
                continue
            if size >= _TOLERANCE and differ(before[name], now[name], _LEVEL / len(shared)):
                found.append(
                    f"{own:.0%} {TRAITS[name].phrase.format(value)}, against {theirs:.0%} of the calibration's"
                )
            if len(found) == _MOST_TRAITS_NAMED:
                break
        return found

    def conclude(self) -> None:
        """Raises `PprmctlError`, with the evidence, if the guarantee clearly fails for the solutions so far."""
        outcomes = [outcome for _, (_, outcome) in heapq.nsmallest(_MOST_PROBLEMS, self._picked.items())]
        if evidence := self._too_many_misses(outcomes) + self._keeps_too_much(outcomes) + self._differences(outcomes):
            raise PprmctlError(
                f"the calibration's {100 * (1 - self._calibration.alpha):g}% coverage cannot be promised for these "
                f"solutions. Taking one of each problem, {'; '.join(evidence)}. Label a few hundred solutions like "
                "these, or have `pprmctl judge` do so, and calibrate on those; `guarantee=False` applies the "
                "threshold without any guarantee"
            )
