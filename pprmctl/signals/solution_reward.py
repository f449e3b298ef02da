"""The one reward that a trainer gets for a whole solution, from its score, its answer and its grade."""

from pprmctl.records.fields import Record
from pprmctl.tasks.chosen import ChosenTask
from pprmctl.tasks.task import OpenEnded, answer_of

# A reply with no answer gets 0, so one that answers must get more, whatever the rater makes of its steps.
_LEAST_FOR_AN_ANSWER = 0.001


def gives_answer(chosen: ChosenTask, solution: Record) -> bool:
    """Says whether a solution commits to a final answer. The last number of one that stops early is no answer."""
    task = chosen.for_record(solution)
    if isinstance(task, OpenEnded):
        return bool(solution["steps"])
    return answer_of(task, solution) is not None and task.is_finished(task.separator.join(solution["steps"]))


def reward_without_gold(chosen: ChosenTask, solution: Record, score: float) -> float:
    """Returns a solution's reward, from 0 to 1, where nothing says whether it is right.

    `score` is the aggregate of its step scores, or minus infinity if the rater left a step unread.
    """
    return max(score, _LEAST_FOR_AN_ANSWER) if gives_answer(chosen, solution) else 0.0
