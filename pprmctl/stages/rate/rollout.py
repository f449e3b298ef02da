import contextlib
import logging
import math
import random
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from pprmctl.errors import UsageError
from pprmctl.files.reading import Reader, Source
from pprmctl.models.language_model import language_model
from pprmctl.models.loadable import Loadable
from pprmctl.models.settings import EngineSettings, ModelSettings, SamplingSettings
from pprmctl.models.solver import open_solver
from pprmctl.pipeline.budget import least_room
from pprmctl.pipeline.file_sink import Unit
from pprmctl.pipeline.lazy_records import Records
from pprmctl.pipeline.runner import Run
from pprmctl.pipeline.work import Finished, concurrently
from pprmctl.records.fields import Record, Row, check_signal_name
from pprmctl.records.signals import Signal, has_opinion
from pprmctl.settings import Unused, dry_run_option, needing, option
from pprmctl.signals.judges.sharing import shared_by_units
from pprmctl.signals.lookup import rater_beside
from pprmctl.signals.rater_settings import GuideSettings
from pprmctl.signals.rollouts.problem_search import search_problem, search_units
from pprmctl.signals.rollouts.simulation import forecast
from pprmctl.signals.settings import QSettings, SearchSettings
from pprmctl.stages.calls import Input, Model, StrPath, run_stage
from pprmctl.stages.dry_runs import dry_units
from pprmctl.stages.options import field_option, grouped_option
from pprmctl.stages.stage import NO_ENVIRONMENT, RecordStage, refuse_steps_from
from pprmctl.tasks.grading import require_problem
from pprmctl.tasks.settings import GraderSettings

_log = logging.getLogger(__name__)
_SIMULATED_PROBLEMS = 16


def rollout(
    records: Input,
    *,
    model: Model,
    reward_model: Model | None = None,
    budget: int | None = None,
    k: int | None = None,
    searches: int | None = None,
    locate: str | None = None,
    max_tokens: int | None = None,
    dry_run: bool | None = None,
    output: StrPath | None = None,
    **settings: Any,
) -> Records:
    """Label steps by how often continuations from them end right; adds step_values.

    Given problems, it samples solutions and searches some of the wrong ones. Given solutions, it labels those. If they
    have a rater's scores, or --reward-model gives them some, rollouts go only where doubt remains.

    It finds the step after which success becomes rare, so a slip that the model goes on to correct is no error.

    Example: pprmctl rollout -m Qwen/Qwen2.5-Math-7B-Instruct problems.jsonl -o tree.jsonl

    `settings` takes the other flags of `pprmctl rollout --help` as keywords. With `dry_run=True`, the result is the
    dictionary that the command prints.

    >>> tree = list(pprmctl.rollout([{"problem": "1+2+3", "answer": "6"}], model=MODEL, k=4, max_tokens=32))
    >>> [(solution["branch"], "step_values" in solution) for solution in tree[:4]]
    [(0, True), (0, True), (0, True), (0, True)]
    """
    return run_stage(
        RolloutStage,
        records,
        model=model,
        reward_model=reward_model,
        budget=budget,
        k=k,
        searches=searches,
        locate=locate,
        max_tokens=max_tokens,
        dry_run=dry_run,
        output=output,
        **settings,
    )


@dataclass(kw_only=True)
class RolloutStage(RecordStage):
    """Searches many problems' trees at once."""

    name = "rollout"
    refuses_runs = NO_ENVIRONMENT
    image_use = "shown"
    purpose = "labelling"
    unit = "problem"

    model: ModelSettings
    search: SearchSettings
    guide: GuideSettings | None
    sampling: SamplingSettings
    q: QSettings
    engine: EngineSettings
    grading: GraderSettings
    field: str = field_option("step_values")
    grouped: bool = grouped_option()
    dry_run: bool = dry_run_option("an estimate of the tokens and of the labels that they buy")
    solution_tokens: int | None = option(
        "For --dry-run: a solution's usual length. Default: 512, or half of a given --max-tokens.",
        default=None,
        at_least=1,
        affects_result=False,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        check_signal_name(self.field, "step_values")
        if (self.search.max_tokens_per_problem or math.inf) < (most := least_room(self.sampling.max_tokens)):
            raise UsageError(f"`max_tokens_per_problem=` leaves no room for one solution of {most:,} tokens; raise it")

    def unused(self) -> Unused:
        yield from super().unused()
        yield from self.engine.unused_in_sampling(shares_loading=self.guide is not None)
        if self.search.is_adaptive:
            yield from needing("`locate='bisect'` or `locate='every'`", QSettings)
        else:
            yield from needing("`locate='adaptive'`", GuideSettings)
        if not self.search.searches:
            yield from needing("`searches=` above 0", QSettings)
        if not self.dry_run:
            yield from needing("`dry_run=True`", "solution_tokens")

    def check(self, record: Record) -> None:
        require_problem(self.task, record)

    def units(self, reader: Reader) -> Iterable[list[Row]]:
        return search_units(reader, grouped=self.grouped)

    def prepare(self, run: Run) -> list[Loadable[Any]]:
        refuse_steps_from(self)
        self._policy = language_model(self.model, self.engine, must_continue=True)
        self._rater = rater_beside(self._policy, self.model, self.guide) if self.guide else None
        return [self._policy, *([self._rater] if self._rater else [])]

    def has_result(self, record: Record) -> bool:
        return has_opinion(Signal.of(record, self.field).values(record))

    def run(self, units: Iterable[Unit]) -> Finished:
        with (
            self._rater or contextlib.nullcontext() as rater,
            open_solver(self._policy, self.task, self.sampling, self.grading) as solver,
        ):
            shared = shared_by_units(rater) if rater else None

            async def searched(given: list[Record]) -> list[Record]:
                return await search_problem(given, solver, self.search, self.q, self.field, shared)

            yield from concurrently(units, searched, solver.problems_in_flight(self.search.usual_request))

    def _estimate(self, problems: Iterable[list[Record]]) -> Record:
        sampled: list[list[Record]] = []
        generator, seen = random.Random(0), 0
        for seen, records in enumerate(problems, 1):  # a reservoir, so that every problem has the same chance
            if (place := seen - 1 if seen <= _SIMULATED_PROBLEMS else generator.randrange(seen)) < _SIMULATED_PROBLEMS:
                sampled[place : place + 1] = [records]
        most = self.sampling.max_tokens
        usual, searches = (
            self.solution_tokens or max(least_room(most) // 2, 1),
            (self.search, replace(self.search, searches=0)),
        )
        whole, roots = (forecast(sampled, usual, most, settings, self.q) for settings in searches)
        budget = self.sampling.budget
        bought = min(seen, int(budget // whole.tokens)) if budget and whole.tokens else seen
        tokens, labels, errors = (round(bought * each) for each in (whole.tokens, whole.labels, whole.errors))
        _log.info(
            "about %s tokens for %s labelled solutions of %s problems, if the model solves each only some of the time",
            *(f"{each:,}" for each in (tokens, labels, bought)),
        )
        return {
            "problems": bought,
            "tokens": tokens,
            "labels": labels,
            "errors_located": errors,
            "tokens_per_problem": round(whole.tokens),
            "tokens_without_searches": round(bought * roots.tokens),
            "solution_tokens": usual,
        }

    def execute(self, run: Run, sources: Sequence[Source]) -> Any:
        if not self.dry_run:
            return super().execute(run, sources)
        return run.outputs.write_object(None, self._estimate(dry_units(self, run, sources)))
