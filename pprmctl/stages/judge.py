import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

from pprmctl.files.images import ImageUse
from pprmctl.models.generators.generator import Request
from pprmctl.models.generators.planning import GeneratorPlan
from pprmctl.models.settings import EngineSettings, ModelSettings
from pprmctl.pipeline.runner import Run
from pprmctl.pipeline.work import Work
from pprmctl.records.fields import Record, check_signal_name
from pprmctl.records.signals import has_opinion
from pprmctl.signals.judge.reviews import load_template
from pprmctl.signals.judge.voting import Judge, review_request
from pprmctl.signals.settings import JudgeSettings
from pprmctl.signals.verifiers.yes_no import yes_no_request
from pprmctl.stages.dry_runs import AskingStage
from pprmctl.stages.options import field_option


@dataclass(kw_only=True)
class JudgeStage(AskingStage):
    """Have a language model review each solution's steps; adds step_verdicts and judged_label.

    Example: pprmctl judge -m Qwen/Qwen2.5-72B-Instruct --votes 8 samples.jsonl | pprmctl select-pairs

    >>> [judged] = pprmctl.judge([{"problem": "1+2+3", "steps": ["1+2=3", "3+3=7"]}], model=MODEL, max_tokens=16)
    >>> len(judged["step_verdicts"])
    2
    """

    main_flags = ("--model", "--style", "--votes", "--base-url", "--output")
    needs = ("problem", "steps")
    chat = True

    model: ModelSettings
    judging: JudgeSettings
    engine: EngineSettings
    field: str = field_option("step_verdicts")

    def use_of_images(self) -> ImageUse:
        return "unseen" if self.judging.style == "yes-no" else "shown"

    def prepare(self, run: Run, wait_for_input: Callable[[], None]) -> None:
        check_signal_name(self.field, "step_verdicts")
        load_template(self.judging.style, self.judging.template)
        self.plan = GeneratorPlan(self.model, self.engine, wait_for_input, chat=self.chat)

    @cached_property
    def _template(self) -> str:
        return load_template(self.judging.style, self.judging.template)

    def planned_requests(self, unit: list[Record]) -> list[Request]:
        problem, steps = unit[0]["problem"], unit[0]["steps"]
        if self.judging.style == "yes-no" or not steps:
            return [yes_no_request(problem, steps[: index + 1]) for index in range(len(steps))]
        return [review_request(self.judging, self._template, unit[0])]

    def has_result(self, record: Record) -> bool:
        return has_opinion(record[self.field])

    @contextlib.contextmanager
    def work(self) -> Iterator[Work]:
        with self.plan.start() as generator:
            yield Judge(generator, **vars(self.judging)).as_work(self.field)
