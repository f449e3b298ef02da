import contextlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from pprmctl.files.reading import Reader, Source
from pprmctl.isolation.sandbox import Sandbox
from pprmctl.isolation.settings import SandboxSettings
from pprmctl.models.generator import Request
from pprmctl.models.language_model import language_model
from pprmctl.models.loadable import Loadable
from pprmctl.models.settings import BudgetSettings, EngineSettings, ModelSettings
from pprmctl.pipeline.file_sink import Unit
from pprmctl.pipeline.grouping import by_problem
from pprmctl.pipeline.lazy_records import Records
from pprmctl.pipeline.runner import Run
from pprmctl.pipeline.work import Finished
from pprmctl.records.counts import Count, count
from pprmctl.records.fields import Record, Row, check_signal_name
from pprmctl.records.provenance import related_field
from pprmctl.settings import Unused, needing
from pprmctl.signals.checker import CONSISTENCY, Checker
from pprmctl.signals.code_checker import CodeChecker, translation_request
from pprmctl.signals.rater import Rater
from pprmctl.signals.settings import TranslationSettings, VerifySettings
from pprmctl.stages.calls import Input, Model, StrPath, run_stage
from pprmctl.stages.dry_runs import EstimateSettings, dry_units
from pprmctl.stages.options import field_option, grouped_option
from pprmctl.stages.stage import RecordStage
from pprmctl.tasks.task import Task


def verify(
    records: Input,
    *,
    model: Model | None = None,
    task: str | Task | type[Task] | None = None,
    output: StrPath | None = None,
    **settings: Any,
) -> Records:
    """Check the calculations in each step; adds step_checks, step_failures, step_support and step_consistency.

    It needs no model. With -m, a model also turns each step into assertions, which run in a sandbox. With
    --task physics it also checks unit conversions and arithmetic with units.

    With --as NAME the fields are NAME_checks, NAME_failures, NAME_support and NAME.

    Example: pprmctl verify solutions.jsonl | pprmctl show

    `settings` takes the other flags of `pprmctl verify --help` as keywords. With `dry_run=True`, the result is the
    dictionary that the command prints.

    >>> [checked] = pprmctl.verify([{"problem": "How many melons?", "steps": ["3 * 4 = 12", "7 * 8 = 54"]}])
    >>> checked["step_checks"], checked["step_failures"]
    ([1, 0], [None, '7 x 8 is 56, not 54'])
    """
    return run_stage(VerifyStage, records, model=model, task=task, output=output, **settings)


@dataclass(kw_only=True)
class VerifyStage(RecordStage):
    """Checks each problem's solutions together, since they support each other."""

    name = "verify"
    needs = ("steps",)
    unit = "solutions"

    verifying: VerifySettings
    model: ModelSettings | None
    translation: TranslationSettings
    engine: EngineSettings
    spending: BudgetSettings
    isolation: SandboxSettings
    estimate: EstimateSettings
    field: str = field_option(CONSISTENCY)
    grouped: bool = grouped_option()

    def unused(self) -> Unused:
        yield from super().unused()
        if self.model is None:
            yield from needing("`model=`", TranslationSettings, EngineSettings, SandboxSettings, EstimateSettings)
            yield from needing("`model=`", BudgetSettings)
        else:
            yield from needing("the checks alone, which run without `model=`", "workers")
            yield from self.engine.unused_in_sampling()

    def units(self, reader: Reader) -> Iterable[list[Row]]:
        return by_problem(reader, grouped=self.grouped)

    def prepare(self, run: Run) -> list[Loadable[Any]]:
        check_signal_name(self.field, CONSISTENCY)
        if self.model is None:
            return []
        self._sandbox = run.enter_context(Sandbox(self.isolation))
        self._translator = language_model(self.model, self.engine, chat=True)
        return [self._translator]

    def run(self, units: Iterable[Unit]) -> Finished:
        with contextlib.ExitStack() as stack:
            if self.model is None:
                checker: Rater = Checker(self.verifying.peers, self.verifying.workers, self.task)
            else:
                generator = stack.enter_context(self._translator)
                checker = CodeChecker(generator, self._sandbox, self.translation, self.verifying.peers, self.task)
            finished = stack.enter_context(checker).rate_units(units, self.field)
            for unit, records in stack.enter_context(contextlib.closing(finished)):
                if isinstance(records, list):
                    count(Count.FAILED_CHECKS, sum(0 in each[related_field(self.field, "checks")] for each in records))
                yield unit, records

    def _requests(self, solutions: list[Record]) -> list[Request]:
        prefixes = {tuple(each["steps"][: index + 1]) for each in solutions for index in range(len(each["steps"]))}
        return [translation_request(self.translation, solutions[0].get("problem") or "", steps) for steps in prefixes]

    def execute(self, run: Run, sources: Sequence[Source]) -> Any:
        if not (self.estimate.dry_run and self.model):
            return super().execute(run, sources)
        units = ((len(solutions), self._requests(solutions)) for solutions in dry_units(self, run, sources))
        estimate = self.estimate.tokens_of(units, self.model, self.engine, self.token_budget, chat=True)
        return run.outputs.write_object(None, estimate)
