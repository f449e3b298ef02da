"""Keeps what an evaluation's models have done until its result is out, so that the same command can resume.

The work lies in FILE.partial.runs/ beside an `-o FILE`, or else in the user's cache. Each model's run is an unfinished
file of records there, named by a digest of its settings and its input, so another evaluation never meets it.
"""

import contextlib
import shutil
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from pprmctl.errors import PprmctlError
from pprmctl.files.atomic import is_stream
from pprmctl.files.large_tests import cache_folder
from pprmctl.files.reading import Source
from pprmctl.hashing import digest
from pprmctl.keywords import settings_in_use
from pprmctl.pipeline.budget import Budget
from pprmctl.pipeline.cut import Cut
from pprmctl.pipeline.file_sink import FileSink, Unit
from pprmctl.pipeline.headers import run_header
from pprmctl.pipeline.outputs import names_a_file, restart_option
from pprmctl.pipeline.run_file import finished_run, leave_as_finished
from pprmctl.pipeline.runner import Run
from pprmctl.pipeline.work import Finished
from pprmctl.records.counts import Count
from pprmctl.records.fields import Record, Row
from pprmctl.settings import Settings
from pprmctl.signals.rater_settings import names_a_server
from pprmctl.stages.results import Result, ResultSettings, show_on_a_terminal
from pprmctl.stages.run_identity import InputDigest, description, is_told_by_its_settings, model_names, served_weights
from pprmctl.stages.stage import Stage
from pprmctl.tasks.lookup import object_file

_SECONDS_IN_THE_CACHE = 30 * 24 * 3600
_OTHER_OUTPUTS = ("predictions", "plot")


@dataclass(frozen=True)
class RestartSettings(Settings):
    """Whether an evaluation that runs a model begins again."""

    title = "Input and output"

    restart: bool = restart_option()


class _AlreadyFinishedError(Exception):
    pass


class KeptWork:
    """The work of one evaluation's models. Use it as a context manager around the whole evaluation.

    The block ends early, and sets `earlier_result`, if `-o FILE` turns out to hold the result of the same run.
    """

    def __init__(
        self, stage: Stage[Result], run: Run, sources: Sequence[Source], shown: ResultSettings, again: RestartSettings
    ) -> None:
        self._stage, self._run, self._sources, self._shown, self._restart = stage, run, sources, shown, again.restart
        is_a_file = shown.output and names_a_file(shown.output) and not is_stream(shown.output)
        self._output = shown.output.resolve() if shown.output and is_a_file else None
        self._models, self._input, self._sinks = model_names(stage), InputDigest(), list[FileSink]()
        self._can_resume, self._earlier_tokens = bool(self._models) and is_told_by_its_settings(stage), 0
        self._in_use = {declared.name: value for declared, value in settings_in_use(stage)}
        self.earlier_result: Result = {}

    def __enter__(self) -> Self:
        # Stored settings hold a file's checksum, which for an output would tell each run from the last.
        own = {f"--{name}": self._in_use.get(name) for name in (*_OTHER_OUTPUTS, "output", "limit", "budget")}
        self._header = (
            run_header(self._stage.stored_settings() | own | served_weights(self._stage)) if self._models else {}
        )
        return self

    def take_input(self, rows: Iterable[Row]) -> None:
        """Notes the rows that the models are to work on, and ends the evaluation if it has been done before."""
        for _ in self._input.of([row] for row in rows):
            pass
        # Which rater is served or written in a file, and what a harness's own tasks hold, are not in the settings.
        is_named = not any(names_a_server(name) or object_file(name) for name in self._models)
        if self._restart or not (self._output and self._can_resume and is_named) or self._in_use.get("include_path"):
            return
        others = [path for name in _OTHER_OUTPUTS if (path := self._in_use.get(name))]
        earlier = finished_run(self._output, self._header)
        if earlier and earlier["input_digest"] == str(self._input) and all(path.is_file() for path in others):
            self._run.keep_earlier_rejects()
            leave_as_finished(self._output, *others)
            self.earlier_result = earlier["result"]
            show_on_a_terminal(self._run, self._shown, self.earlier_result)
            raise _AlreadyFinishedError

    def _folder(self) -> Path:
        if self._output:
            return Path(f"{self._output}.partial.runs")
        for old in (folder := cache_folder("evaluations")).iterdir():
            if old.stat().st_mtime < time.time() - _SECONDS_IN_THE_CACHE:
                shutil.rmtree(old, ignore_errors=True)
        return folder

    def _sink(self, settings: dict[str, Any], units: Sequence[list[Row]]) -> FileSink | None:
        """None if nothing can be kept: the cache may be read-only, or the same evaluation may be running twice."""
        if self._can_resume:
            key = digest(run_header(settings), [digest([row.record for row in rows]) for rows in units])
            with contextlib.suppress(OSError, PprmctlError):
                self._sinks.append(FileSink(self._folder() / key / "records", {}, restart=self._restart))
                return self._sinks[-1]
        return None

    def results(
        self,
        settings: dict[str, Any],
        units: Sequence[list[Row]],
        work: Callable[[Iterable[Unit]], Finished],
        unit_name: str,
        budget: int | None = None,
    ) -> tuple[list[list[Record]], Cut | None]:
        """Has one model work on the units that it has not done, and returns each unit's records up to any budget."""
        sink = self._sink(settings, units)
        cut = None if budget is None else Cut(Budget(budget, sink.ledger if sink else None))
        self._earlier_tokens += sink.ledger.history().tokens.total() if sink else 0
        finished = self._run.process(units, work, unit_name, sink=sink, cut=cut)
        found = {unit.position: records for unit, records in finished if records and not sink}
        found |= sink.outputs_by_position() if sink else {}
        end = len(units) if cut is None or cut.position is None else cut.position
        return [found.get(position, []) for position in range(end)], cut

    def described(self, result: Result) -> Record | None:
        """Returns what goes into the FILE.run.json of the result, if a model had a part in it."""
        if not self._models:
            return None
        tokens = self._earlier_tokens + self._run.counts[Count.TOKENS]
        about = {"finished": True, "input_digest": str(self._input) if self._can_resume else None, "result": result}
        return description(self._stage, self._run, self._sources, self._header, tokens, **about)

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> bool:
        for sink in self._sinks:
            sink.close()
            if failure is None or not sink.has_work:
                shutil.rmtree(sink.path.parent, ignore_errors=True)
        with contextlib.suppress(OSError):
            if self._output and self._sinks:
                self._folder().rmdir()
        return failure is _AlreadyFinishedError
