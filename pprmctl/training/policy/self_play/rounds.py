"""CCPO's self-play: rounds of sampling, verifying, pairing and training, each against the model of the round before.

Each process samples and verifies its share of the problems with an engine of its own. Every stage leaves its files in
round-N/, and goes on from them after a kill.
"""

import contextlib
import logging
import shutil
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import orjson

from pprmctl.errors import PprmctlError
from pprmctl.files.atomic import whole_file
from pprmctl.files.json_text import encode
from pprmctl.hashing import derive_seed, digest
from pprmctl.models.devices.claims import release_memory
from pprmctl.models.settings import ModelSettings
from pprmctl.pipeline.file_sink import FileSink
from pprmctl.pipeline.runner import Progress
from pprmctl.records.counts import Count, count, counting, current_counts
from pprmctl.records.fields import Record, Row
from pprmctl.settings import Settings
from pprmctl.signals.checker import CONSISTENCY
from pprmctl.training.policy.checkpoints import in_folder
from pprmctl.training.policy.episodes import reward_field
from pprmctl.training.policy.inputs import identity
from pprmctl.training.policy.offline.pair_training import train_on_pairs, usable_pairs
from pprmctl.training.policy.run import PolicyRun, Schedule
from pprmctl.training.policy.run_log import Metrics, summarise
from pprmctl.training.policy.self_play.pairing import Pairing
from pprmctl.training.policy.self_play.settings import LostAnswer, SelfPlay
from pprmctl.training.world import without_launcher_environment

_log = logging.getLogger(__name__)
# What pairing dropped or changed is stored in this file, so that a resumed run reports it too. It has these keys.
_COUNTS = "counts.json"
_STORED_COUNTS = {
    "problems without a pair": Count.PROBLEMS_WITHOUT_PAIR,
    "pairs dropped for equal sides": Count.EQUAL_PAIRS,
    "winners shortened by the filter": Count.SHORTENED_WINNERS,
    "pairs dropped as the filter took the winner's answer": Count.LOST_ANSWERS,
    "winners kept whole as the filter took their answer": Count.WHOLE_WINNERS,
    "winners trained on without their answer": Count.CUT_WINNERS,
    "texts shortened for the comparer": Count.SHORTENED_FOR_COMPARING,
    "left unchecked at the limit of time or memory": Count.UNCHECKED,
}


class RunStage(Protocol):
    """Runs `sample`, `verify` or `score` with these settings, on the units that `sink` does not hold yet."""

    def __call__(
        self,
        command: str,
        *groups: Settings,
        units: list[list[Row]],
        sink: FileSink,
        progress: Progress,
        **keywords: Any,
    ) -> None: ...


def _read(path: Path) -> list[Record]:
    with path.open("rb") as file:
        return [orjson.loads(line) for line in file]


