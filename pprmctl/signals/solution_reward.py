"""What a trainer pays for a whole solution: first whether it is right, then whether it answers, and then its score."""

from enum import IntEnum

from pprmctl.records.fields import Record, was_interrupted
from pprmctl.tasks.chosen import ChosenTask
from pprmctl.tasks.response_parts import whole_solution
from pprmctl.tasks.task import reply_of

# A reply with no answer gets 0, so one that answers must get more, whatever the rater makes of its steps.
_LEAST_FOR_AN_ANSWER = 1e-6
# The share of its score for an answer that is only implied. Half a solution may end on a sentence that reads like one.
_SHARE_IF_IMPLIED = 0.1


class Standing(IntEnum):
    """Where the outcome puts a solution. A rater only ranks those of equal standing."""

    UNANSWERED = 0
    # These two are wrong, or not known to be right.
    IMPLIED = 1
    STATED = 2
    RIGHT = 3


def standing_by_text(chosen: ChosenTask, solution: Record) -> Standing:
    """Says how far a solution commits to a final answer, by its task's rules. It reads no gold answer and no grade."""
    task, whole = chosen.for_record(solution), whole_solution(solution)
    if not reply_of(task, whole) or was_interrupted(solution) or not task.gives_answer(whole):
        return Standing.UNANSWERED
    return Standing.STATED if task.states_answer(whole) else Standing.IMPLIED


def reward_for(standing: Standing, score: float, weight: float = 0.0) -> float:
    """Returns 0 for a solution without an answer, and otherwise its score, plus the weight if it is right.

    `score` is the aggregate of its step scores, or minus infinity if the rater left a step unread.
    """
    share = {Standing.UNANSWERED: 0.0, Standing.IMPLIED: _SHARE_IF_IMPLIED}.get(standing, 1.0)
    return share * max(score, _LEAST_FOR_AN_ANSWER) + weight * (standing == Standing.RIGHT)


def reward_without_gold(chosen: ChosenTask, solution: Record, score: float) -> float:
    """Returns a solution's reward, from 0 to 1, where nothing says whether it is right."""
    return reward_for(standing_by_text(chosen, solution), score)
