"""The classes that commands derive from.

A stage is a dataclass. Its fields are its own settings and groups of shared ones. Its docstring is its manual: prose,
a line that starts with `Example:` for the shell, and a doctest for Python.
"""

import contextlib
import inspect
import shlex
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any, ClassVar, Literal, Self, TypeVar

from pprmctl.errors import PprmctlError, UsageError
from pprmctl.files.atomic import is_stream
from pprmctl.files.images import ImageUse
from pprmctl.files.reading import Check, Reader, Source
from pprmctl.files.settings import InputSettings
from pprmctl.files.writing import encode
from pprmctl.pipeline.earlier_defaults import earlier_defaults
from pprmctl.pipeline.grouping import by_problem, first_of_each_problem
from pprmctl.pipeline.outputs import names_a_file
from pprmctl.pipeline.resuming import FileSink
from pprmctl.pipeline.runner import Results, Run, in_order
from pprmctl.pipeline.settings import OutputSettings
from pprmctl.pipeline.work import Work
from pprmctl.records.counts import Count, count, summary
from pprmctl.records.fields import Record, Row, require
from pprmctl.settings import (
    Declaration,
    Settings,
    all_options,
    build,
    by_flag,
    given_settings,
    groups_of,
    name_of,
    options_of,
    refuse_unused,
    without_logins,
)
from pprmctl.tasks.lookup import file_checksum
from pprmctl.tasks.settings import GraderSettings, TaskSettings
from pprmctl.tasks.user_grader import chosen_task

Other = TypeVar("Other", bound="ReadingStage")


@dataclass(kw_only=True)
class Stage(Declaration, ABC):
    """One command: its settings, and what it does with them."""

    # The placeholder and the help of its arguments; None if it reads no input.
    argument: ClassVar[tuple[str, str] | None] = None
    # The flags that most uses need, by their long names. Help lists them first.
    main_flags: ClassVar[tuple[str, ...]] = ()
    # The type that its Python function returns; and the switch, if any, with which that is one dictionary instead.
    returns: ClassVar[str] = "dict[str, Any]"
    returns_dict_with: ClassVar[str | None] = None

    @abstractmethod
    def execute(self, run: Run, sources: Sequence[Source]) -> Any:
        """Runs the stage. It prints to the run's standard output if there is one, and returns what Python gets."""

    @classmethod
    def called_with(cls, keywords: dict[str, Any]) -> Self:
        """Builds the stage from a caller's keywords. A run that it resumes keeps the defaults that it began with."""
        given = given_settings(cls, keywords)
        refuse_unused(stage := build(cls, given | earlier_defaults(all_options(cls), keywords)), given)
        return stage

    @classmethod
    def command(cls) -> str:
        """Returns the command's name as it is typed."""
        return cls.__module__.rpartition(".")[2].replace("eval_", "eval ").replace("_", "-")

    @classmethod
    def manual(cls) -> tuple[list[str], list[str], list[str]]:
        """Splits the docstring into its paragraphs of prose, its shell examples and its Python examples."""
        blocks = (inspect.getdoc(cls) or "").split("\n\n")
        shell = [" ".join(block.split()[1:]) for block in blocks if block.startswith("Example: ")]
        prose = [" ".join(block.split()) for block in blocks if not block.startswith(("Example: ", ">>>"))]
        return prose, shell, [block for block in blocks if block.startswith(">>>")]

    def command_line(self) -> str:
        """Returns the command with the flags that change its result, where they are not at their defaults."""
        words = ["pprmctl", *self.command().split()]
        for group in (self, *self.groups().values()):
            for declared in (each for each in options_of(type(group)) if each.affects_result):
                value, (on, _, off) = getattr(group, declared.name), declared.flags[-1].partition("/")
                if value in (declared.default, None) or declared.name in ("output", "system"):
                    continue
                for each in value if declared.repeats else [value]:
                    named = str(each) if isinstance(each, int | float) else without_logins(name_of(each))
                    words += [on if each else off] if isinstance(each, bool) else [on, named]
        return shlex.join(words)

    def groups(self) -> dict[str, Settings]:
        """Returns the groups of settings that are in use, by their fields' names."""
        return {name: group for name in groups_of(type(self)) if (group := getattr(self, name)) is not None}


