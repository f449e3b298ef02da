from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from pprmctl.errors import RecordError
from pprmctl.files.reading import Source
from pprmctl.models.language_model import language_model
from pprmctl.models.loadable import Loadable
from pprmctl.models.settings import EngineSettings, ModelSettings, SamplingSettings
from pprmctl.models.solver import open_solver, read_examples, solution_request
from pprmctl.pipeline.file_sink import Unit
from pprmctl.pipeline.lazy_records import Records
from pprmctl.pipeline.runner import Run
from pprmctl.pipeline.work import Finished, concurrently
from pprmctl.records.fields import Record, Steps
from pprmctl.records.signals import Signal, find_ranking_signal
from pprmctl.settings import Unused, option
from pprmctl.signals.checker import Checker, verify_solutions
from pprmctl.signals.lookup import rater_beside
from pprmctl.signals.rater import Rater
from pprmctl.signals.rater_settings import GuideSettings
from pprmctl.solving.repairer import Repairer, known_sound_start
from pprmctl.stages.calls import Input, Model, StrPath, run_stage
from pprmctl.stages.dry_runs import EstimateSettings, dry_units
from pprmctl.stages.options import SignalSettings
from pprmctl.stages.stage import NO_ENVIRONMENT, RecordStage, refuse_steps_from
from pprmctl.tasks.settings import GraderSettings


def repair(
    records: Input,
    *,
    model: Model,
    reward_model: Model | None = None,
    attempts: int | None = None,
    output: StrPath | None = None,
    **settings: Any,
) -> Records:
    """Sample each solution again from just before its first failed step.

    After `filter`, it goes on from the steps that were kept.

    New steps are judged by verify's checks, or by --reward-model. A chat API that cannot continue a reply is shown
    the sound steps, and asked for the rest.

    Example: pprmctl repair -m Qwen/Qwen2.5-Math-7B-Instruct samples.jsonl | pprmctl eval accuracy

    `settings` takes the other flags of `pprmctl repair --help` as keywords. With `dry_run=True`, the result is the
    dictionary that the command prints.

    >>> wrong = {"problem": "1+2+3", "answer": "6", "steps": ["1+2=3", "3+3=7"]}
    >>> [repaired] = pprmctl.repair([wrong], model=MODEL, attempts=2, max_tokens=32)
    >>> repaired["steps"][0], repaired["original"]["steps"]
    ('1+2=3', ['1+2=3', '3+3=7'])
    """
    return run_stage(
        RepairStage, records, model=model, reward_model=reward_model, attempts=attempts, output=output, **settings
    )


@dataclass(kw_only=True)
class RepairStage(RecordStage):
    """Runs a policy, and the rater that judges its new steps."""

    name = "repair"
    refuses_runs = NO_ENVIRONMENT
    image_use = "shown"
    needs = ("problem", "steps")

    model: ModelSettings
    signal: SignalSettings
    guide: GuideSettings | None
    sampling: SamplingSettings
    engine: EngineSettings
    grading: GraderSettings
    estimate: EstimateSettings
    attempts: int = option("Tries before settling for the longest sound prefix.", default=5, at_least=1)

    def unused(self) -> Unused:
        yield from super().unused()
        yield from self.engine.unused_in_sampling(shares_loading=self.guide is not None)

    def _signal_of(self, record: Record) -> Signal | None:
        if record.get("kept") is not None and not self.signal.signal:
            if any(index >= len(record["steps"]) for index in record["kept"]):
                raise RecordError("field `kept` names a step beyond the last; run `pprmctl filter` again")
            return None
        # Its failures are those of the checks, which give way to any other signal.
        offered = {**record, "step_consistency": None} if record.get("step_checks") else record
        return find_ranking_signal(offered, self.signal.signal, self.signal.threshold, "step_checks")

    def check(self, record: Record) -> None:
        super().check(record)
        if signal := self._signal_of(record):
            signal.values(record)

    def prepare(self, run: Run) -> list[Loadable[Any]]:
        refuse_steps_from(self)
        self._policy = language_model(self.model, self.engine)
        if self.guide is None:
            self._rater: Rater = Checker(peers=0, workers=1)
            return [self._policy]
        self._rater = rater_beside(self._policy, self.model, self.guide)
        return [self._policy, self._rater]

    def run(self, units: Iterable[Unit]) -> Finished:
        with self._rater as rater, open_solver(self._policy, self.task, self.sampling, self.grading) as solver:
            given = self.signal.threshold if self.guide else None
            repairer = Repairer(solver, rater, rater.good_from if given is None else given, self.attempts)

            async def repaired(solution: list[Record]) -> list[Record]:
                return [await repairer.repair(solution[0], self._signal_of(solution[0]))]

            yield from concurrently(units, repaired, solver.problems_in_flight(1))

    def _expected_start(self, solution: Record) -> Steps | None:
        """The steps that the first attempt continues. A failure that only a reward model can find counts as halfway."""
        if (signal := self._signal_of(solution)) or solution.get("kept") is not None:
            return known_sound_start(solution, signal)
        if self.guide:
            return tuple(solution["steps"][: len(solution["steps"]) // 2])
        [checked] = verify_solutions([solution], peers=0)
        return known_sound_start(checked, Signal.of(checked, "step_checks"))

    def execute(self, run: Run, sources: Sequence[Source]) -> Any:
        if not self.estimate.dry_run:
            return super().execute(run, sources)
        request = partial(solution_request, self.task, self.sampling, read_examples(self.sampling, self.task))
        starts = ((solution, self._expected_start(solution)) for [solution] in dry_units(self, run, sources))
        units = ((1, [] if start is None else [request(solution, start)]) for solution, start in starts)
        estimate = self.estimate.tokens_of(units, self.model, self.engine, self.token_budget)
        return run.outputs.write_object(None, estimate)