class _Round:
    def __init__(self, run: PolicyRun[SelfPlay], number: int, policy: ModelSettings, run_stage: RunStage) -> None:
        self._run, self._number, self._policy, self._run_stage = run, number, policy, run_stage
        self.folder = run.folder / f"round-{number}"

    def _resumable(
        self,
        name: str,
        groups: Sequence[list[Record]],
        stage: Callable[..., None],
        identify: Callable[[list[Record]], str],
    ) -> list[list[Record]]:
        """This process's solutions after a stage, by problem."""
        n, path = self._run.settings.n, self.folder / "shares" / f"{name}.jsonl"
        if not path.exists():
            with contextlib.closing(FileSink(path, {}, identify=identify)) as sink:
                units = [[Row(record, str(path)) for record in group] for group in groups]
                with counting():  # a round has its own metrics
                    stage(units=units, sink=sink, progress=self._run.progress)
                sink.complete()
        solutions = _read(path)
        return [solutions[start : start + n] for start in range(0, len(solutions), n)]

    def _sample(self, **work: Any) -> None:
        run, settings = self._run, self._run.settings
        self._run_stage(
            "sample",
            replace(self._policy, device=str(run.world.device)),
            run.grading,
            n=settings.n,
            temperature=settings.temperature,
            max_tokens=settings.max_tokens,
            system=settings.system,
            backend=settings.backend,
            batch_size=settings.sample_batch_size,
            seed=derive_seed(settings.update.seed, self._number),
            **work,
        )

    def _rate(self, **work: Any) -> None:
        run, settings = self._run, self._run.settings
        if settings.reward is None:
            self._run_stage("verify", peers=settings.supporting_peers, workers=run.grading.grade_workers, **work)
        else:
            groups = (*settings.reward_model_in(run.world, run.model), settings.layout, settings.packing)
            self._run_stage("score", *groups, model=settings.reward.reward_model, **work)

    def _solutions(self, problems: Sequence[Record]) -> list[list[Record]]:
        world, task = self._run.world, self._run.base.task
        units, name = [[problem] for problem in world.share(problems)], f"sampled-{world.rank}-of-{world.size}"
        with without_launcher_environment():
            samples = self._resumable(name, units, self._sample, lambda unit: digest([identity(unit[0], task)]))
        if (raters := self._run.settings.rating_processes(world.size)) < world.size:
            samples = list(world.share(world.gather(samples), among=raters))
        if world.rank >= raters:
            return []
        return self._resumable(f"verified-{world.rank}-of-{raters}", samples, self._rate, digest)

    def _write(self, solutions: list[Record], counts: Counter[str], pairs: list[Record]) -> None:
        """The pairs go last, since they show that the round's play is over."""
        stored = {key: counts[what] for key, what in _STORED_COUNTS.items() if what in counts}
        current_counts().update({what: n for what, n in counts.items() if what not in _STORED_COUNTS.values()})
        for name, records in (("solutions.jsonl", solutions), (_COUNTS, [stored]), ("pairs.jsonl", pairs)):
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
        stored = _read(path)[0] if (path := self.folder / _COUNTS).exists() else {}  # older runs have no such file
        counts = Counter({_STORED_COUNTS[key].value: times for key, times in stored.items() if key in _STORED_COUNTS})
        current_counts().update(counts)
        whole = counts[Count.WHOLE_WINNERS]
        if self._run.settings.lost_answer == "drop" and (whole or counts[Count.LOST_ANSWERS] > pairs):
            outcome = "every winner, so they are trained on whole" if whole else "most winners, whose pairs are dropped"
            _log.warning(
                "in round %d the filter took the answer of %s; calibrate with a higher alpha or a better signal, or "
                "add `lost_answer='whole'`",
                self._number,
                outcome,
            )

    def play(self, problems: Sequence[Record], pairing: Pairing) -> tuple[list[Record], Metrics]:
        """The round's pairs, and the summary of its solutions."""
        world, lost_answer = self._run.world, self._run.settings.lost_answer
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


def _close_round(run: PolicyRun[SelfPlay], number: int) -> None:
    folder = run.folder / f"round-{number}"
    (folder / "model.writing").rename(folder / "model")
    if not run.settings.keep_rounds:
        shutil.rmtree(run.folder / f"round-{number - 1}" / "model", ignore_errors=True)


def self_play(run: PolicyRun[SelfPlay], problems: Sequence[Record], pairing: Pairing, run_stage: RunStage) -> int:
    """Plays the rounds, writes the last one's model in `run.folder`, and returns the number of updates."""
    settings, world = run.settings, run.world
    finished = world.from_first(lambda: _last_finished(run.folder))
    policy, updates = run.model, 0
    for number in range(1, settings.rounds + 1):
        current = _Round(run, number, policy, run_stage)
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
        updates += Schedule.of(len(pairs), settings.update).updates
        count(Count.ROUNDS)
        count(Count.PAIRS, len(pairs))
    world.from_first(lambda: shutil.copytree(policy.model, run.folder, dirs_exist_ok=True))
    return updates


def drop_round_models(folder: Path) -> None:
    """Removes each round's own model from a finished run."""
    for model in folder.glob("round-*/model"):
        shutil.rmtree(model)
