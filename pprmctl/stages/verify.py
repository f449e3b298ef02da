import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from pprmctl.isolation.settings import SandboxSettings
from pprmctl.models.generators.generator import Request
from pprmctl.models.settings import EngineSettings, ModelSettings
from pprmctl.pipeline.runner import Run
from pprmctl.pipeline.work import Work
from pprmctl.records.counts import Count, count
from pprmctl.records.fields import Record, check_signal_name
from pprmctl.records.provenance import companion
from pprmctl.signals.checks.checker import CONSISTENCY, Checker
from pprmctl.signals.checks.settings import TranslationSettings, VerifySettings
from pprmctl.stages.dry_runs import AskingStage
from pprmctl.stages.options import field_option, grouped_option


@dataclass(kw_only=True)
class VerifyStage(AskingStage):
    """Check the calculations in each step; adds step_checks, step_failures, step_support and step_consistency.

    It needs no model. With -m, a model also turns each step into assertions, which run in a sandbox. With
    --task physics it also checks dimensions, unit conversions and conservation balances.

    With --as NAME the fields are NAME_checks, NAME_failures, NAME_support and NAME.

    Example: pprmctl verify solutions.jsonl | pprmctl show

    >>> [checked] = pprmctl.verify([{"problem": "How many melons?", "steps": ["3 * 4 = 12", "7 * 8 = 54"]}])
    >>> checked["step_checks"], checked["step_failures"]
    ([1, 0], [None, '7 x 8 is 56, not 54'])
    """

    main_flags = ("--model", "--task", "--output")
    needs = ("steps",)
    unit = "solutions"
    chat = True

    verifying: VerifySettings
    model: ModelSettings | None
    translation: TranslationSettings
    engine: EngineSettings
    isolation: SandboxSettings
    field: str = field_option(CONSISTENCY)
    grouped: bool = grouped_option()

    def prepare(self, run: Run, wait_for_input: Callable[[], None]) -> None:
        check_signal_name(self.field, CONSISTENCY)
        if self.model:  # these imports would double the start of a run without a model
            from pprmctl.isolation.sandbox import Sandbox
            from pprmctl.models.generators.planning import GeneratorPlan

            self._sandbox = run.enter_context(Sandbox(self.isolation))
            self._plan = GeneratorPlan(self.model, self.engine, wait_for_input, chat=self.chat)

    def recorded_settings(self) -> dict[str, Any]:
        return self.recorded_without(*(() if self.model else (self.translation, self.engine, self.isolation)))

    def planned_requests(self, unit: list[Record]) -> list[Request]:
        from pprmctl.signals.checks.code_checks import translation_request

        prefixes = {tuple(each["steps"][: index + 1]) for each in unit for index in range(len(each["steps"]))}
        return [translation_request(self.translation, unit[0].get("problem") or "", steps) for steps in prefixes]

    def count_output(self, records: list[Record]) -> None:
        count(Count.FAILED_CHECKS, sum(0 in record[companion(self.field, "checks")] for record in records))

    @contextlib.contextmanager
    def work(self) -> Iterator[Work]:
        if self.model is None:
            with Checker(self.verifying.peers, self.verifying.workers, self.task) as checker:
                yield checker.as_work(self.field)
            return
        from pprmctl.signals.checks.code_checks import CodeChecker

        with (
            self._plan.start() as generator,
            CodeChecker(generator, self._sandbox, self.translation, self.verifying.peers, self.task) as checker,
        ):
            yield checker.as_work(self.field)
