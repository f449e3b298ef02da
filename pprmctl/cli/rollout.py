import logging
import random
from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

import typer

from pprmctl.cli.flags import As, Files, Grouped, check_signal_name
from pprmctl.cli.session import Session
from pprmctl.errors import UsageError
from pprmctl.files.settings import InputSettings, OutputSettings
from pprmctl.models.settings import EngineSettings, ModelSettings
from pprmctl.signals.settings import QSettings, SearchSettings
from pprmctl.solving.settings import SamplingSettings
from pprmctl.tasks.settings import GraderSettings

if TYPE_CHECKING:
    from pprmctl.records.fields import Row

_log = logging.getLogger(__name__)

_SIMULATED_PROBLEMS = 16


def _print_estimate(
    session: Session, problems: Iterable[list["Row"]], usual: int, most: int, search: SearchSettings, q: QSettings
) -> None:
    from pprmctl.pipeline.sinks import encode
    from pprmctl.signals.rollouts.simulation import simulated_tokens

    sampled: list[list[Row]] = []
    generator, count = random.Random(0), 0
    for count, rows in enumerate(problems, 1):  # a reservoir, so that every problem has the same chance
        if (place := count - 1 if count <= _SIMULATED_PROBLEMS else generator.randrange(count)) < _SIMULATED_PROBLEMS:
            sampled[place : place + 1] = [rows]
    records = [[row.record for row in rows] for rows in sampled]
    whole, roots = (simulated_tokens(records, usual, most, s, q) for s in (search, replace(search, searches=0)))
    estimate = {"problems": count, "tokens": round(count * whole), "tokens_per_problem": round(whole)}
    session.stdout.write(
        encode([{**estimate, "tokens_without_searches": round(count * roots), "solution_tokens": usual}])
    )
    _log.info("about %s tokens, if the model solves every problem only some of the time", f"{estimate['tokens']:,}")


def rollout(
    session: Session,
    model: ModelSettings,
    search: SearchSettings,
    sampling: SamplingSettings,
    q: QSettings,
    engine: EngineSettings,
    grading: GraderSettings,
    reading: InputSettings,
    output: OutputSettings,
    files: Files = None,
    field: As = "step_values",
    grouped: Grouped = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Load no model, and print an estimate of the tokens as one JSON object.")
    ] = False,
    solution_tokens: Annotated[
        int | None, typer.Option(min=1, help="For --dry-run: a solution's usual length. Default: half of --max-tokens.")
    ] = None,
) -> None:
    """Find wrong steps by Monte Carlo tree search; adds step_values.

    Given problems, it writes their root samples and every searched path. Given solutions, it labels those.

    Example: pprmctl rollout -m Qwen/Qwen2.5-Math-7B-Instruct problems.jsonl -o tree.jsonl
    """
    from pprmctl.signals.rollouts.tree_search import check_searchable, search_problem, search_tasks

    check_signal_name(field, "step_values")
    if (search.max_tokens_per_problem or sampling.max_tokens) < sampling.max_tokens:
        raise UsageError(
            f"--max-tokens-per-problem leaves no room for one solution of --max-tokens {sampling.max_tokens}"
        )
    reader = session.reader(files, check_searchable, reading)
    if dry_run:
        with reader:
            problems = search_tasks(reader, session.tally, grouped=grouped)
            usual = solution_tokens or max(sampling.max_tokens // 2, 1)
            _print_estimate(session, problems, usual, sampling.max_tokens, search, q)
        return
    from pprmctl.models.generators.language_model import SamplerPlan
    from pprmctl.models.generators.model_solver import open_solver

    with session.stage(reader, output, model, search, sampling, q, engine, field=field) as stage:
        plan = SamplerPlan(model, engine, reader.spool)
        if tasks := stage.tasks(
            search_tasks(reader, session.tally, grouped=grouped), "problems", reader.estimate_count()
        ):
            with open_solver(plan, sampling, grading, session.tally) as solver:
                stage.run(
                    tasks,
                    lambda records: search_problem(records, solver, search, q, session.tally, field),
                    solver.problems_in_flight(search.usual_request),
                )
