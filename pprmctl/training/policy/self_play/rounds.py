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
from pprmctl.models.devices.claims import release_memory, training_dtype
from pprmctl.models.settings import ModelSettings
from pprmctl.pipeline.file_sink import FileSink
from pprmctl.pipeline.runner import Progress
from pprmctl.records.counts import Count, count, counting, current_counts
from pprmctl.records.fields import Record, Row
from pprmctl.settings import Settings
from pprmctl.signals.checker import CONSISTENCY
from pprmctl.training.policy.checkpoints import export, in_folder
from pprmctl.training.policy.collapse import Evidence, Fall
from pprmctl.training.policy.episodes import reward_field
from pprmctl.training.policy.inputs import identity
from pprmctl.training.policy.offline.pair_training import train_on_pairs, usable_pairs
from pprmctl.training.policy.run import Ending, PolicyRun, Schedule, too_many_masked
from pprmctl.training.policy.run_log import Metrics, summarise
from pprmctl.training.policy.self_play.pairing import Pairing
from pprmctl.training.policy.self_play.settings import SelfPlay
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
            max_tokens=settings.training_tokens,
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

    def _paired(self, groups: list[list[Record]], pairing: Pairing) -> tuple[list[Record], Counter[str]]:
        """Every process's pairs, and the sum of what they counted."""
        world, lost_answer = self._run.world, self._run.settings.lost_answer
        with counting() as counts, pairing.started():
            pairs = [pair for group in groups if (pair := pairing(group, lost_answer))]
        return world.gather(pairs), sum(world.gather([counts]), Counter[str]())

    def _counts(self) -> Counter[str]:
        stored = _read(path)[0] if (path := self.folder / _COUNTS).exists() else {}  # older runs have no such file
        return Counter({_STORED_COUNTS[key].value: times for key, times in stored.items() if key in _STORED_COUNTS})

    def without_pairs(self) -> PprmctlError:
        """The error for a first round that has nothing to train on."""
        if self._run.world.from_first(self._counts)[Count.LOST_ANSWERS]:
            return PprmctlError(
                "the filter took the answer of every winner, so no model was written; calibrate with a higher alpha or "
                "a better signal, or add `lost_answer='whole'` to train on those unfiltered, and add `restart=True`"
            )
        return PprmctlError(
            "no problem of round 1 has a winner and a loser, so no model was written. A winner needs a final answer, "
            f"and steps that pass; read {self.folder / 'solutions.jsonl'}, then change `n=`, `max_tokens=` or "
            "`reward_model=`, and add `restart=True`"
        )

    def play(self, problems: Sequence[Record], pairing: Pairing) -> tuple[list[Record], Metrics]:
        """The round's pairs, and the summary of its solutions."""
        world = self._run.world
        if not world.from_first((self.folder / "pairs.jsonl").exists):
            own = [list(map(self._run.settings.with_mask, group)) for group in self._solutions(problems)]
            pairs, counts = self._paired(own, pairing)
            # The round's model lies in a working folder, whose path would soon name nothing.
            author = {"generator": f"the policy before round {self._number}"}
            solutions = world.gather([solution | author for group in own for solution in group])
            world.from_first(lambda: self._write(solutions, counts, pairs))
        summary = world.from_first(self._summary)
        pairs = usable_pairs(self._run, world.from_first(lambda: _read(self.folder / "pairs.jsonl")))
        world.from_first(lambda: current_counts().update(self._counts()))
        return pairs, {"round": self._number, "pairs": len(pairs), **summary}


def _last_finished(folder: Path) -> int:
    return max((int(path.parent.name.removeprefix("round-")) for path in folder.glob("round-*/model")), default=0)


class _RoundModels:
    """The rounds' models, by the number of updates that made each. Only the first process may call its methods."""

    def __init__(self, run: PolicyRun[SelfPlay]) -> None:
        self._run = run
        self.folders: dict[int, Path] = {}

    def _saved(self) -> set[int]:
        return {updates for updates, folder in self.folders.items() if folder.exists()}

    def _evidence(self, *later: Metrics) -> Evidence:
        """A resumed run goes through its finished rounds again, and must not see past the one that it is at."""
        history = [line for line in self._run.log.read_history() if line["step"] <= max(self.folders)]
        return Evidence([*history, *later], 1)

    def fall(self, summary: Metrics | None = None) -> Fall | None:
        """Judges the latest model by a `summary` of its solutions. At the end of the run there is none."""
        if not (self.folders and self._run.settings.keep_best):
            return None
        later = [{"step": max(self.folders) + 1, **summary}] if summary else []
        return self._evidence(*later).fall(self._saved(), at_the_end=not summary)

    def close_round(self) -> None:
        latest = self.folders[max(self.folders)]
        latest.with_name("model.writing").rename(latest)
        if not self._run.settings.keep_rounds:
            kept = self._evidence().worth_keeping(self._saved()) if self._run.settings.keep_best else ()
            for updates in self._saved().difference(kept, [max(self.folders)]):
                shutil.rmtree(self.folders[updates].rename(latest.with_name("model.removed")))

    def write(self, updates: int) -> None:
        run = self._run
        if updates:
            shutil.copytree(self.folders[updates], run.folder, dirs_exist_ok=True)
        else:
            export(run.model, None, run.folder, training_dtype(run.model.dtype, run.world.device), None)


def self_play(run: PolicyRun[SelfPlay], problems: Sequence[Record], pairing: Pairing, run_stage: RunStage) -> Ending:
    """Plays the rounds, and writes the last one's model in `run.folder`; or an earlier one's, if that was better."""
    settings, world = run.settings, run.world
    finished = world.from_first(lambda: _last_finished(run.folder))
    policy, models, updates, fall, masked = run.model, _RoundModels(run), 0, None, None
    for number in range(1, settings.rounds + 1):
        current = _Round(run, number, policy, run_stage)
        pairs, summary = current.play(problems, pairing)
        if (masked := Evidence([summary], 1).share_masked()) and number == 1:
            raise too_many_masked(masked, settings, "no model was written, and another try needs `restart=True`")
        if (fall := world.from_first(partial(models.fall, summary))) or masked:
            break
        if not pairs:
            if number == 1:
                raise current.without_pairs()
            _log.warning("round %d has no pair to train on, so the model is that of round %d", number, number - 1)
            break
        accuracy = f", accuracy {summary['accuracy']:.3f}" if "accuracy" in summary else ""
        _log.info("round %d: %s pairs from %s problems%s", number, f"{len(pairs):,}", f"{len(problems):,}", accuracy)
        offset, updates = updates, updates + Schedule.of(len(pairs), settings.update).updates
        models.folders[updates] = current.folder / "model"
        if number > finished:
            train_on_pairs(run, pairs, policy, current.folder / "model.writing", offset, summary)
            world.from_first(models.close_round)
            release_memory()
        policy = in_folder(policy, current.folder / "model")
        count(Count.ROUNDS)
        count(Count.PAIRS, len(pairs))
    fall = fall or world.from_first(models.fall)
    world.from_first(lambda: models.write(fall.best if fall else updates))
    return Ending(updates, fall, masked)


def drop_round_models(folder: Path) -> None:
    """Removes each round's own model from a finished run."""
    for model in folder.glob("round-*/model*"):
        shutil.rmtree(model)
