import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from pprmctl.errors import PprmctlError, UsageError
from pprmctl.files import exports
from pprmctl.files.reading import Reader, Source
from pprmctl.pipeline.concurrency import peek
from pprmctl.pipeline.file_sink import Unit
from pprmctl.pipeline.grouping import first_of_each_problem
from pprmctl.pipeline.lazy_records import Records
from pprmctl.pipeline.outputs import names_a_file
from pprmctl.pipeline.runner import Run
from pprmctl.pipeline.work import Finished, one_by_one
from pprmctl.records.counts import Count, count
from pprmctl.records.fields import Record, Row, require
from pprmctl.records.signals import LABELS, SignalChoice
from pprmctl.settings import Unused, needing, option
from pprmctl.stages.calls import Input, StrPath, run_stage
from pprmctl.stages.options import SignalSettings
from pprmctl.stages.stage import RecordStage, finished_units
from pprmctl.tasks.chosen import conversation
from pprmctl.tasks.settings import system_option


def export(records: Input, *, to: str, output: StrPath | None = None, **settings: Any) -> Records:
    """Convert records to the layouts that TRL and verl train on.

    It writes Parquet for verl or with -o FILE.parquet, and otherwise JSON Lines.

    Example: pprmctl export --to trl-preference pairs.jsonl -o preference.jsonl

    `settings` takes the other flags of `pprmctl export --help` as keywords.

    >>> list(pprmctl.export([{"problem": "1+2", "steps": ["1+2=4"], "label": 0}], to="trl-stepwise"))
    [{'prompt': '1+2', 'completions': ['1+2=4'], 'labels': [False]}]
    """
    return run_stage(ExportStage, records, to=to, output=output, **settings)


@dataclass(kw_only=True)
class ExportStage(RecordStage):
    """Converts each record to a row."""

    name = "export"
    refuses_runs = "these layouts would lose its observations, or train on them as if the agent had written them"
    image_use = "dropped"

    signal: SignalSettings
    to: Literal["trl-stepwise", "trl-preference", "verl"] = option(
        "trl-stepwise, from solutions with a signal; trl-preference, from pairs; verl, from problems.", metavar="LAYOUT"
    )
    chat: bool = option("For trl-preference: chat messages, or plain texts.", "--chat/--no-chat", default=True)
    system: str | None = system_option(" in a chat")
    data_source: str = option(
        "For verl, which picks its grader by this name.",
        default="DigitalLearningGmbH/MATH-lighteval",
        metavar="NAME",
    )
    split: str = option("For verl's extra_info.", default="train", metavar="NAME")

    def __post_init__(self) -> None:
        super().__post_init__()
        self._choice = SignalChoice(self.signal.signal, self.signal.threshold, LABELS, needs=("steps",))
        self._positions = itertools.count()

    def unused(self) -> Unused:
        yield from super().unused()
        if self.to != "trl-stepwise":
            yield from needing("`to='trl-stepwise'`", SignalSettings)
        if self.to != "trl-preference":
            yield from needing("`to='trl-preference'`", "chat")
        if self.to != "verl":
            yield from needing("`to='verl'`", "data_source", "split")
        if self.to == "trl-stepwise" or not self.chat:
            yield from needing("a layout of chat messages", "system")

    def check(self, record: Record) -> None:
        require(record, "problem", *(("chosen", "rejected") if self.to == "trl-preference" else ()))
        if self.to == "trl-stepwise":
            self._choice.check(record)

    def units(self, reader: Reader) -> Iterable[list[Row]]:
        reader.drop_copies()
        reader.purpose = "training" if self.split == "train" else None  # verl also takes a file to validate on
        return ([row] for row in (first_of_each_problem(reader) if self.to == "verl" else reader))

    def _converted(self, records: list[Record]) -> list[Record]:
        [record], position = records, next(self._positions)
        if self.to == "trl-stepwise":
            row = exports.stepwise_row(record, self._choice.signal)
            count(Count.CUT_AT_UNLABELLED_STEP, row is not None and row["completions"] != record["steps"])
            count(Count.LEFT_OUT_UNLABELLED, row is None)
            return [row] if row else []
        messages = conversation(self.task, record, self.system)
        if self.to == "trl-preference":
            return [exports.preference_row(record, messages if self.chat else None, self.task.separator)]
        count(Count.LEFT_OUT_WITHOUT_GOLD, not record.get("answer"))
        return (
            [exports.verl_row(record, position, messages, self.data_source, self.split)] if record.get("answer") else []
        )

    def run(self, units: Iterable[Unit]) -> Finished:
        return one_by_one(units, self._converted)

    def execute(self, run: Run, sources: Sequence[Source]) -> Any:
        path, stdout = self.output.output, run.outputs.stdout
        is_parquet = self.to == "verl" or (path is not None and path.suffix == ".parquet")
        if not is_parquet or not (stdout or names_a_file(path)):
            return super().execute(run, sources)
        if stdout and stdout.isatty() and not names_a_file(path):
            raise UsageError("this output is binary; write it to a file with `output=`")
        run.outputs.claim(path, as_parquet=True)
        reader = self.reader(run, sources, pools=False)
        with run.outputs.open_whole(path) as stream:
            first, rows = peek(row for _, made in finished_units(self, run, reader) for row in made or ())
            if first is None:
                raise PprmctlError("there is no row to export")
            exports.write_parquet(rows, stream)
        return path
