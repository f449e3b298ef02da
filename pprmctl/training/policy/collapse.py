"""Tells from a run's metrics whether the policy has become worse than it was, and which earlier weights were best.

The evidence is the accuracy on held-out problems, and on the training problems that have gold answers. Without those,
it is how many of the initial policy's confident answers are kept, how well a problem's solutions agree, and how often
they reach an answer.

A line of metrics describes samples from before its update, and a held-out accuracy the weights after it.
"""

import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from statistics import fmean

from scipy.special import rel_entr

from pprmctl.training.policy.run_log import Metrics

HELD_OUT, ANCHORS = "held_out_accuracy", "anchors_kept"
_IN_WORDS = {
    HELD_OUT: "the held-out accuracy",
    "accuracy": "the accuracy",
    ANCHORS: "the share of samples with the initial policy's confident answers",
    "agreement": "the agreement of a problem's solutions",
    "answered": "the share of solutions with an answer",
}
_COUNTED_IN = {HELD_OUT: "held_out_problems", ANCHORS: "anchors", "accuracy": "graded_problems"}
# A fall that stops a run, and one that decides its result at the end: in standard errors, and as a share of what was.
# The first is looked for after every update, and must not be a dip from which a healthy run recovers.
_COLLAPSE, _DECLINE = (5.0, 0.25), (4.0, 0.1)
# A healthy run corrects some of the anchors, so only the loss of this share tells.
_ANCHORS_LOST = 0.5
_FEWEST_PROBLEMS, _PROBLEMS_IN_A_WINDOW = 8, 1280
# However alike the problems are, the solutions of one count as no more than this many independent draws.
_MOST_DRAWS = 4
_MOST_MASKED = 0.25


@dataclass(frozen=True)
class Fall:
    """The policy is worse than it was after the update `best`."""

    best: int
    evidence: str
    before: float
    now: float

    def __str__(self) -> str:
        return f"{_IN_WORDS[self.evidence]} fell from {self.before:.2f} to {self.now:.2f}"


@dataclass(frozen=True)
class _Reading:
    mean: float
    problems: float
    # Between problems.
    variance: float


def _pooled(lines: Sequence[Metrics], evidence: str) -> _Reading:
    counted = _COUNTED_IN.get(evidence, "problems")
    means, sizes = [line[evidence] for line in lines], [line.get(counted, line.get("problems", 1)) for line in lines]
    spreads = [line.get(f"{evidence}_sd", math.sqrt(p * (1 - p))) for line, p in zip(lines, means, strict=True)]
    mean = fmean(means, sizes)
    variance = fmean([spread**2 + (own - mean) ** 2 for spread, own in zip(spreads, means, strict=True)], sizes)
    return _Reading(mean, sum(sizes), variance)


def _standard_errors(*pair: _Reading) -> float:
    """The root of the likelihood ratio's statistic for two shares. Unlike a z-score, it holds near 0 and 1."""
    sizes = [each.problems for each in pair]
    common = min(max(fmean([each.mean for each in pair], sizes), 1e-9), 1 - 1e-9)
    divergence = sum(r.problems * (rel_entr(r.mean, common) + rel_entr(1 - r.mean, 1 - common)) for r in pair)
    variance = fmean([each.variance for each in pair], sizes)
    draws = fmean([each.mean * (1 - each.mean) for each in pair], sizes) / variance if variance else 1
    return math.sqrt(max(2 * divergence * min(max(draws, 1), _MOST_DRAWS), 0))


def window(batch_size: int, updates: int) -> int:
    """Returns how many updates of online training are pooled to judge the weights that they began with."""
    return max(min(math.ceil(_PROBLEMS_IN_A_WINDOW / batch_size), updates // 10), math.ceil(16 / batch_size))


@dataclass(frozen=True)
class Evidence:
    """A run's metrics so far. Weights are judged by the samples of the `window` updates that follow them."""

    history: Sequence[Metrics]
    window: int

    def _kinds(self) -> Iterator[tuple[str, list[Metrics]]]:
        graded, problems = (sum(line.get(name, 0) for line in self.history) for name in ("graded_problems", "problems"))
        lines = [line | {"answered": 1 - line["no_answer"]} if "no_answer" in line else line for line in self.history]
        for evidence in (HELD_OUT, "accuracy", *(() if 2 * graded >= problems else (ANCHORS, "agreement", "answered"))):
            yield evidence, [line for line in lines if evidence in line]

    def _after(self, update: int, evidence: str, lines: Sequence[Metrics], length: int) -> list[Metrics]:
        first, last = (update, update) if evidence == HELD_OUT else (update + 1, update + length)
        return [line for line in lines if first <= line["step"] <= last]

    def _best(self, updates: Iterable[int], evidence: str, lines: Sequence[Metrics]) -> int:
        """The latest among equals, and the start if none has been judged."""
        judged = ((self._after(update, evidence, lines, self.window), update) for update in updates)
        return max(((_pooled(own, evidence).mean, update) for own, update in judged if own), default=(0, 0))[1]

    def worth_keeping(self, saved: Collection[int]) -> set[int]:
        """Returns those of the saved updates whose weights are the best by some evidence, or are still being judged."""
        waiting = {update for update in saved if update + self.window > self.history[-1]["step"]}
        return waiting | {self._best({0, *saved} - waiting, *kind) for kind in self._kinds()}

    def _fall_from(self, update: int, evidence: str, lines: Sequence[Metrics], share: float) -> tuple[float, ...]:
        """The standard errors of the surest fall by that share, and its two figures.

        A sudden fall shows best in a few updates, and a slow one in many. It must last until the latest.
        """
        lengths = [2**power for power in range((4 * self.window).bit_length())]
        if evidence in (HELD_OUT, ANCHORS):  # every line is of the same problems, so pooling adds no draws
            lengths, share = [1], _ANCHORS_LOST if evidence == ANCHORS else share
        found, following = [(0.0, 0.0, 0.0)], self._after(update, evidence, lines, max(lengths, default=0))
        for first, last in product(lengths, lengths):
            if earlier := [line for line in following[:first] if line["step"] < lines[-last:][0]["step"]]:
                before, now = _pooled(earlier, evidence), _pooled(lines[-last:], evidence)
                latest = _pooled(lines[-max(min(last, self.window), 1) :], evidence)
                is_large = max(now.mean, latest.mean) < (1 - share) * before.mean
                if is_large and min(before.problems, now.problems) >= _FEWEST_PROBLEMS:
                    found.append((_standard_errors(before, now), before.mean, now.mean))
        return max(found)

    def fall(self, saved: Collection[int], *, at_the_end: bool = False) -> Fall | None:
        """Returns a fall from the start or from a saved update that is beyond doubt, by the best evidence of one."""
        least_errors, share = _DECLINE if at_the_end else _COLLAPSE
        for evidence, lines in self._kinds():
            falls = {update: self._fall_from(update, evidence, lines, share) for update in {0, *saved}}
            if sure := [update for update, (errors, *_) in falls.items() if errors > least_errors]:
                best = self._best(sure, evidence, lines)
                return Fall(best, evidence, *falls[best][1:])
        return None

    def share_masked(self) -> float | None:
        """Returns the share of the latest solutions that the default limit cut off, if it is surely over a quarter."""
        lines = [line for line in self.history if "masked" in line][-self.window :]
        if not lines:
            return None
        masked = _pooled(lines, "masked")
        error = math.sqrt(_MOST_MASKED * (1 - _MOST_MASKED) / masked.problems)
        return masked.mean if masked.mean > _MOST_MASKED + 2 * error else None
