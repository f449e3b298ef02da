"""Grades solution records."""

from pprmctl.answers.extraction import extract_answer
from pprmctl.answers.grading import Grade, Grader, Verdict
from pprmctl.answers.steps import join_steps
from pprmctl.records.fields import Record, Tally

_LABELS: dict[Verdict, str] = {
    "match": "correct",
    "mismatch": "wrong",
    "no_answer": "without an answer",
    "no_gold": "without a gold answer",
    "timeout": "timed out in grading",
    "error": "failed in grading",
}


def final_answer(solution: Record) -> str | None:
    cut_off = solution.get("finish") == "length"
    return extract_answer(join_steps(solution["steps"]), solution.get("problem") or "", cut_off=cut_off)


async def grade_solution(grader: Grader, solution: Record) -> Grade:
    answer = final_answer(solution)
    return Grade(answer, await grader.compare(solution.get("answer"), answer).wait())


def grade_solutions(grader: Grader, solutions: list[Record]) -> list[Grade]:
    """Starts every comparison before it waits for any, so that all the workers have work."""
    answers = [final_answer(solution) for solution in solutions]
    pending = [
        grader.compare(solution.get("answer"), answer) for solution, answer in zip(solutions, answers, strict=True)
    ]
    return [Grade(answer, verdict.result()) for answer, verdict in zip(answers, pending, strict=True)]


def count_grade(grade: Grade, tally: Tally) -> None:
    tally[_LABELS[grade.verdict]] += 1
