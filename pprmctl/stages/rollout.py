import contextlib
import logging
import math
import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from pprmctl.errors import UsageError
from pprmctl.files.reading import Reader, Source
from pprmctl.models.generators.model_solver import open_solver
from pprmctl.models.generators.planning import GeneratorPlan
from pprmctl.models.generators.settings import SamplingSettings
from pprmctl.models.settings import EngineSettings, ModelSettings
from pprmctl.pipeline.runner import Run
from pprmctl.pipeline.work import Work, concurrently
from pprmctl.records.counts import Count, count
from pprmctl.records.fields import Record, Row, check_signal_name
from pprmctl.records.signals import has_opinion
from pprmctl.settings import Unused, needing, option
from pprmctl.signals.rollouts.simulation import simulated_tokens
from pprmctl.signals.rollouts.tree_search import search_problem, search_units
from pprmctl.signals.settings import QSettings, SearchSettings
from pprmctl.stages.options import field_option, grouped_option
from pprmctl.stages.stage import RecordStage
from pprmctl.tasks.long_thinking import thinking_steps
from pprmctl.tasks.settings import GraderSettings

_log = logging.getLogger(__name__)
_SIMULATED_PROBLEMS = 16


@dataclass(kw_only=True)
class RolloutStage(RecordStage):
    """Label steps by how often solutions that are continued from them end right; adds step_values.

    Given problems, it writes their root samples and every searched path. Given solutions, it labels those.

    Bisection assumes that no step recovers from an error. For a model that corrects itself, use --locate every.

    Example: pprmctl rollout -m Qwen/Qwen2.5-Math-7B-Instruct problems.jsonl -o tree.jsonl

    >>> tree = list(pprmctl.rollout([{"problem": "1+2+3", "answer": "6"}], model=MODEL, k=4, max_tokens=32))
    >>> sum(solution["branch"] == 0 for solution in tree), "step_values" in tree[0]
    (4, True)
    """

    main_flags = (
        "--model",
        "--rollouts",
        "--searches",
        "--locate",
        "--max-tokens",
        "--base-url",
        "--dry-run",
        "--output",
    )
    image_use = "shown"
    unit = "problem"
    returns_dict_with = "dry_run"

    model: ModelSettings
    search: SearchSettings
    sampling: SamplingSettings
    q: QSettings
    engine: EngineSettings
    grading: GraderSettings
    field: str = field_option("step_values")
    grouped: bool = grouped_option()
    dry_run: bool = option(
        "Load no model, and print an estimate of the tokens as one JSON object.", default=False, affects_result=False
    )
    solution_tokens: int | None = option(
        "For --dry-run: a solution's usual length. Default: half of --max-tokens.",
        default=None,
        at_least=1,
        affects_result=False,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        check_signal_name(self.field, "step_values")
        if (self.search.max_tokens_per_problem or math.inf) < (most := self.sampling.max_tokens):
            raise UsageError(f"`max_tokens_per_problem=` leaves no room for one solution of `max_tokens={most}`")

    def unused(self) -> Unused:
        yield from super().unused()
        if not self.search.searches:
            yield from needing("`searches=` above 0", QSettings)
        if not self.dry_run:
            yield from needing("`dry_run=True`", "solution_tokens")

    def check(self, record: Record) -> None:
        self.task.check_problem(record)

    def count_output(self, records: list[Record]) -> None:
        if self.search.locate != "every":
            count(Count.BISECTED_THINKING, sum(thinking_steps(record["steps"]) > 0 for record in records))

    def units(self, reader: Reader) -> Iterable[list[Row]]:
        return search_units(reader, grouped=self.grouped)

    def prepare(self, run: Run, wait_for_input: Callable[[], None]) -> None:
        self.refuse_steps_from()
        self._plan = GeneratorPlan(self.model, self.engine, wait_for_input)
        self._plan.require_continuing()

    def has_result(self, record: Record) -> bool:
        return has_opinion(record[self.field])

    @contextlib.contextmanager
    def work(self) -> Iterator[Work]:
        with open_solver(self._plan, self.task, self.sampling, self.grading) as solver:
            search = partial(search_problem, solver=solver, settings=self.search, q=self.q, field=self.field)
            yield concurrently(search, solver.problems_in_flight(self.search.usual_request))

    def _estimate(self, problems: Iterable[list[Row]]) -> Record:
        sampled: list[list[Record]] = []
        generator, seen = random.Random(0), 0
        for seen, rows in enumerate(problems, 1):  # a reservoir, so that every problem has the same chance
            if (place := seen - 1 if seen <= _SIMULATED_PROBLEMS else generator.randrange(seen)) < _SIMULATED_PROBLEMS:
                sampled[place : place + 1] = [[row.record for row in rows]]
        most = self.sampling.max_tokens
        usual, searches = self.solution_tokens or max(most // 2, 1), (self.search, replace(self.search, searches=0))
        whole, roots = (simulated_tokens(sampled, usual, most, settings, self.q) for settings in searches)
        _log.info(
            "about %s tokens, if the model solves every problem only some of the time", f"{round(seen * whole):,}"
        )
        estimate = {"problems": seen, "tokens": round(seen * whole), "tokens_per_problem": round(whole)}
        return {**estimate, "tokens_without_searches": round(seen * roots), "solution_tokens": usual}

    def execute(self, run: Run, sources: Sequence[Source]) -> Any:
        if not self.dry_run:
            return super().execute(run, sources)
        return run.outputs.write_object(None, self._estimate(self.units(self.reader(run, sources))))
