"""Replays searches on value curves: wrong solutions, with the chance of success from the end of each step.

A rollout's outcome follows from its seed, so a replay in this process and one through the command are the same.
"""

import asyncio
import contextlib
import gzip
import json
import random
import tempfile
import threading
from collections import Counter
from dataclasses import dataclass, replace
from statistics import fmean

from pprmctl.hashing import derive_seed
from pprmctl.models.solver import Solution
from pprmctl.records.signals import Signal
from pprmctl.signals.rollouts.tree_search import search_problem
from pprmctl.signals.settings import QSettings, SearchSettings
from pprmctl.tasks.grades import Grade
from tests.support.helpers import read_jsonl, run
from tests.support.servers import RoomyHandler, serving


@dataclass(frozen=True)
class Curve:
    """`rates` has the chance of success after 0, 1, ... steps, and `sizes` the length of each step."""

    rates: tuple[float, ...]
    sizes: tuple[int, ...]
    label: int

    def changed(self, scale=1.0, rescue=0.0):
        """The curve with its sound states' rates scaled, and with its wrong states rescued this often."""
        rates = (rate * scale if depth <= self.label else rescue for depth, rate in enumerate(self.rates))
        return replace(self, rates=tuple(rates))

    def every_step_tokens(self, k):
        return k * sum(depth * size for depth, size in enumerate(self.sizes))


def scan_curves(path):
    return [
        Curve((row["root_value"], *row["step_values"][:-1]), tuple(row["step_characters"]), row["label"])
        for row in read_jsonl(path)
    ]


def _tree_paths(node, before=()):
    path = (*before, (node["mc_value"], len(node["text"])))
    return [path, *(longer for child in node["children"] for longer in _tree_paths(child, path))]


def _prefix_paths(rated):
    values = {each["solution_prefix"]: each["mc_value"] for each in rated}
    for text in values:
        chain = sorted(prefix for prefix in values if text.startswith(prefix))
        yield tuple((values[now], len(now) - len(last)) for last, now in zip(["", *chain], chain, strict=False))


def math_aps_curves(*paths):
    """Each path from a problem to its first state of value 0, with two more steps of its mean length after it."""
    rated = [
        json.loads(line)["reasoning_steps"]
        for path in paths
        for line in gzip.decompress(path.read_bytes()).splitlines()
    ]
    curves = []
    for path in sorted({p for each in rated for p in (_tree_paths if isinstance(each, dict) else _prefix_paths)(each)}):
        rates, (_, *sizes) = zip(*path, strict=True)
        if sizes and all(rates[:-1]) and not rates[-1]:
            curves.append(Curve((*rates, 0), (*sizes, *[sum(sizes) // len(sizes)] * 2), len(sizes) - 1))
    return curves


class Replay:
    """A `Solver` whose problem N is curve N. A character is a token, and `spent` has each curve's probe tokens."""

    name, revision, max_tokens = "replay", None, 10**5

    def __init__(self, curves):
        self.curves, self.spent, self.rounds = curves, Counter(), Counter()

    def solutions(self):
        return [
            {
                "id": number,
                "problem_id": number,
                "problem": str(number),
                "answer": "1",
                "steps": [*("+" * n for n in sizes), "=" * last],
            }
            for number, (*sizes, last) in enumerate(curve.sizes for curve in self.curves)
        ]

    def draw(self, number, depth, seed):
        """Whether one rollout succeeds, and its tokens."""
        curve = self.curves[number]
        tokens = sum(curve.sizes[depth:])
        self.spent[number] += tokens if depth else 0
        return random.Random(seed).random() < curve.rates[depth], tokens

    async def solve(self, problem, prefix, n, first=0):
        number = int(problem["problem"])
        self.rounds[number] += bool(prefix)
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
            choice = {"text": f"So.\n\n\\boxed{{{int(right)}}}", "finish_reason": "stop"}
            return 200, {"choices": [choice], "usage": {"completion_tokens": tokens}}

        lock = threading.Lock()
        with tempfile.TemporaryDirectory() as folder, serving(RoomyHandler) as server:
            tokenizer.save_pretrained(folder)
            server.answer = answer
            yield server, ("-m", "served", "--tokenizer", folder, "--base-url", server.url)

    def by_command(self, *flags):
        """The labelled solutions, from the real command."""
        with self.served() as (_, model):
            return run("rollout", *model, *flags, feed=self.solutions()).records


def verdicts(records, threshold=0.0):
    """The first error of each solution, as a reader of its values finds it."""
    return [Signal("step_values", threshold, monte_carlo=True).first_bad(record["step_values"]) for record in records]


def accuracy(replay, threshold=0.0, **options):
    found = verdicts(replay.in_process(threshold=threshold, **options), threshold)
    return fmean(verdict == curve.label for verdict, curve in zip(found, replay.curves, strict=True))
