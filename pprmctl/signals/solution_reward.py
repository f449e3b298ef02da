"""What a trainer pays for a whole solution: first whether it is right, then whether it answers, and then its score."""

from enum import IntEnum

from pprmctl.records.fields import Record, was_interrupted
from pprmctl.tasks.chosen import ChosenTask
from pprmctl.tasks.response_parts import whole_solution
from pprmctl.tasks.task import reply_of

# A reply with no answer gets 0, so one that answers must get more, whatever the rater makes of its steps.
_LEAST_FOR_AN_ANSWER = 1e-6


class Standing(IntEnum):
    """Where the outcome puts a solution. A rater only ranks those of equal standing."""

    UNANSWERED = 0
    # Wrong, or not known to be right.
    ANSWERED = 1
    RIGHT = 2


def gives_answer(chosen: ChosenTask, solution: Record) -> bool:
    """Says whether a solution commits to a final answer, by its task's rule. It reads no gold answer and no grade."""
    task, whole = chosen.for_record(solution), whole_solution(solution)
    return bool(reply_of(task, whole)) and not was_interrupted(solution) and task.gives_answer(whole)


def standing_of(correct: bool | None, *, answered: bool) -> Standing:
    """Returns a solution's standing. One that the grader finds right has an answer, however it is put."""
    return Standing.RIGHT if correct else Standing.ANSWERED if answered else Standing.UNANSWERED


def reward_for(standing: Standing, score: float, weight: float = 0.0) -> float:
    """Returns 0 for a solution without an answer, and otherwise its score, plus the weight if it is right.

    `score` is the aggregate of its step scores, or minus infinity if the rater left a step unread.
    """
    return max(score, _LEAST_FOR_AN_ANSWER) + weight * (standing == Standing.RIGHT) if standing else 0.0


def reward_without_gold(chosen: ChosenTask, solution: Record, score: float) -> float:
    """Returns a solution's reward, from 0 to 1, where nothing says whether it is right."""
    return reward_for(standing_of(None, answered=gives_answer(chosen, solution)), score)
