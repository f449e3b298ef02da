from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from pprmctl.models.language_model import language_model
from pprmctl.models.loadable import Loadable
from pprmctl.models.settings import EngineSettings, ModelSettings, SamplingSettings
from pprmctl.models.solver import open_solver
from pprmctl.pipeline.file_sink import Unit
from pprmctl.pipeline.lazy_records import Records
from pprmctl.pipeline.runner import Run
from pprmctl.pipeline.work import Finished, concurrently
from pprmctl.records.fields import Record
from pprmctl.settings import Unused
from pprmctl.signals.lookup import rater_beside
from pprmctl.signals.rater_settings import GuideSettings
from pprmctl.solving.guided_search import GuidedSearch
from pprmctl.solving.settings import BeamSettings
from pprmctl.stages.calls import Input, Model, StrPath, run_stage
from pprmctl.stages.stage import NO_ENVIRONMENT, RecordStage, refuse_steps_from
from pprmctl.tasks.settings import GraderSettings


def search(
    records: Input,
    *,
    model: Model,
    reward_model: Model,
    candidates: int | None = None,
    beams: int | None = None,
    method: str | None = None,
    output: StrPath | None = None,
    **settings: Any,
) -> Records:
    """Solve each problem step by step, keeping the steps that a reward model scores highest.

    Example: pprmctl search -m Qwen/Qwen2.5-7B-Instruct --reward-model prm/ math500 | pprmctl eval accuracy

    `settings` takes the other flags of `pprmctl search --help` as keywords.

    >>> problems = [{"problem": "1+2+3", "answer": "6"}]
    >>> [solution] = pprmctl.search(problems, model=MODEL, reward_model="prm/", candidates=4, max_tokens=32)
    >>> len(solution["step_scores"]) == len(solution["steps"])
    True
    """
    return run_stage(
        SearchStage,
        records,
        model=model,
        reward_model=reward_model,
        candidates=candidates,
        beams=beams,
        method=method,
        output=output,
        **settings,
    )


@dataclass(kw_only=True)
class SearchStage(RecordStage):
    """Runs a policy and the rater that guides it."""

    name = "search"
    refuses_runs = NO_ENVIRONMENT
    image_use = "shown"
    needs = ("problem",)
    unit = "problem"

    model: ModelSettings
    guide: GuideSettings
    beam: BeamSettings
    sampling: SamplingSettings
    engine: EngineSettings
    grading: GraderSettings

    def unused(self) -> Unused:
        yield from super().unused()
        yield from self.engine.unused_in_sampling(shares_loading=True)

    def prepare(self, run: Run) -> list[Loadable[Any]]:
        refuse_steps_from(self)
        self.sampling.leave_room_for_a_stop()
        self._policy = language_model(self.model, self.engine, must_continue=True)
        self._rater = rater_beside(self._policy, self.model, self.guide)
        return [self._policy, self._rater]

    def run(self, units: Iterable[Unit]) -> Finished:
        with self._rater as rater, open_solver(self._policy, self.task, self.sampling, self.grading) as solver:
            searcher = GuidedSearch(solver, rater, self.beam)

            async def solved(problem: list[Record]) -> list[Record]:
                return [await searcher.solve(problem[0])]

            width = self.beam.searches * self.beam.beams * self.beam.candidates
            yield from concurrently(units, solved, solver.problems_in_flight(width))
