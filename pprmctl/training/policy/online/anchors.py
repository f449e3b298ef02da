"""Stands in for gold answers in watching a run: the answers that the initial policy gives with confidence.

They are mostly right, so a policy that has lost most of them is ruined, however well it agrees with itself.
"""

import random
from collections import Counter
from collections.abc import Sequence

import orjson

from pprmctl.files.atomic import whole_file
from pprmctl.hashing import derive_seed, json_bytes
from pprmctl.records.fields import Record
from pprmctl.tasks.grading import lacks_gold
from pprmctl.training.policy.collapse import ANCHORS
from pprmctl.training.policy.decoding import Decode
from pprmctl.training.policy.online.settings import Online
from pprmctl.training.policy.run import PolicyRun
from pprmctl.training.policy.run_log import Metrics, summarise
from pprmctl.training.run_folder import WORK

# An anchor is a greedy answer that this many of so many samples share.
_PROBLEMS, _SHARED_BY, _SAMPLES = 128, 3, 4


class Anchors:
    """The initial policy's confident answers. A run with gold answers or held-out problems needs none."""

    def __init__(self, run: PolicyRun[Online], problems: Sequence[Record]) -> None:
        self._run, self._problems, self._file = run, problems, run.folder / WORK / "anchors.json"
        without_gold = [row for row, problem in enumerate(problems) if lacks_gold(run.base.task, problem)]
        is_needed = run.settings.keep_best and not run.held_out and 2 * len(without_gold) > len(problems)
        draw = random.Random(derive_seed("anchors", run.settings.update.seed))
        self._rows = draw.sample(without_gold, min(_PROBLEMS, len(without_gold))) if is_needed else []

    def _solutions(self, decode: Decode, problems: Sequence[Record], draw: str | None = None) -> list[Record]:
        """The samples of a named draw, or else each problem's greedy solution."""
        run, seed = self._run, derive_seed(self._run.settings.update.seed, draw)
        n, temperature = (_SAMPLES, run.settings.temperature) if draw else (1, 0.0)
        return run.world.gather([rollout.record for rollout in run.roll_out(decode, problems, n, temperature, seed)])

    def _find(self, decode: Decode) -> list[tuple[int, str]]:
        problems, found = [self._problems[row] for row in self._rows], []
        greedy, samples = self._solutions(decode, problems), self._solutions(decode, problems, "finding")
        for place, (row, solution) in enumerate(zip(self._rows, greedy, strict=True)):
            answers = [sample["final_answer"] for sample in samples[place * _SAMPLES : (place + 1) * _SAMPLES]]
            if (answer := solution["final_answer"]) is not None and answers.count(answer) >= _SHARED_BY:
                found.append((row, answer))
        # A policy that gives most problems one answer is guessing.
        return [] if 2 * max(Counter(answer for _, answer in found).values(), default=0) > len(found) else found

    def _save(self, anchors: list[tuple[int, str]]) -> None:
        with whole_file(self._file) as file:
            file.write(json_bytes(anchors))

    def measure(self, decode: Decode, update: int) -> Metrics:
        """Returns how often the samples after this update give the anchors. At 0 it finds them."""
        world = self._run.world
        if self._rows and not update:
            found = self._find(decode)
            world.from_first(lambda: self._save(found))
        stored = world.from_first(lambda: self._file.read_bytes() if self._file.exists() else b"[]")
        problems = [self._problems[row] | {"answer": answer} for row, answer in orjson.loads(stored)]
        summary = summarise(self._solutions(decode, problems, "measuring")) if problems else {}
        names = {"accuracy": ANCHORS, "accuracy_sd": f"{ANCHORS}_sd", "graded_problems": "anchors"}
        return {names[name]: summary[name] for name in names} if "accuracy" in summary else {}
