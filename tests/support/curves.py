"""Replays searches on value curves: wrong solutions, with the chance of success from the end of each step.

A rollout's outcome follows from its seed, so a replay in this process and one through the command are the same.
"""

import asyncio
import contextlib
import gzip
import hashlib
import json
import random
import tempfile
import threading
from collections import Counter
from dataclasses import dataclass, field
from statistics import fmean

from pprmctl.hashing import derive_seed
from pprmctl.models.solver import Solution
from pprmctl.records.signals import Signal
from pprmctl.signals.rollouts.problem_search import search_problem
from pprmctl.signals.settings import QSettings, SearchSettings
from pprmctl.tasks.grades import Grade
from tests.support.helpers import run
from tests.support.servers import RoomyHandler, serving


@dataclass(frozen=True)
class Curve:
    """`rates` has the chance of success after 0, 1, ... steps, and `sizes` the length of each step.

    A rollout costs its entry of `tokens`, or else a token for each character that is left. `fields` go into the record.
    """

    rates: tuple[float, ...]
    sizes: tuple[int, ...]
    label: int
    tokens: tuple[int, ...] = ()
    fields: dict = field(default_factory=dict)


def planted_curves(number, after, lowest_rate=0.4, answer="1"):
    """Solutions of 4 to 10 steps with the error anywhere. Success has one rate before it, and `after` from there."""
    generator, curves = random.Random(0), []
    for _ in range(number):
        steps, rate = generator.randint(4, 10), generator.uniform(lowest_rate, 0.9)
        error = generator.randrange(steps)
        rates = tuple(rate if depth <= error else after for depth in range(steps))
        curves.append(Curve(rates, (60,) * steps, error, fields={"answer": answer}))
    return curves


def human_curves(path):
    return [json.loads(line) for line in gzip.decompress(path.read_bytes()).splitlines()]


def is_set_aside(name):
    """Whether a solution of ProcessBench is in the half that took no part in the design of `label` and `rollout`."""
    return hashlib.sha256(name.encode()).digest()[0] % 2 == 1


def is_solvable(row):
    return row["successes"][0] / row["rollouts"] > 1 / 8


def replayable(row, *fields):
    """One of the human curves, whose record will have only the named fields of the row."""
    rates = tuple(successes / row["rollouts"] for successes in row["successes"])
    given = {name: row[name] for name in fields}
    return Curve(rates, tuple(row["step_characters"]), row["label"], tuple(row["mean_tokens"]), given)


def with_all_evidence(row):
    """One of the human curves as a record, with placeholder steps and without the expert's label."""
    (root, *successes), rollouts = row["successes"], row["rollouts"]
    return {
        "id": row["id"],
        "steps": ["+" * size for size in row["step_characters"]],
        "correct": False,
        "step_scores": row["step_scores"],
        "step_checks": row["step_checks"],
        "step_values": [*(each / rollouts for each in successes), 0],
        "step_successes": [*successes, 0],
        "step_rollouts": [*(rollouts for _ in successes), 0],
        "root_value": root / rollouts,
        "root_rollouts": rollouts,
    }


class Replay:
    """A `Solver` whose problem N is curve N. `spent` has each curve's tokens, those from the bare problem included."""

    name, revision, max_tokens = "replay", None, 10**5

    def __init__(self, curves):
        self.curves, self.spent = curves, Counter()

    def solutions(self):
        return [
            {
                "id": number,
                "problem_id": number,
                "problem": str(number),
                "answer": "1",
                "steps": [*("+" * size for size in curve.sizes[:-1]), "=" * curve.sizes[-1]],
                **curve.fields,
            }
            for number, curve in enumerate(self.curves)
        ]

    def draw(self, number, depth, seed):
        """Whether one rollout succeeds, and its tokens."""
        curve = self.curves[number]
        tokens = curve.tokens[depth] if curve.tokens else sum(curve.sizes[depth:])
        self.spent[number] += tokens
        return random.Random(seed).random() < curve.rates[depth], tokens

    async def solve(self, problem, prefix, n, first=0, room=None):
        number = int(problem["problem"])
        seed = derive_seed(0, str(number), prefix) + first
        return [
            Solution((*prefix, str(right)), len(prefix), tokens, "stop", Grade("", "match" if right else "mismatch"))
            for right, tokens in (self.draw(number, len(prefix), seed + index) for index in range(n))
        ]

    def can_grade(self, problem):
        return True

    async def grade(self, solution):
        return Grade("", "mismatch")

    def in_process(self, **options):
        """The labelled solutions."""

        async def label_all():
            return [(await search_problem([each], self, settings, QSettings()))[0] for each in self.solutions()]

        settings = SearchSettings(**options)
        return asyncio.run(label_all())

    @contextlib.contextmanager
    def served(self):
        """Runs a stand-in server, and gives it with the flags of `rollout` that sample from it."""
        from tests.support.policy import make_tokenizer

        tokenizer = make_tokenizer()
        texts = {number: token for token, number in tokenizer.get_vocab().items()}

        def answer(body):
            server.seen.clear()
            problem, mark, written = "".join(texts[token] for token in body["prompt"]).rpartition(":")
            with lock:
                right, tokens = self.draw(int(problem), written.count("\n\n"), body["seed"]) if mark else (False, 1)
            gold = self.curves[int(problem)].fields.get("answer", "1") if mark else "1"
            text = f"So.\n\n\\boxed{{{gold if right else '0' if gold.isdigit() else 'D'}}}"
            return 200, {"choices": [{"text": text, "finish_reason": "stop"}], "usage": {"completion_tokens": tokens}}

        lock = threading.Lock()
        with tempfile.TemporaryDirectory() as folder, serving(RoomyHandler) as server:
            tokenizer.save_pretrained(folder)
            server.answer = answer
            yield server, ("-m", "served", "--tokenizer", folder, "--base-url", server.url)

    def by_command(self, *flags):
        """The labelled solutions, from the real command."""
        with self.served() as (_, model):
            return run("rollout", *model, *flags, feed=self.solutions()).records

    def accuracy(self, errors):
        return fmean(error == curve.label for error, curve in zip(errors, self.curves, strict=True))


def verdicts(records):
    """The first error of each solution, as the commands that read `step_values` find it."""
    signals = [Signal.of(record, "step_values") for record in records]
    return [signal.first_bad(signal.values(record)) for signal, record in zip(signals, records, strict=True)]
