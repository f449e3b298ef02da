"""The classes that commands derive from. A stage is a dataclass of settings, with one method that does the work."""

import contextlib
import logging
import os
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO, Any, ClassVar, Generic, Literal, TypeVar

from pprmctl.errors import PprmctlError, RecordError, UsageError
from pprmctl.files.atomic import is_stream
from pprmctl.files.broken_streams import marking_failure
from pprmctl.files.catalogue import Purpose
from pprmctl.files.image_loading import ImageUse
from pprmctl.files.json_text import encode
from pprmctl.files.reading import STDIN, Check, Reader, Source
from pprmctl.files.settings import InputSettings
from pprmctl.isolation.settings import SandboxSettings
from pprmctl.keywords import build, by_flag, settings_in_use
from pprmctl.models.loadable import Loadable
from pprmctl.models.settings import BudgetSettings
from pprmctl.pipeline.budget import Budget
from pprmctl.pipeline.cut import Cut
from pprmctl.pipeline.file_sink import FileSink, Unit
from pprmctl.pipeline.grouping import by_problem, first_of_each_problem
from pprmctl.pipeline.lazy_records import Records
from pprmctl.pipeline.outputs import OutputSettings, names_a_file
from pprmctl.pipeline.run_file import finished_run, leave_as_finished
from pprmctl.pipeline.runner import Run, in_order
from pprmctl.pipeline.work import Finished, Results
from pprmctl.records.counts import Count, count, summary
from pprmctl.records.fields import Record, Row, require
from pprmctl.settings import Settings, Unused, fill_in, group_in, values_of
from pprmctl.signals.rater import Rater
from pprmctl.stages.run_identity import (
    InputDigest,
    description,
    is_told_by_its_settings,
    model_names,
    names_a_model,
    read_ahead,
    served_weights,
)
from pprmctl.tasks.chosen import ChosenTask, chosen_task, unused_by_task
from pprmctl.tasks.settings import GraderSettings, TaskSettings

_log = logging.getLogger(__name__)
# What a stage's Python function returns.
Returned = TypeVar("Returned")
NO_ENVIRONMENT = (
    "it has no environment to answer the agent's calls. Run the agent elsewhere, and rate its runs with "
    "`pprmctl judge` or `pprmctl score`; a trainer with tools can use `pprmctl.rewards.RewardFunction`"
)


@dataclass(kw_only=True)
class Stage(Settings, ABC, Generic[Returned]):
    """One command: its settings, and what it does with them."""

    # The command as it is typed, and as unfinished runs store it.
    name: ClassVar[str]
    # The placeholder and the help of its arguments; None if it reads no input.
    argument: ClassVar[tuple[str, str] | None] = None

    @abstractmethod
    def execute(self, run: Run, sources: Sequence[Source]) -> Any:
        """Does the work. It prints to the run's standard output if there is one, and returns what Python gets."""

    @property
    def token_budget(self) -> int | None:
        """The most tokens that the run may generate, if any of the stage's groups of settings holds a budget."""
        return group.budget if (group := group_in(self, BudgetSettings)) else None

    @property
    def samples_at_limit(self) -> bool:
        """Whether `limit` takes a random sample of the input, in place of its first records."""
        return False

    def resumable_output(self) -> Path | None:
        """Returns the file or folder whose unfinished run this one goes on with, if there is such a run."""
        return None

    def stored_settings(self) -> dict[str, Any]:
        """Returns every setting that affects the result, as an unfinished run stores them."""
        return {"command": self.name, **by_flag(self)}


