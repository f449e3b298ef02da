from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from pprmctl.pipeline.file_sink import Unit
from pprmctl.pipeline.lazy_records import Records
from pprmctl.pipeline.work import Finished, batched
from pprmctl.records.fields import Record
from pprmctl.stages.calls import Input, StrPath, run_stage
from pprmctl.stages.stage import RecordStage
from pprmctl.tasks.grading import RunGrader
from pprmctl.tasks.settings import GraderSettings
from pprmctl.tasks.task import Task

_AT_ONCE = 512


def grade(
    records: Input,
    *,
    task: str | Task | type[Task] | None = None,
    join: StrPath | Sequence[StrPath] | None = None,
    grader: str | Callable[[Record], object] | None = None,
    output: StrPath | None = None,
    **settings: Any,
) -> Records:
    """Grade each solution by its final answer, its tests or a prover; adds final_answer, correct and grade.

    Example: pprmctl grade solutions.jsonl | jq -c 'select(.correct)'

    `settings` takes the other flags of `pprmctl grade --help` as keywords.

    >>> [graded] = pprmctl.grade([{"problem": "Halve 1.", "answer": "1/2", "response": "It is 0.5."}])
    >>> graded["final_answer"], graded["correct"]
    ('0.5', True)
    """
    return run_stage(GradeStage, records, task=task, join=join, grader=grader, output=output, **settings)


@dataclass(kw_only=True)
class GradeStage(RecordStage):
    """Starts on a batch of solutions at a time, and gives up each as soon as it is graded."""

    name = "grade"
    needs = ("steps",)

    grading: GraderSettings

    def has_result(self, record: Record) -> bool:
        return record["correct"] is not None

    def run(self, units: Iterable[Unit]) -> Finished:
        with RunGrader(self.task, self.grading) as grader:

            def graded(solutions: list[Record]) -> Iterator[tuple[int, Record]]:
                for index, found in grader.grade_as_completed(solutions):
                    yield index, found.counted().added_to(solutions[index])

            yield from batched(units, graded, _AT_ONCE)
