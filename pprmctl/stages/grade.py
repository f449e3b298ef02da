import contextlib
from collections.abc import Iterator
from dataclasses import dataclass

from pprmctl.pipeline.work import Work, batched
from pprmctl.records.fields import Record
from pprmctl.stages.stage import RecordStage
from pprmctl.tasks.settings import GraderSettings
from pprmctl.tasks.user_grader import open_grader

_AT_ONCE = 512


@dataclass(kw_only=True)
class GradeStage(RecordStage):
    """Grade each solution by its final answer, its tests or a prover; adds final_answer, correct and grade.

    Example: pprmctl grade solutions.jsonl | jq -c 'select(.correct)'

    >>> [graded] = pprmctl.grade([{"problem": "Halve 1.", "answer": "1/2", "response": "It is 0.5."}])
    >>> graded["final_answer"], graded["correct"]
    ('0.5', True)
    """

    main_flags = ("--task", "--join", "--grader", "--output")
    needs = ("steps",)

    grading: GraderSettings

    def has_result(self, record: Record) -> bool:
        return record["correct"] is not None

    @contextlib.contextmanager
    def work(self) -> Iterator[Work]:
        def graded(solutions: list[Record]) -> Iterator[tuple[int, Record]]:
            for index, grade in enumerate(grader.grade_all(solutions)):
                yield index, grade.counted().added_to(solutions[index])

        with open_grader(self.task, self.grading) as grader:
            yield batched(graded, _AT_ONCE)