@dataclass(kw_only=True)
class ReadingStage(Stage[Returned]):
    """A stage that reads records."""

    argument = ("[FILE]...", "Files, or names of data sets. None, or -, is standard input.")
    # The fields that every record must have.
    needs: ClassVar[tuple[str, ...]] = ()
    # Decides which split a data set's bare name stands for. A command under `eval` need not say.
    purpose: ClassVar[Purpose | None] = None
    # Why it cannot work on agents' runs, if it cannot.
    refuses_runs: ClassVar[str | None] = None

    reading: InputSettings
    task_choice: TaskSettings
    task: ChosenTask = field(init=False)
    # What it does with a problem's images. None if it has no model that they would matter to.
    image_use: ImageUse | None = field(init=False, default=None)

    def __post_init__(self) -> None:
        super().__post_init__()
        self.task = chosen_task(self.task_choice, group_in(self, GraderSettings))
        fill_in(self, "system", self.task.default.system)
        if self.refuses_runs and self.task.takes_turns:
            raise UsageError(f"{self.name} cannot take an agent's task: {self.refuses_runs}")

    def unused(self) -> Unused:
        # A model's code runs in the same kind of sandbox as a task's tests.
        runs_code = group_in(self, SandboxSettings) is not None
        yield from (each for each in unused_by_task(self.task_choice) if not (runs_code and each[0] == "sandbox"))

    def check(self, record: Record) -> None:
        """Raises `RecordError` for a record that the stage cannot use."""
        require(record, *self.needs)

    def reader(self, run: Run, sources: Sequence[Source], check: Check | None = None, *, pools: bool = True) -> Reader:
        """Opens the input, which is checked as it is read. A stage that `pools` records gets no copies."""
        reading = replace(self.reading, limit=None) if self.samples_at_limit else self.reading

        def checked(record: Record) -> None:
            if self.refuses_runs and self.task.needs_an_environment(record):
                raise RecordError(f"{self.name} cannot take an agent's run: {self.refuses_runs}")
            (check or self.check)(record)

        reader = run.reader(sources, self.task, checked, reading)
        reader.image_use = self.image_use
        reader.purpose = "evaluation" if self.name.startswith("eval ") else self.purpose
        if pools:
            reader.drop_copies()
        return reader

    def stored_settings(self) -> dict[str, Any]:
        return super().stored_settings() | dict(self.task.stored)


@dataclass(kw_only=True)
class RecordStage(ReadingStage[Records]):
    """A stage that turns each unit of input into records. Its output streams, keeps its order, and can be resumed.

    A new one needs only `name`, `needs` and `run`.
    """

    # One record; one problem, whose repeats are dropped; or all the solutions of one problem.
    unit: ClassVar[Literal["record", "problem", "solutions"]] = "record"

    output: OutputSettings

    @abstractmethod
    def run(self, units: Iterable[Unit]) -> Finished:
        """Loads any models, and yields each unit with its records. It is not called if nothing is left to do."""

    def prepare(self, run: Run) -> Sequence[Loadable[Any]]:
        """Refuses what it can before any input is read, and returns the models that `run` will load."""
        return ()

    def units(self, reader: Reader) -> Iterable[list[Row]]:
        """Cuts the input into units."""
        if self.unit == "solutions":
            return by_problem(reader)
        return ([row] for row in (first_of_each_problem(reader) if self.unit == "problem" else reader))

    def has_result(self, record: Record) -> bool:
        """Says whether an output record got what the stage is for. A command fails if none did."""
        return True

    def resumable_output(self) -> Path | None:
        return None if self.output.restart else self.output.output

    def execute(self, run: Run, sources: Sequence[Source]) -> Any:
        """Writes the records and returns their file; or, with nowhere to write, returns them lazily, unit by unit."""
        path = self.output.output
        run.outputs.claim(path)
        for option, value in settings_in_use(self):
            if option.affects_result and isinstance(value, Path):
                run.outputs.protect_file(value)
        reader = self.reader(run, sources, pools=self.unit == "solutions")
        models, served = self.prepare(run), served_weights(self)
        if any(model.takes_gpus for model in models):
            reader.spool()  # the stage upstream may need the same GPUs to finish
        if path is None or not names_a_file(path):
            if run.outputs.stdout is None:
                return in_order(finished_units(self, run, reader))
            self._write_stream(run.outputs.stdout, run, reader)
        elif is_stream(path):
            with path.open("ab") as stream, marking_failure(stream, self.name):
                self._write_stream(stream, run, reader)
        else:
            rater = next((model for model in models if isinstance(model, Rater)), None)
            main = rater or next((model for model in models if model.revision), None)
            settings = self.stored_settings() | ({"weights": main.revision} if main else {}) | served
            self._write_file(path.resolve() if path.is_symlink() else path, settings, run, reader, sources)
            return path
        return None

    def _write_stream(self, stream: IO[bytes], run: Run, reader: Reader) -> None:
        any_result = False

        def watched() -> Results:
            nonlocal any_result
            with contextlib.closing(finished_units(self, run, reader)) as results:
                for unit, records in results:
                    any_result = any_result or self._holds_a_result(records)
                    yield unit, records

        for records in run.enter_context(contextlib.closing(in_order(watched()))):
            stream.write(encode(records))
            stream.flush()
        self._require_a_result(run, any_result)

    def _write_file(self, path: Path, settings: Record, run: Run, reader: Reader, sources: Sequence[Source]) -> None:
        with contextlib.closing(FileSink(path, settings, restart=self.output.restart)) as sink:
            runs_a_model, seen = bool(model_names(self)), InputDigest()
            groups = seen.of(self.units(reader)) if runs_a_model else iter(self.units(reader))
            is_comparable = runs_a_model and is_told_by_its_settings(self)
            if (
                is_comparable
                and not (self.output.restart or sink.has_work)
                and (old := finished_run(path, sink.header))
            ):
                groups = run.enter_context(read_ahead(groups, old["units"] + 1))
                if str(seen) == old["input_digest"]:
                    run.keep_earlier_rejects()
                    count(Count.RESUMED, seen.units)
                    return leave_as_finished(path)
            cut = _cut_of(self, reader, sink)
            deque(finished_units(self, run, reader, sink, cut, groups), maxlen=0)
            end = cut.position if cut else None
            self._require_a_result(run, any(map(self._holds_a_result, sink.outputs(end))))
            if sink.would_empty_a_file(end) and not self.output.allow_empty:
                raise PprmctlError(
                    f"there is nothing to write, so {path} is left as it was; did the command before this one fail? "
                    "`allow_empty=True` empties it"
                )
            # What a model wrote earlier in a pipe may be stored nowhere else.
            is_piped = not all(
                isinstance(each, str | os.PathLike) and Path(each).is_file() for each in sources or [STDIN]
            )
            if not (runs_a_model or (is_piped and any(map(names_a_model, next(filter(None, sink.outputs(end)), []))))):
                return run.complete(sink, end)
            about = {"finished": end is None, "units": seen.units, "input_digest": str(seen) if is_comparable else None}
            tokens = sink.ledger.history().tokens.total()
            return run.complete(sink, end, description(self, run, sources or [STDIN], sink.header, tokens, **about))

    def _holds_a_result(self, records: list[Record] | None) -> bool:
        return records is not None and (not records or any(map(self.has_result, records)))

    def _require_a_result(self, run: Run, any_result: bool) -> None:
        had_input = run.counts[Count.READ] or run.counts[Count.RESUMED] or run.rejected
        if had_input and not (any_result or self.output.allow_empty):
            raise PprmctlError(f"no record got a result ({summary()}); `allow_empty=True` accepts that")


