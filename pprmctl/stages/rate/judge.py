from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from pprmctl.files.reading import Source
from pprmctl.keywords import settings_in_use
from pprmctl.models.generator import Request
from pprmctl.models.language_model import language_model
from pprmctl.models.loadable import Loadable
from pprmctl.models.settings import BudgetSettings, EngineSettings, ModelSettings
from pprmctl.pipeline.file_sink import Unit
from pprmctl.pipeline.lazy_records import Records
from pprmctl.pipeline.runner import Run
from pprmctl.pipeline.work import Finished
from pprmctl.records.fields import Record, check_signal_name
from pprmctl.records.observations import path_of
from pprmctl.records.signals import has_opinion
from pprmctl.settings import Unused
from pprmctl.signals.judges.judge import Judge, load_template, review_request
from pprmctl.signals.judges.yes_no import yes_no_request
from pprmctl.signals.settings import JudgeSettings
from pprmctl.stages.calls import Input, Model, StrPath, run_stage
from pprmctl.stages.dry_runs import EstimateSettings, dry_units
from pprmctl.stages.options import field_option
from pprmctl.stages.stage import RecordStage


def judge(
    records: Input,
    *,
    model: Model,
    style: str | None = None,
    votes: int | None = None,
    base_url: str | Sequence[str] | None = None,
    output: StrPath | None = None,
    **settings: Any,
) -> Records:
    """Have a language model review each solution's steps; adds step_verdicts and judged_label.

    Example: pprmctl judge -m Qwen/Qwen2.5-72B-Instruct --votes 8 samples.jsonl | pprmctl select-pairs

    `settings` takes the other flags of `pprmctl judge --help` as keywords. With `dry_run=True`, the result is the
    dictionary that the command prints.

    >>> [judged] = pprmctl.judge([{"problem": "1+2+3", "steps": ["1+2=3", "3+3=7"]}], model=MODEL, max_tokens=16)
    >>> len(judged["step_verdicts"])
    2
    """
    return run_stage(
        JudgeStage, records, model=model, style=style, votes=votes, base_url=base_url, output=output, **settings
    )


@dataclass(kw_only=True)
class JudgeStage(RecordStage):
    """Asks a judge about many solutions at once."""

    name = "judge"
    needs = ("problem", "steps")

    model: ModelSettings
    judging: JudgeSettings
    engine: EngineSettings
    spending: BudgetSettings
    estimate: EstimateSettings
    field: str = field_option("step_verdicts")

    def __post_init__(self) -> None:
        super().__post_init__()
        check_signal_name(self.field, "step_verdicts")
        self._template = load_template(self.judging.style, self.judging.template)
        self.image_use = "unseen" if self.judging.style == "yes-no" else "shown"

    def unused(self) -> Unused:
        yield from super().unused()
        yield from self.engine.unused_in_sampling()

    def prepare(self, run: Run) -> list[Loadable[Any]]:
        self._language_model = language_model(self.model, self.engine, chat=True)
        return [self._language_model]

    def run(self, units: Iterable[Unit]) -> Finished:
        with self._language_model as generator:
            in_use = {declared.name: value for declared, value in settings_in_use(self.judging)}
            yield from Judge(generator, **in_use).rate_units(units, self.field)

    def has_result(self, record: Record) -> bool:
        return has_opinion(record[self.field])

    def _requests(self, solution: Record) -> list[Request]:
        problem, steps = solution["problem"], path_of(solution)
        if self.judging.style == "yes-no" or not steps:
            return [yes_no_request(problem, steps[: index + 1]) for index in range(len(steps))]
        return [review_request(self.judging, self._template, solution)]

    def execute(self, run: Run, sources: Sequence[Source]) -> Any:
        if not self.estimate.dry_run:
            return super().execute(run, sources)
        units = ((1, self._requests(solution)) for [solution] in dry_units(self, run, sources))
        estimate = self.estimate.tokens_of(units, self.model, self.engine, self.token_budget, chat=True)
        return run.outputs.write_object(None, estimate)
