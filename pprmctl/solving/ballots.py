"""What each of a problem's solutions brings to a choice among them: its answer, its score and the votes that it casts.

Nothing here reads the gold answer or a grade.
"""

import math
import sys
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from pprmctl.hashing import digest
from pprmctl.records.counts import Count, count
from pprmctl.records.fields import SEPARATOR, Record
from pprmctl.records.hindsight import has_hindsight, hindsight_error
from pprmctl.records.nulls import emptied_at_gaps
from pprmctl.records.provenance import holds_verdicts
from pprmctl.records.signals import AGGREGATES, Aggregate, Signal, sigmoid
from pprmctl.tasks.grading import RunGrader
from pprmctl.tasks.response_parts import whole_solution
from pprmctl.tasks.task import OpenEnded, TaskGrader
from pprmctl.tasks.thinking import thinking_in

# These bounds keep a rater's worst mistake from outweighing the other solutions.
FEWEST_VOTES, MOST_VOTES = 0.05, 3.0
# A score with these odds, which is about 0.89, is worth one vote.
_ODDS_OF_ONE_VOTE = 8.0
_POWER_OF_THE_ODDS = 0.85
# This much of the score is added, so that it still decides between solutions with equal votes.
_TIE_BREAK = 1e-6


@dataclass(frozen=True)
class Ballot:
    """One solution's part in a choice. Without a signal, each has the same score and one vote."""

    # The solution, with its `final_answer`.
    record: Record
    # A number that equivalent answers share; None without an answer.
    group: int | None
    # Whether it was cut off before it gave an answer.
    is_lost: bool
    # The aggregate of its step scores, or minus infinity if a step was not read; and the same from 0 to 1.
    score: float = 0.0
    weight: float = 1.0
    votes: float = 1.0
    # Whether the score says how sure the rater is. A verdict says only that no error was found.
    is_graded: bool = False

    @cached_property
    def characters(self) -> int:
        """The length of the solution."""
        return sum(map(len, self.record.get("steps") or ()))

    @cached_property
    def rank(self) -> float:
        """The score, except that a solution which is lost ranks last, however good its steps are."""
        return -math.inf if self.is_lost else max(self.score, -sys.float_info.max)

    def unrated(self) -> "Ballot":
        """Returns the ballot that the solution would have without a signal."""
        return Ballot(self.record, self.group, self.is_lost)


def votes_for(score: float, threshold: float = 0.5) -> float:
    """Computes the votes of a solution with a score from 0 to 1. They grow with its odds against the threshold's."""
    if score >= 1:
        return MOST_VOTES
    odds = score / (1 - score) * (1 - threshold) / threshold
    return min(max(math.pow(odds / _ODDS_OF_ONE_VOTE, _POWER_OF_THE_ODDS), FEWEST_VOTES), MOST_VOTES)


def answer_groups(answers: list[str], grader: TaskGrader) -> list[int | None]:
    """Returns the same number for equivalent answers, and None for an empty one. The gold answer plays no part.

    Only answers that share a fingerprint are compared, so the work grows with the number of distinct answers.
    """
    distinct = sorted(set(answers) - {""}, key=lambda answer: (len(answer), answer))
    leaders: dict[str, list[int]] = defaultdict(list)
    group_of: dict[str, int] = {}
    fingerprints: list[list[str]] = list(grader.fingerprints(distinct)) if len(distinct) > 1 else [[]] * len(distinct)
    for number, prints in enumerate(fingerprints):
        alike = sorted({leader for each in prints for leader in leaders[each]})
        verdicts = ((leader, grader.compare(distinct[leader], distinct[number]).result()) for leader in alike)
        # An answer that times out once would do so against every other one too, so it stands alone.
        leader, verdict = next((pair for pair in verdicts if pair[1] in ("match", "timeout")), (number, None))
        group_of[distinct[number]] = leader if verdict == "match" else number
        for each in prints if verdict is None else ():
            leaders[each].append(number)
    return [group_of.get(answer) for answer in answers]


def _was_cut_off(record: Record) -> bool:
    """A file may not say so, but thinking that never ends does."""
    if record.get("finish") in ("length", "interrupted"):
        return True
    text = SEPARATOR.join(whole_solution(record).get("steps") or ())
    return thinking_in(text) >= len(text) and record.get("steps") is not None


def _rated(ballot: Ballot, record: Record, field: str, aggregate: Aggregate) -> Ballot:
    if has_hindsight(record, field):
        raise hindsight_error(field)
    signal = Signal.of(record, field)  # records may differ in their thresholds
    given, is_graded = signal.values(record), not holds_verdicts(record, field)
    if not (values := signal.ranked_values(given, signal.recoveries(record))):
        return replace(ballot, score=-math.inf, weight=0.0, votes=FEWEST_VOTES, is_graded=is_graded)
    combine = AGGREGATES[aggregate]
    # Raw rewards can neither multiply nor weigh a vote.
    weight = combine([sigmoid(value) for value in values] if signal.unbounded else values)
    score = weight if aggregate == "prod" else combine(values)
    if is_graded:
        votes = votes_for(weight, signal.threshold if 0 < signal.threshold < 1 else 0.5)
    else:
        votes = 1.0 if all(map(signal.is_good, values)) else FEWEST_VOTES
    return replace(ballot, score=score, weight=weight, votes=votes + _TIE_BREAK * weight, is_graded=is_graded)


def ballots_of(
    solutions: Sequence[Record], grader: RunGrader, field: str | None = None, aggregate: Aggregate = "min"
) -> list[Ballot]:
    """Returns the ballots of one problem's solutions, in an order that has nothing to do with the input's.

    `field` names the signal that rates them, if any does.
    """
    answered = [{**each, "final_answer": grader.final_answer(each)} for each in solutions]
    answered.sort(key=lambda each: (digest(each.get("steps") or []), each["final_answer"] or "", str(each.get("id"))))
    answers, comparing = [each["final_answer"] or "" for each in answered], grader.for_record(answered[0])
    groups = answer_groups(answers, comparing)
    lost = [not answer and _was_cut_off(each) for answer, each in zip(answers, answered, strict=True)]
    if isinstance(comparing.task, OpenEnded):  # each whole reply is an answer of its own
        groups = [None if is_lost else index for index, is_lost in enumerate(lost)]
    ballots = list(map(Ballot, answered, groups, lost))
    if field is None:
        return ballots
    count(Count.UNSCORED, sum(all(value is None for value in each.get(field) or ()) for each in answered))
    return [_rated(*each, field, aggregate) for each in zip(ballots, emptied_at_gaps(answered, field), strict=True)]