def _cut_of(stage: RecordStage, reader: Reader, sink: FileSink | None) -> Cut | None:
    if stage.token_budget is None:
        return None
    if sink and sink.has_work and not sink.ledger.has_history:
        _log.warning("the unfinished run kept no count of its tokens, so `budget=` counts from here on")
    return Cut(Budget(stage.token_budget, sink.ledger if sink else None), reads_on=not reader.may_be_endless)


def finished_units(
    stage: RecordStage,
    run: Run,
    reader: Reader,
    sink: FileSink | None = None,
    cut: Cut | None = None,
    groups: Iterable[list[Row]] | None = None,
) -> Results:
    """Works through a stage's input, within any budget, and yields and counts each unit as it finishes.

    `groups` are the units of `reader`, if the caller has begun to read them.
    """
    count(Count.WRITTEN, 0)
    total, name = None if stage.unit == "solutions" else reader.estimate_count(), unit_name(stage)
    cut = cut or _cut_of(stage, reader, sink)
    with contextlib.closing(run.process(groups or stage.units(reader), stage.run, name, total, sink, cut)) as results:
        for unit, records in results:
            if records is not None:
                count(Count.READ, len(unit.rows))
                count(Count.WRITTEN, len(records))
            yield unit, records
    if cut:
        cut.report(name)


def unit_name(stage: RecordStage) -> str:
    """Returns what progress calls the stage's units."""
    return "records" if stage.unit == "record" else "problems"


def inner_stage(kind: type[RecordStage], *groups: Settings, **keywords: Any) -> RecordStage:
    """Builds a stage that is to run inside another one's run, from the settings in `groups` and further keywords."""
    given = values_of(*groups) | keywords
    return build(kind, {name: value for name, value in given.items() if value is not None})


def run_inner_stage(stage: RecordStage, run: Run, units: Sequence[list[Row]], sink: FileSink) -> None:
    """Runs a stage inside another one's run, on the units that `sink` does not hold."""
    stage.prepare(run)
    deque(run.process(units, stage.run, unit_name(stage), sink=sink), maxlen=0)


def refuse_steps_from(stage: ReadingStage[Any]) -> None:
    """Refuses `steps_from` in a stage whose model writes on from its steps, and so needs all that it wrote."""
    if stage.task_choice.steps_from not in (None, "all"):
        raise UsageError(f"{stage.name} works on all that its model writes; leave out `steps_from=`")
