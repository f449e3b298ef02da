"""CCPO's self-play: rounds of sampling, verifying, pairing and training, each against the model of the round before.

Each process samples and verifies its share of the problems with an engine of its own. Every stage leaves its files in
round-N/, and goes on from them after a kill.
"""

import contextlib
import logging
import shutil
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import orjson

from pprmctl.errors import PprmctlError
from pprmctl.files.atomic import whole_file
from pprmctl.files.writing import encode
from pprmctl.hashing import derive_seed, digest
from pprmctl.models.devices import release_memory
from pprmctl.models.settings import ModelSettings
from pprmctl.pipeline.resuming import FileSink
from pprmctl.records.counts import Count, count, counting
from pprmctl.records.fields import Record, Row
from pprmctl.signals.checks.checker import CONSISTENCY
from pprmctl.training.policy.inputs import identity
from pprmctl.training.policy.offline import train_on_pairs, usable_pairs
from pprmctl.training.policy.pairing import Pairing
from pprmctl.training.policy.rewards import rating_processes, reward_field
from pprmctl.training.policy.run import Run
from pprmctl.training.policy.schedule import Schedule
from pprmctl.training.policy.settings import LostAnswer
from pprmctl.training.policy.trends import Metrics, summarise
from pprmctl.training.policy.weights import in_folder
from pprmctl.training.world import without_launcher_environment

_log = logging.getLogger(__name__)
# What pairing dropped or changed. It is stored so that a resumed run reports it too; the first release wrote none.
_COUNTS = "counts.json"

# Runs a stage on the units that the sink does not hold yet.
StageCall = Callable[[list[list[Row]], FileSink], None]


@dataclass(frozen=True)
class RoundStages:
    """The stages that a round calls. `sample` first takes the policy and the round's seed."""

    sample: Callable[[ModelSettings, int, list[list[Row]], FileSink], None]
    rate: StageCall


def _read(path: Path) -> list[Record]:
    with path.open("rb") as file:
        return [orjson.loads(line) for line in file]


