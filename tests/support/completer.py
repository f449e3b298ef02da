"""A simulated completer whose truth is known, and the tree search on it."""

import asyncio
import random

from pprmctl.hashing import derive_seed
from pprmctl.models.generator import PromptTooLongError
from pprmctl.models.solver import Solution
from pprmctl.records.counts import counting
from pprmctl.signals.rollouts.problem_search import search_problem
from pprmctl.signals.settings import QSettings, SearchSettings
from pprmctl.tasks.grades import Grade

PROBLEM = {"id": "p", "problem": "?", "answer": "1", "topic": "kept"}


class Completer:
    """Solutions of `depth` steps. Each step slips with some chance, and a slip is never mended."""

    name, revision = "simulated", None

    def __init__(self, seed=0, depth=8, slip=0.1, ungraded=0.0, longest_prefix=99):
        self.seed, self.depth, self.slip, self.ungraded, self.longest_prefix = (
            seed,
            depth,
            slip,
            ungraded,
            longest_prefix,
        )
        self.max_tokens, self.calls, self.spent = 12 * depth, [], 0

    def _solution(self, prefix, index):
        generator = random.Random(derive_seed(self.seed, prefix, index))
        new = [
            f"{'slip' if generator.random() < self.slip else 'fine'} {generator.randrange(1000)}"
            for _ in range(self.depth - len(prefix))
        ]
        steps, tokens = (*prefix, *new), generator.randint(8, 12) * len(new)
        self.spent += tokens
        grade = Grade("1", "error") if generator.random() < self.ungraded else self._grade(steps)
        return Solution(steps, len(prefix), tokens, "stop", grade)

    def _grade(self, steps):
        return Grade("1", "match" if first_slip(steps) < 0 else "mismatch")

    async def solve(self, problem, prefix, n, first=0, room=None):
        if len(prefix) > self.longest_prefix:
            raise PromptTooLongError(1)
        self.calls.append((prefix, first))
        for _ in range(random.randrange(3)):  # finish in no fixed order, as an engine does
            await asyncio.sleep(0)
        return [self._solution(prefix, first + index) for index in range(n)]

    def can_grade(self, problem):
        return bool(problem["answer"])

    async def grade(self, solution):
        return self._grade(solution["steps"])


def first_slip(steps):
    return next((index for index, step in enumerate(steps) if step.startswith("slip")), -1)


def search(completer, records=(PROBLEM,), tally=None, **options):
    with counting() as counts:
        settings = SearchSettings(**{"locate": "bisect", "spread": False, **options})
        found = asyncio.run(search_problem(list(records), completer, settings, QSettings()))
    if tally is not None:
        tally.update(counts)
    return found
