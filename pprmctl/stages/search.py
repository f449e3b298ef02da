import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from pprmctl.models.generators.model_solver import open_solver
from pprmctl.models.generators.planning import GeneratorPlan
from pprmctl.models.generators.settings import SamplingSettings
from pprmctl.models.settings import EngineSettings, FormatSettings, ModelSettings, PackingSettings, RewardSettings
from pprmctl.pipeline.runner import Run
from pprmctl.pipeline.work import Work, concurrently
from pprmctl.records.fields import Record
from pprmctl.signals.combining.settings import OtherRaterSettings
from pprmctl.signals.lookup import plan_beside
from pprmctl.solving.guided_search import GuidedSearch
from pprmctl.solving.settings import BeamSettings
from pprmctl.stages.stage import RecordStage
from pprmctl.tasks.settings import GraderSettings


@dataclass(kw_only=True)
class SearchStage(RecordStage):
    """Solve each problem step by step, keeping the steps that a reward model scores highest.

    Example: pprmctl search -m Qwen/Qwen2.5-7B-Instruct --reward-model prm/ math500 | pprmctl eval accuracy

    >>> problems = [{"problem": "1+2+3", "answer": "6"}]
    >>> [solution] = pprmctl.search(problems, model=MODEL, reward_model="prm/", candidates=4, max_tokens=32)
    >>> len(solution["step_scores"]) == len(solution["steps"])
    True
    """

    main_flags = ("--model", "--reward-model", "--candidates", "--beams", "--method", "--output")
    image_use = "shown"
    needs = ("problem",)
    unit = "problem"

    model: ModelSettings
    reward: RewardSettings
    layout: FormatSettings
    others: OtherRaterSettings
    beam: BeamSettings
    sampling: SamplingSettings
    engine: EngineSettings
    packing: PackingSettings
    grading: GraderSettings

    def prepare(self, run: Run, wait_for_input: Callable[[], None]) -> None:
        self.refuse_steps_from()
        self.sampling.leave_room_for_a_stop()
        self._policy = GeneratorPlan(self.model, self.engine, wait_for_input)
        self._policy.require_continuing()
        self._rating = plan_beside(self._policy, self.reward, self.others, self.layout, self.packing, wait_for_input)

    def recorded_settings(self) -> dict[str, Any]:
        return super().recorded_settings() | {"weights": self._rating.revision}

    @contextlib.contextmanager
    def work(self) -> Iterator[Work]:
        async def solve(problem: list[Record]) -> list[Record]:
            return [await searcher.solve(problem[0])]

        with self._rating.start() as rater, open_solver(self._policy, self.task, self.sampling, self.grading) as solver:
            searcher = GuidedSearch(solver, rater, self.beam)
            width = self.beam.searches * self.beam.beams * self.beam.candidates
            yield concurrently(solve, solver.problems_in_flight(width))
