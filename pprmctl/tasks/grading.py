"""Grades solution records."""

from pprmctl.errors import RecordError
from pprmctl.records.fields import Record, Tally, require
from pprmctl.tasks.maths.extraction import extract_answer
from pprmctl.tasks.maths.grader import Grade, Grader, Verdict
from pprmctl.tasks.splitting import join_steps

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


def check_gradable(record: Record, truth: str) -> None:
    if record.get("problem_id") is None:
        require(record, "problem")
    if truth == "correct" and truth not in record:
        require(record, "steps", "answer")
    elif truth not in record or record[truth] not in (True, False, None):
        raise RecordError(f"field `{truth}` must be true, false or null in every record; check --truth")


def answer_and_truth(solution: Record, truth: str, grader: Grader) -> tuple[str | None, bool | None]:
    """From the record where it says them; else by extracting and grading."""
    extracted = "final_answer" in solution or solution.get("steps") is None
    answer = solution.get("final_answer") if extracted else final_answer(solution)
    if truth in solution:
        return answer, None if solution[truth] is None else bool(solution[truth])
    return answer, Grade(answer, grader.compare(solution["answer"], answer).result()).correct


def count_grade(grade: Grade, tally: Tally) -> None:
    tally[_LABELS[grade.verdict]] += 1