@dataclass(kw_only=True)
class ReadingStage(Stage):
    """A stage that reads records. Deriving from this directly makes the whole input its unit."""

    argument = ("[FILE]...", "Files, or names of data sets. None, or -, is standard input.")
    # The fields that every record must have.
    needs: ClassVar[tuple[str, ...]] = ()
    # What it does with a problem's images. None if it has no model that they would matter to.
    image_use: ClassVar[ImageUse | None] = None

    reading: InputSettings
    task_choice: TaskSettings

    def __post_init__(self) -> None:
        super().__post_init__()
        self._grading: GraderSettings | None = getattr(self, "grading", None)
        self.task = chosen_task(self.task_choice, self._grading)
        for name, group in self.groups().items():
            if getattr(group, "system", "") is None:
                setattr(self, name, replace(group, system=self.task.system))  # type: ignore[call-arg]

    def refuse_steps_from(self) -> None:
        """Refuses `steps_from` in a stage whose model writes on from its steps, and so needs all that it wrote."""
        if self.task.steps_from not in (None, "all"):
            raise UsageError(f"{self.command()} works on all that its model writes; leave out `steps_from=`")

    def check(self, record: Record) -> None:
        """Raises `RecordError` for a record that the stage cannot use."""
        require(record, *self.needs)

    def reader(self, run: Run, sources: Sequence[Source], check: Check | None = None) -> Reader:
        """Opens the input, which is validated and checked as it is read."""
        reader = run.reader(sources, self.task, check or self.check, self.reading)
        reader.image_use = self.use_of_images()
        if self.pools_records:
            reader.count_repeats()
        return reader

    def use_of_images(self) -> ImageUse | None:
        """Returns `image_use`. A stage whose use depends on its settings overrides this."""
        return self.image_use

    @property
    def pools_records(self) -> bool:
        """Whether the result for one record depends on the others, so that duplicates would change it."""
        return True

    def recorded_task(self) -> dict[str, str]:
        """Returns the task, and any grader of the user's, as a run records them among its settings."""

        def described(name: str, given: object) -> str:
            return f"{name} (checksum {checksum})" if (checksum := file_checksum(given)) else name

        recorded = {"--task": described(self.task.name, self.task_choice.task)}
        if self._grading and (function := self.task.grade_function):
            name = getattr(function, "__name__", type(function).__name__)
            recorded["--grader"] = described(name, self._grading.grader)
        return recorded

    def another(self, stage: type[Other], *groups: Settings, **keywords: Any) -> Other:
        """Builds a stage for this one to call, with this task, the settings in `groups` and further keywords."""
        shared = {o.name: getattr(group, o.name) for group in groups for o in options_of(type(group))}
        return build(stage, given_settings(stage, {**shared, "task": self.task, **keywords}))


