import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from pprmctl.errors import RecordError, UsageError
from pprmctl.models.generators.generator import Request
from pprmctl.models.generators.model_solver import open_solver, read_examples, solution_request
from pprmctl.models.generators.planning import GeneratorPlan
from pprmctl.models.generators.settings import SamplingSettings
from pprmctl.models.settings import EngineSettings, FormatSettings, ModelSettings, RewardSettings
from pprmctl.pipeline.runner import Run
from pprmctl.pipeline.work import Work, concurrently
from pprmctl.records.fields import Record
from pprmctl.records.signals import Signal, find_signal
from pprmctl.settings import option
from pprmctl.signals.checks.checker import Checker, verify_solutions
from pprmctl.signals.combining.settings import OtherRaterSettings
from pprmctl.signals.lookup import plan_beside
from pprmctl.solving.repairer import Repairer, known_sound_start
from pprmctl.stages.dry_runs import AskingStage
from pprmctl.stages.options import SignalSettings
from pprmctl.tasks.settings import GraderSettings


@dataclass(kw_only=True)
class RepairStage(AskingStage):
    """Sample each solution again from just before its first failed step.

    After `filter`, it goes on from the steps that were kept.

    New steps are judged by verify's checks, or by --reward-model. A chat API that cannot continue a reply is shown
    the sound steps, and asked for the rest.

    Example: pprmctl repair -m Qwen/Qwen2.5-Math-7B-Instruct samples.jsonl | pprmctl eval accuracy

    >>> wrong = {"problem": "1+2+3", "answer": "6", "steps": ["1+2=3", "3+3=7"]}
    >>> [repaired] = pprmctl.repair([wrong], model=MODEL, attempts=2, max_tokens=32)
    >>> repaired["steps"][0], repaired["original"]["steps"]
    ('1+2=3', ['1+2=3', '3+3=7'])
    """

    main_flags = ("--model", "--reward-model", "--attempts", "--output")
    image_use = "shown"
    needs = ("problem", "steps")

    model: ModelSettings
    signal: SignalSettings
    reward: RewardSettings | None
    layout: FormatSettings
    others: OtherRaterSettings
    sampling: SamplingSettings
    engine: EngineSettings
    grading: GraderSettings
    attempts: int = option("Tries before settling for the longest sound prefix.", default=5, at_least=1)

    def _signal_of(self, record: Record) -> Signal | None:
        if record.get("kept") is not None and not self.signal.signal:
            if any(index >= len(record["steps"]) for index in record["kept"]):
                raise RecordError("field `kept` names a step beyond the last; run `pprmctl filter` again")
            return None
        # A step that few other solutions share is unusual, and not thereby wrong.
        offered = {**record, "step_consistency": None} if record.get("step_checks") else record
        return find_signal(offered, self.signal.signal, self.signal.threshold, "step_checks")

    def check(self, record: Record) -> None:
        super().check(record)
        if signal := self._signal_of(record):
            signal.values(record)

    def prepare(self, run: Run, wait_for_input: Callable[[], None]) -> None:
        self.refuse_steps_from()
        if self.others.combine_with and not self.reward:
            raise UsageError("`combine_with=` adds raters to a reward model; name that with `reward_model=`")
        self._policy = GeneratorPlan(self.model, self.engine, wait_for_input)
        self._rating = (
            plan_beside(self._policy, self.reward, self.others, self.layout, None, wait_for_input)
            if self.reward
            else None
        )

    @cached_property
    def _examples(self) -> list[Record]:
        return read_examples(self.sampling, self.task)

    def planned_requests(self, unit: list[Record]) -> list[Request]:
        """Plans the first attempt. If only a reward model could find the failure, it is assumed to be halfway."""
        record, signal = unit[0], self._signal_of(unit[0])
        if signal or record.get("kept") is not None:
            start = known_sound_start(record, signal)
        elif self.reward:
            start = tuple(record["steps"][: len(record["steps"]) // 2])
        else:
            start = known_sound_start(verify_solutions(unit, peers=0)[0], Signal("step_checks"))
        return [] if start is None else [solution_request(self.task, self.sampling, self._examples, record, start)]

    def recorded_settings(self) -> dict[str, Any]:
        return self.recorded_without(*(() if self.reward else [self.layout]))

    @contextlib.contextmanager
    def work(self) -> Iterator[Work]:
        async def repair(solution: list[Record]) -> list[Record]:
            return [await repairer.repair(solution[0], self._signal_of(solution[0]))]

        given = self.signal.threshold if self.reward else None
        with (
            self._rating.start() if self._rating else Checker(peers=0, workers=1) as rater,
            open_solver(self._policy, self.task, self.sampling, self.grading) as solver,
        ):
            repairer = Repairer(solver, rater, rater.good_from if given is None else given, self.attempts)
            yield concurrently(repair, solver.problems_in_flight(1))