class _Round:
    def __init__(self, run: Run, number: int, policy: ModelSettings, stages: RoundStages) -> None:
        self._run, self._number, self._policy, self._stages = run, number, policy, stages
        self.folder = run.folder / f"round-{number}"

    def _resumable(
        self, name: str, groups: Sequence[list[Record]], stage: StageCall, identify: Callable[[list[Record]], str]
    ) -> list[list[Record]]:
        """This process's solutions after a stage, by problem."""
        n, path = self._run.recipe.n, self.folder / "shares" / f"{name}.jsonl"
        if not path.exists():
            with contextlib.closing(FileSink(path, {}, identify=identify)) as sink:
                stage([[Row(record, str(path)) for record in group] for group in groups], sink)
                sink.complete()
        solutions = _read(path)
        return [solutions[start : start + n] for start in range(0, len(solutions), n)]

    def _solutions(self, problems: Sequence[Record]) -> list[list[Record]]:
        run, world, task = self._run, self._run.world, self._run.base.task
        policy = replace(self._policy, device=str(world.device))
        sample = partial(self._stages.sample, policy, derive_seed(run.recipe.update.seed, self._number))
        units, name = [[problem] for problem in world.share(problems)], f"sampled-{world.rank}-of-{world.size}"
        with without_launcher_environment():
            samples = self._resumable(name, units, sample, lambda unit: digest([identity(unit[0], task)]))
        if (raters := rating_processes(run.recipe, world)) < world.size:
            samples = list(world.share(world.gather(samples), among=raters))
        if world.rank >= raters:
            return []
        return self._resumable(f"verified-{world.rank}-of-{raters}", samples, self._stages.rate, digest)

    def _write(self, solutions: list[Record], counts: Counter[str], pairs: list[Record]) -> None:
        """The pairs go last, since they show that the round's play is over."""
        for name, records in (("solutions.jsonl", solutions), (_COUNTS, [dict(counts)]), ("pairs.jsonl", pairs)):
            with whole_file(self.folder / name) as file:
                file.write(encode(records))
        shutil.rmtree(self.folder / "shares")

    def _summary(self) -> Metrics:
        solutions = _read(self.folder / "solutions.jsonl")
        return summarise(solutions, reward_field(solutions[0]) or CONSISTENCY)

    def _paired(
        self, groups: list[list[Record]], pairing: Pairing, lost_answer: LostAnswer
    ) -> tuple[list[Record], Counter[str]]:
        """Every process's pairs, and the sum of what they counted."""
        world = self._run.world
        with counting() as counts, pairing.started():
            pairs = [pair for group in groups if (pair := pairing(group, lost_answer))]
        return world.gather(pairs), sum(world.gather([counts]), Counter[str]())

    def _report_counts(self, pairs: int) -> None:
        counts = Counter(_read(path)[0] if (path := self.folder / _COUNTS).exists() else {})
        for label, times in counts.items():
            count(Count(label), times)
        whole = counts[Count.WHOLE_WINNERS]
        if self._run.recipe.algorithm.lost_answer == "drop" and (whole or counts[Count.LOST_ANSWERS] > pairs):
            outcome = "every winner, so they are trained on whole" if whole else "most winners, whose pairs are dropped"
            _log.warning(
                "in round %d the filter took the answer of %s; calibrate with a higher alpha or a better signal, or "
                "add `lost_answer='whole'`",
                self._number,
                outcome,
            )

    def play(self, problems: Sequence[Record], pairing: Pairing) -> tuple[list[Record], Metrics]:
        """The round's pairs, and the summary of its solutions."""
        world, lost_answer = self._run.world, self._run.recipe.algorithm.lost_answer
        if not world.from_first((self.folder / "pairs.jsonl").exists):
            own = self._solutions(problems)
            pairs, counts = self._paired(own, pairing, lost_answer)
            if not pairs and lost_answer == "drop":  # a strict filter may trust no answer at all
                pairs, counts = self._paired(own, pairing, "whole")
            solutions = world.gather([solution for group in own for solution in group])
            world.from_first(lambda: self._write(solutions, counts, pairs))
        summary = world.from_first(self._summary)
        pairs = usable_pairs(self._run, world.from_first(lambda: _read(self.folder / "pairs.jsonl")))
        world.from_first(lambda: self._report_counts(len(pairs)))
        return pairs, {"round": self._number, "pairs": len(pairs), **summary}


def _last_finished(folder: Path) -> int:
    return max((int(path.parent.name.removeprefix("round-")) for path in folder.glob("round-*/model")), default=0)


def _close_round(run: Run, number: int) -> None:
    folder = run.folder / f"round-{number}"
    (folder / "model.writing").rename(folder / "model")
    if not run.recipe.watch.keep_rounds:
        shutil.rmtree(run.folder / f"round-{number - 1}" / "model", ignore_errors=True)


def self_play(run: Run, problems: Sequence[Record], stages: RoundStages, pairing: Pairing) -> int:
    """Plays the rounds, writes the last one's model in `run.folder`, and returns the number of updates."""
    recipe, world = run.recipe, run.world
    finished = world.from_first(lambda: _last_finished(run.folder))
    policy, updates = recipe.model, 0
    for number in range(1, recipe.algorithm.rounds + 1):
        current = _Round(run, number, policy, stages)
        pairs, summary = current.play(problems, pairing)
        if not pairs:
            reason = f"no problem of round {number} has a winner and a loser"
            if number == 1:
                raise PprmctlError(
                    f"{reason}, so no model was written. A winner needs a final answer, and steps that pass; "
                    f"read {current.folder / 'solutions.jsonl'}, then change `n=`, `max_tokens=` or `reward_model=`, "
                    "and add `restart=True`"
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
        count(Count.ROUNDS)
        count(Count.PAIRS, len(pairs))
    world.from_first(lambda: shutil.copytree(policy.model, run.folder, dirs_exist_ok=True))
    return updates


def drop_round_models(folder: Path) -> None:
    """Removes each round's own model from a finished run."""
    for model in folder.glob("round-*/model"):
        shutil.rmtree(model)