@dataclass(kw_only=True)
class RecordStage(ReadingStage):
    """A stage that turns each unit of input into records. Its output streams, keeps its order, and can be resumed."""

    returns = "Records"
    # One record; one problem, whose repeats are dropped; or all the solutions of one problem.
    unit: ClassVar[Literal["record", "problem", "solutions"]] = "record"
    grouped = False
    _any_result = False

    output: OutputSettings

    def prepare(self, run: Run, wait_for_input: Callable[[], None]) -> None:
        """Refuses what it can, such as a mistyped model, before any input is read. It loads no weights."""

    @abstractmethod
    def work(self) -> AbstractContextManager[Work]:
        """Loads what the stage needs, and gives its function from a unit to records, wrapped by `pipeline.work`."""

    def units(self, reader: Reader) -> Iterable[list[Row]]:
        """Cuts the input into units."""
        if self.unit == "solutions":
            return by_problem(reader, grouped=self.grouped)
        return ([row] for row in (first_of_each_problem(reader) if self.unit == "problem" else reader))

    def recorded_settings(self) -> dict[str, Any]:
        """Returns all that decides the result. An unfinished run resumes only if none of it has changed."""
        return {"command": self.command(), **by_flag(*self.groups().values(), self), **self.recorded_task()}

    def recorded_without(self, *unused: Settings) -> dict[str, Any]:
        """Returns the usual recorded settings, less those of groups that have no effect on this run."""
        left_out = by_flag(*unused)
        return {name: value for name, value in RecordStage.recorded_settings(self).items() if name not in left_out}

    @property
    def pools_records(self) -> bool:
        return self.unit == "solutions"

    def has_result(self, record: Record) -> bool:
        """Says whether an output record got what the stage is for. A command fails if none did."""
        return True

    def _is_fruitful(self, records: list[Record] | None) -> bool:
        return records is not None and (not records or any(map(self.has_result, records)))

    def _require_a_result(self, run: Run) -> None:
        had_input = run.counts[Count.READ] or run.counts[Count.RESUMED] or run.rejected
        if had_input and not (self._any_result or self.output.allow_empty):
            raise PprmctlError(f"no record got a result ({summary()}); `allow_empty=True` accepts that")

    def count_output(self, records: list[Record]) -> None:
        """Adds to the summary what one unit's output shows."""

    def apply(self, run: Run, units: Sequence[list[Row]], sink: FileSink | None = None) -> list[list[Record]]:
        """Runs the stage inside another one's run, and returns the records of each unit that `sink` does not hold."""
        self.prepare(run, lambda: None)
        results = run.process(units, self.work, self._unit_name, sink=sink)
        return [records or [] for _, records in sorted(results, key=lambda result: result[0].position)]

    @property
    def _unit_name(self) -> str:
        return "records" if self.unit == "record" else "problems"

    def results(self, run: Run, reader: Reader, sink: FileSink | None = None) -> Results:
        """Works through the input, and yields and counts each unit as it finishes."""
        count(Count.WRITTEN, 0)
        total = None if self.unit == "solutions" else reader.estimate_count()
        with contextlib.closing(run.process(self.units(reader), self.work, self._unit_name, total, sink)) as results:
            for unit, records in results:
                self._any_result = self._any_result or self._is_fruitful(records)
                if records is not None:
                    self.count_output(records)
                    count(Count.READ, len(unit.rows))
                    count(Count.WRITTEN, len(records))
                yield unit, records

    def _write_to(self, stream: IO[bytes], run: Run, reader: Reader) -> None:
        for records in run.enter_context(contextlib.closing(in_order(self.results(run, reader)))):
            stream.write(encode(records))
            stream.flush()
        self._require_a_result(run)

    def _write_file(self, path: Path, run: Run, reader: Reader) -> None:
        with contextlib.closing(FileSink(path, self.recorded_settings(), restart=self.output.restart)) as sink:
            for _ in self.results(run, reader, sink):
                pass
            self._any_result = self._any_result or any(map(self._is_fruitful, sink.outputs()))
            self._require_a_result(run)
            if sink.would_empty_a_file() and not self.output.allow_empty:
                raise PprmctlError(
                    f"there is nothing to write, so {path} is left as it was; did the command before this one fail? "
                    "`allow_empty=True` empties it"
                )
            run.complete(sink)

    def execute(self, run: Run, sources: Sequence[Source]) -> Generator[list[Record]] | Path | Record | None:
        """Writes the records and returns their file; or, with nowhere to write, returns them lazily, unit by unit."""
        path = self.output.output
        run.outputs.claim(path)
        for group in (self, *self.groups().values()):
            for value in (getattr(group, o.name) for o in options_of(type(group)) if o.affects_result):
                if isinstance(value, Path):
                    run.outputs.protect_file(value)
        reader = self.reader(run, sources)
        self.prepare(run, reader.spool)
        if path is None or not names_a_file(path):
            if run.outputs.stdout is None:
                return in_order(self.results(run, reader))
            self._write_to(run.outputs.stdout, run, reader)
        elif is_stream(path):
            self._write_to(run.enter_context(path.open("ab")), run, reader)
        else:
            self._write_file(path.resolve() if path.is_symlink() else path, run, reader)
            return path
        return None
