"""`--algo ccpo`: rounds of sampling, verifying, pairing and training, each against the model of the round before.

Each process samples and verifies its share of the problems with an engine of its own. Every stage leaves its files in
round-N/, and goes on from them after a kill.
"""

import contextlib
import logging
import shutil
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import orjson

from pprmctl.errors import PprmctlError
from pprmctl.files.atomic import whole_file
from pprmctl.hashing import derive_seed
from pprmctl.models.devices import release_memory
from pprmctl.models.generators.language_model import SamplerPlan
from pprmctl.models.generators.model_solver import open_solver
from pprmctl.models.generators.solver import sample_solutions
from pprmctl.models.settings import EngineSettings, ModelSettings
from pprmctl.pipeline.concurrency import run_concurrently
from pprmctl.pipeline.resuming import FileSink
from pprmctl.pipeline.sinks import Task, encode
from pprmctl.records.fields import Record, Row, Tally
from pprmctl.signals.checks.checker import Verifier
from pprmctl.signals.checks.consistency import CONSISTENCY
from pprmctl.signals.checks.settings import VerifySettings
from pprmctl.signals.reward_model.planning import ScorerPlan
from pprmctl.signals.reward_model.scorer import WINDOW
from pprmctl.solving.settings import SamplingSettings
from pprmctl.training.launch import without_launcher_environment
from pprmctl.training.policy.offline import train_on_pairs, usable_pairs
from pprmctl.training.policy.rewards import scoring
from pprmctl.training.policy.run import Run
from pprmctl.training.policy.schedule import Schedule
from pprmctl.training.policy.trends import Metrics, summarise
from pprmctl.training.policy.weights import in_folder
from pprmctl.training.policy.winner_filter import Keep
from pprmctl.training.policy.winners import best_and_worst

_log = logging.getLogger(__name__)

# Takes a problem's task and its output.
Finish = Callable[[Task, list[Record]], None]


def _read(path: Path) -> list[Record]:
    with path.open("rb") as file:
        return [orjson.loads(line) for line in file]


def _in_groups(solutions: list[Record], n: int) -> list[list[Record]]:
    return [solutions[start : start + n] for start in range(0, len(solutions), n)]


