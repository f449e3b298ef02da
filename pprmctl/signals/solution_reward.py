"""What a trainer pays for a whole solution: first whether it is right, then whether it answers, and then its score."""

import ast
import re
from enum import IntEnum
from textwrap import dedent

from pprmctl.records.fields import Record, was_interrupted, without_fields
from pprmctl.tasks.chosen import ChosenTask
from pprmctl.tasks.code.code_task import Code
from pprmctl.tasks.executed import ExecutedTask
from pprmctl.tasks.listings import Listing
from pprmctl.tasks.maths.maths_task import Maths, MultipleChoice
from pprmctl.tasks.response_parts import whole_solution
from pprmctl.tasks.task import OpenEnded, Task, answer_of
from pprmctl.tasks.thinking import began_in_thinking, without_thinking

# A reply with no answer gets 0, so one that answers must get more, whatever the rater makes of its steps.
_LEAST_FOR_AN_ANSWER = 1e-6
# What stands where an answer would, as in "The answer is clear."
_PLACEHOLDER = re.compile(
    r"\W*(?:\\text\w*\W*|\\[lc]?dots\W*|(?:the|my|your|final|answer|here|as|follows|below|above|shown|given|now|very"
    r"|clear|obvious|correct|right|simple|easy|straightforward|unknown|certain(?:ly)?|definitely|ok(?:ay)?|sure|hmm+"
    r"|well|wait|done)\b\W*)*",
    re.IGNORECASE,
)
_GAP_IN_A_PROOF = re.compile(r"\b(?:sorry|admit|oops)\b")
# Prose begins with a capital, and a tactic, a keyword or a comment does not.
_LIKE_A_PROOF = re.compile(r"\A[\s·({]*(?:[a-z⟨]|[-/]-|\* )|^\s*(?:theorem|lemma)\s", re.MULTILINE)
# The fields that tell the gold answer, the tests or the grade, as we and the usual data sets name them.
_TELLS_THE_OUTCOME = re.compile(
    r"(?<![a-z])(?:answer|gold|truth|solution|reference|target|expected|output|test|correct|grade|label|gt)s?(?![a-z])"
    r"|^(?:code|completion|reward_model|extra_info|verification_info)$",
    re.IGNORECASE,
)


class Standing(IntEnum):
    """Where the outcome puts a solution. A rater only ranks those of equal standing."""

    UNANSWERED = 0
    # Wrong, or not known to be right.
    ANSWERED = 1
    RIGHT = 2


def reply_of(task: Task, solution: Record) -> str:
    """Returns what a solution says outside its thinking, which is nothing if that never ends."""
    text = task.separator.join((whole := whole_solution(solution))["steps"])
    return without_thinking(text, starts_in_thinking=began_in_thinking(whole, text)).strip()


def _concludes(task: Maths, solution: Record, answer: str) -> bool:
    from pprmctl.tasks.maths.extraction import extract_answer

    if _PLACEHOLDER.fullmatch(answer) and not re.fullmatch(r"[<>=≤≥∞∅]|\\?\{ ?\\?\}", answer):
        return False
    reply = reply_of(task, solution)
    if extract_answer(reply, solution.get("problem") or "", concluded=True) is not None:
        return True
    return isinstance(task, MultipleChoice) and task.in_the_whole_reply(whole_solution(solution)) is not None


def _does_something(program: Listing) -> bool:
    from pprmctl.tasks.code.python_source import parsed

    # A function's body may have lost its first indent.
    if (tree := parsed(dedent(program.text)) or parsed(f"def f():\n    {program.text.lstrip()}")) is None:
        return program.is_closed
    working = ast.Call | ast.Assign | ast.AugAssign | ast.Return | ast.Yield | ast.Delete
    raised = {node.exc for node in ast.walk(tree) if isinstance(node, ast.Raise)}
    return any(isinstance(node, working) and node not in raised for node in ast.walk(tree))


def gives_answer(chosen: ChosenTask, solution: Record) -> bool:
    """Says whether a solution commits to a final answer. It reads no gold answer and no grade.

    The last number of a solution that stops early is none, and nor is a program's stub or a proof with a gap.
    """
    task = chosen.for_record(solution)
    if not reply_of(task, solution) or was_interrupted(solution):
        return False
    if type(task).final_answer is OpenEnded.final_answer:
        return solution.get("finish") != "length"
    if (answer := answer_of(task, solution)) is None:
        return False
    if not type(task).final_answer.__module__.startswith("pprmctl."):  # the user has said what an answer is
        return True
    if isinstance(task, Maths):
        return _concludes(task, solution, answer)
    if isinstance(task, Code) and (program := task.listing_of(whole_solution(solution))):
        return _does_something(program)
    is_a_proof = isinstance(task, ExecutedTask) and task.name in ("lean", "isabelle")
    return not is_a_proof or bool(_LIKE_A_PROOF.search(answer) and not _GAP_IN_A_PROOF.search(answer))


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


def without_gold(chosen: ChosenTask, solution: Record) -> Record:
    """Returns what a rater may see of a solution that is to be rewarded."""
    task = chosen.for_record(solution)
    shown = without_fields(solution, task.gold_field or "answer", *filter(_TELLS_THE_OUTCOME.search, solution))
    # Only its gold answer showed that the record's `task` is none of ours.
    return shown if chosen.for_record(shown) is task else without_fields(shown, "task")
