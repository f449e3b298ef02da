from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from pprmctl.errors import RecordError
from pprmctl.files.reading import Reader
from pprmctl.pipeline.file_sink import Unit
from pprmctl.pipeline.grouping import by_problem
from pprmctl.pipeline.lazy_records import Records
from pprmctl.pipeline.work import Finished, one_by_one
from pprmctl.records.counts import Count, count
from pprmctl.records.fields import Record, Row, is_from_the_start, require, sampled_tokens
from pprmctl.records.signals import REWARDS, Aggregate, SignalChoice, was_fitted_on
from pprmctl.settings import Unused, needing, option
from pprmctl.solving.ballots import ballots_of
from pprmctl.solving.picking import Method, picked, probability_of
from pprmctl.stages.calls import Input, StrPath, run_stage
from pprmctl.stages.options import SIGNAL_HELP, grouped_option
from pprmctl.stages.stage import RecordStage
from pprmctl.tasks.grading import RunGrader
from pprmctl.tasks.settings import GraderSettings
from pprmctl.tasks.task import OpenEnded


def pick(
    records: Input,
    *,
    method: str | None = None,
    signal: str | None = None,
    aggregate: str | None = None,
    output: StrPath | None = None,
    **settings: Any,
) -> Records:
    """Pick one solution of each problem, with the chance that it is right; adds pick_probability.

    It goes by the solutions' answers and by any signal. It needs no gold answer, and uses none.

    Example: pprmctl score -m prm/ samples.jsonl | pprmctl pick -o answers.jsonl

    `settings` takes the other flags of `pprmctl pick --help` as keywords.

    >>> solutions = [{"problem": "1+2", "response": f"It is {answer}."} for answer in (3, 4, 3, 3)]
    >>> [(each["final_answer"], round(each["pick_probability"], 2)) for each in pprmctl.pick(solutions)]
    [('3', 0.68)]
    """
    return run_stage(PickStage, records, method=method, signal=signal, aggregate=aggregate, output=output, **settings)


@dataclass(kw_only=True)
class PickStage(RecordStage):
    """Picks among the solutions of one problem at a time."""

    name = "pick"
    unit = "solutions"

    method: Method = option(
        "likeliest is a vote in which a solution with a high score counts for more, and a plain vote if there is no "
        "signal. vote ignores any signal, best takes the highest score, and weighted adds up each answer's scores.",
        default="likeliest",
        metavar="NAME",
    )
    signal: str | None = option(SIGNAL_HELP, default=None, metavar="FIELD")
    aggregate: Aggregate = option("How a solution's step scores become one.", default="min")
    grouped: bool = grouped_option()

    def __post_init__(self) -> None:
        super().__post_init__()
        is_optional = self.method == "likeliest"
        self._choice = SignalChoice(self.signal, None, REWARDS, optional=is_optional, uses_threshold=False, ranks=True)

    def unused(self) -> Unused:
        yield from super().unused()
        if self.method == "vote":
            yield from needing("a `method=` that uses scores", "signal", "aggregate")

    def check(self, record: Record) -> None:
        require(record, *(["problem"] if record.get("problem_id") is None else []))
        require(record, *([] if "final_answer" in record else ["steps"]))
        if self.method != "vote" and is_from_the_start(record):
            self._choice.check(record)
        if self._choice.chosen is None and isinstance(self.task.for_record(record), OpenEnded):
            raise RecordError("an open problem has no answer to vote on; rate its solutions with `score` or `judge`")

    def units(self, reader: Reader) -> Iterable[list[Row]]:
        return by_problem(reader, grouped=self.grouped)

    def _pick(self, records: list[Record], grader: RunGrader) -> list[Record]:
        # A rollout's solutions were grown from steps that the gold answer chose.
        solutions = list(filter(is_from_the_start, records))
        count(Count.NOT_INDEPENDENT, len(records) - len(solutions))
        if not solutions:
            return []
        field = self._choice.chosen.field if self._choice.chosen else None
        ballots = ballots_of(solutions, grader, field, self.aggregate)
        chosen, task = picked(ballots, self.method), self.task.for_record(solutions[0])
        count(Count.NO_ANSWER, chosen.group is None)
        added: Record = {
            "pick_probability": probability_of(chosen, ballots, one_right_answer=task.has_one_right_answer),
            "picked_from": len(ballots),
        }
        if (tokens := sampled_tokens(solutions)) is not None:
            added["search_tokens"] = tokens
        if field and any(was_fitted_on(solution, field) for solution in solutions):
            added["pick_probability_fitted"] = True
        return [chosen.record | added]

    def run(self, units: Iterable[Unit]) -> Finished:
        with RunGrader(self.task, GraderSettings()) as grader:
            yield from one_by_one(units, lambda records: self._pick(records, grader))