class _Round:
    def __init__(self, run: Run, number: int, policy: ModelSettings, plan: ScorerPlan | None) -> None:
        self._run, self._number, self._policy, self._plan = run, number, policy, plan
        self.folder = run.folder / f"round-{number}"

    def _resumable(
        self, name: str, groups: Sequence[list[Record]], work: Callable[[list[Task], Finish], None]
    ) -> list[Record]:
        """This process's output of a stage. `work` gets the problems that no earlier run finished."""
        world, journal = self._run.world, self._run.journal
        path = self.folder / "shares" / f"{name}-{world.rank}-of-{world.size}.jsonl"
        if not path.exists():
            with contextlib.closing(FileSink(path, {}, Tally())) as sink:

                def finish(task: Task, records: list[Record]) -> None:
                    sink.write(task, records)
                    journal.advance()

                tasks = (Task(place, [Row(r, str(path)) for r in group]) for place, group in enumerate(groups))
                if left := list(sink.unfinished(tasks)):
                    journal.count(len(groups), f"problems {name}", len(groups) - len(left))
                    work(left, finish)
                sink.complete()
        return _read(path)

    def _sample(self, tasks: list[Task], finish: Finish) -> None:
        recipe, rollout = self._run.recipe, self._run.recipe.rollout
        seed = derive_seed(recipe.update.seed, self._number)
        sampling = SamplingSettings(
            rollout.temperature, max_tokens=rollout.max_tokens, system=rollout.system, seed=seed
        )
        engine = EngineSettings(rollout.backend, batch_size=rollout.sample_batch_size)
        plan = SamplerPlan(replace(self._policy, device=str(self._run.world.device)), engine)
        plan.lend_devices()  # this process keeps some of the GPU's memory, so vLLM must not count on all of it
        with without_launcher_environment(), open_solver(plan, sampling, self._run.grading, Tally()) as solver:

            async def solve(task: Task) -> None:
                finish(task, await sample_solutions(solver, task.records[0], recipe.n))

            run_concurrently(tasks, solve, solver.problems_in_flight(recipe.n))

    def _verify(self, tasks: list[Task], finish: Finish) -> None:
        n = self._run.recipe.n
        settings = VerifySettings(workers=self._run.grading.grade_workers)
        with scoring(self._plan) as score, Verifier(settings) as verifier:
            size = max(WINDOW // n, 1)
            for start in range(0, len(tasks), size):
                window = tasks[start : start + size]
                groups = [task.records for task in window]
                results = (
                    _in_groups(score([s for g in groups for s in g]), n) if self._plan else verifier.verify(groups)
                )
                for task, solutions in zip(window, results, strict=True):
                    finish(task, solutions)

    def _write(self, solutions: list[Record], pairs: list[Record]) -> None:
        """The pairs go last, since they show that the round's play is over."""
        for name, records in (("solutions.jsonl", solutions), ("pairs.jsonl", pairs)):
            with whole_file(self.folder / name) as file:
                file.write(encode(records))
        shutil.rmtree(self.folder / "shares")

    def play(self, problems: Sequence[Record], keep: Keep | None) -> tuple[list[Record], Metrics]:
        """The round's pairs, and the summary of its solutions."""
        world = self._run.world
        if not world.from_first((self.folder / "pairs.jsonl").exists):
            n = self._run.recipe.n
            samples = self._resumable("sampled", [[problem] for problem in world.share(problems)], self._sample)
            own = self._resumable("verified", _in_groups(samples, n), self._verify)
            pairs = world.gather([pair for group in _in_groups(own, n) if (pair := best_and_worst(group, keep))])
            solutions = world.gather(own)
            world.from_first(lambda: self._write(solutions, pairs))
        signal = "step_rewards" if self._plan else CONSISTENCY
        summary = world.from_first(lambda: summarise(_read(self.folder / "solutions.jsonl"), signal))
        pairs = usable_pairs(self._run, world.from_first(lambda: _read(self.folder / "pairs.jsonl")))
        return pairs, {"round": self._number, "pairs": len(pairs), **summary}


def _last_finished(folder: Path) -> int:
    return max((int(path.parent.name.removeprefix("round-")) for path in folder.glob("round-*/model")), default=0)


def _close_round(run: Run, number: int) -> None:
    folder = run.folder / f"round-{number}"
    (folder / "model.writing").rename(folder / "model")
    if not run.recipe.watch.keep_rounds:
        shutil.rmtree(run.folder / f"round-{number - 1}" / "model", ignore_errors=True)


def self_play(run: Run, problems: Sequence[Record], plan: ScorerPlan | None, keep: Keep | None) -> int:
    """Writes the last round's model in `run.folder`, and gives the number of updates."""
    recipe, world = run.recipe, run.world
    finished = world.from_first(lambda: _last_finished(run.folder))
    policy, updates = recipe.model, 0
    for number in range(1, recipe.algorithm.rounds + 1):
        current = _Round(run, number, policy, plan)
        pairs, summary = current.play(problems, keep)
        if not pairs:
            reason = f"no problem of round {number} has a winner and a loser"
            if number == 1:
                raise PprmctlError(
                    f"{reason}, so no model was written. A winner needs a final answer, and steps that pass; "
                    f"read {current.folder / 'solutions.jsonl'}, then change -n, --max-tokens or --reward-model, "
                    "and add --restart"
                )
            _log.warning("%s, so the model is that of round %d", reason, number - 1)
            break
        accuracy = f", accuracy {summary['accuracy']:.3f}" if "accuracy" in summary else ""
        _log.info("round %d: %s pairs from %s problems%s", number, f"{len(pairs):,}", f"{len(problems):,}", accuracy)
        if number > finished:
            train_on_pairs(run, pairs, policy, current.folder / "model.writing", updates, summary)
            world.from_first(partial(_close_round, run, number))
            release_memory()
        policy = in_folder(policy, current.folder / "model")
        updates += Schedule.of(len(pairs), recipe.update).updates
        run.tally.update({"rounds": 1, "pairs": len(pairs)})
    world.from_first(lambda: shutil.copytree(policy.model, run.folder, dirs_exist_ok=True))
    return updates


def drop_round_models(folder: Path) -> None:
    for model in folder.glob("round-*/model"):
        shutil.rmtree(model)
